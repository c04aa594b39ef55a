import json
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file
from transformers import AutoTokenizer

import absa_fl
from absa_fl.config.manifest import Manifest
from absa_fl.core import events, interrupt
from absa_fl.data.base_data import base_datasets
from absa_fl.distillation import teacher as teacher_module
from absa_fl.distillation.sentences import draw_sentences
from absa_fl.distillation.teacher import Answers, Teacher, encode_units, units_of
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.loaded import LoadedModel
from absa_fl.tasks.inputs import HeadNumber
from tests.support.models import build
from tests.support.opinions import CATEGORIES, write_opinion_file
from tests.support.runs import ROOT, command, json_of, simulate
from tests.support.spans import write_lexicon_file
from tests.support.tiny import sample_examples, save_encoder
from topic_model.corpus import text_lines

UNSEEN = "waiter"


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """The sample's sentences in pairs, less those with one word of the nodes' data."""
    own = [one.text for one in sample_examples() if UNSEEN not in one.text.lower()]
    chance, file = random.Random(0), tmp_path_factory.mktemp("text") / "reviews.txt"
    file.write_text("\n".join(" ".join(chance.sample(own, 2)) for _ in range(400)))
    return file


@pytest.fixture(scope="module")
def teacher(exact, tmp_path_factory):
    changes = {"aspect_segment": False, "precision": "fp32", "epochs": 8}
    return simulate(exact | changes, out=tmp_path_factory.mktemp("teacher"))


@pytest.fixture(scope="module")
def other_encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("roberta"), "roberta")


def arguments(teacher, text, encoder, out, *more):
    given = ["--text", text, "--encoder", encoder, "--out", out, "--learning-rate", 5e-3]
    return "distill", teacher, *given, "--precision", "fp32", "--device", "cpu", *more


@pytest.fixture(scope="module")
def student(teacher, text, encoder, tmp_path_factory):
    """The folder of a student of two epochs, and what the command reported."""
    out = tmp_path_factory.mktemp("student")
    return out, json_of(*arguments(teacher, text, encoder, out, "--epochs", 2))


def weights(out):
    return load_file(out / "model/encoder/model.safetensors")


def polarities(model):
    asked = [(one.text, one.aspect, one.start) for one in sample_examples()]
    return np.array([one["polarity"] for one in absa_fl.load(model).predict(asked)])


def test_a_student_with_another_tokenizer_learns_its_teachers_answers(
    teacher, text, other_encoder, tmp_path
):
    result = json_of(*arguments(teacher, text, other_encoder, tmp_path, "--epochs", 20))
    assert result["answers"] > 3 * result["sentences"] > 3 * result["held_out"] > 0
    theirs = polarities(teacher)
    commonest = np.unique(theirs, return_counts=True)[1].max() / len(theirs)
    assert np.mean(polarities(tmp_path) == theirs) > commonest + 0.15
    assert result["agreement"] > commonest + 0.15
    card = (tmp_path / "model/README.md").read_text()
    assert "learnt to imitate" in card
    assert "Split mode, simulated" in card


def test_the_students_embeddings_list_no_words(teacher, student, text, encoder, tmp_path):
    name, ids = "embeddings.word_embeddings.weight", AutoTokenizer.from_pretrained(encoder).vocab
    before = load_file(encoder / "model.safetensors")[name]

    def turned(model, word):  # Weight decay shrinks every row alike.
        ratios = weights(model)[name][ids[word]] / before[ids[word]]
        return np.ptp(ratios) > 1e-3

    assert turned(teacher, UNSEEN)
    assert (weights(student[0])[name] == before).all()

    trained, out = teacher / "model/encoder", tmp_path / "from-trained"
    json_of(*arguments(teacher, text, trained, out, "--epochs", 1))
    assert turned(out, UNSEEN)
    assert "can\nstill show that text's tokens" in (out / "model/README.md").read_text()


def test_the_teacher_sees_capitals_only_if_its_student_does(
    teacher, text, encoder, other_encoder, tmp_path, monkeypatch
):
    asked, answer = [], teacher_module.Teacher.answer

    def recorded(self, sentences):
        asked.extend(sentences)
        return answer(self, sentences)

    monkeypatch.setattr(teacher_module.Teacher, "answer", recorded)
    (more := tmp_path / "more.txt").write_text("Hot soup in İzmir\nHOT soup in İzmir")
    for student, expected in [
        (encoder, ["hot soup in i̇zmir"]),
        (other_encoder, ["HOT soup in İzmir", "Hot soup in İzmir"]),
    ]:
        asked.clear()
        out = tmp_path / student.name
        done = command(*arguments(teacher, text, student, out, "--text", more, "--epochs", 1))
        assert done.returncode == 0, done.stderr
        assert f"on {len(asked):,} sentences" in " ".join(done.stdout.split())
        assert sorted(one for one in asked if "zmir" in one) == expected


def test_a_teacher_with_an_aspect_segment_is_asked_about_one_word(
    reference, text, encoder, tmp_path
):
    result = json_of(*arguments(reference, text, encoder, tmp_path, "--epochs", 1))
    assert result["answers"] == result["sentences"]


def test_a_student_finds_the_aspects_and_opinions_that_its_teacher_finds(
    lexicon, lexicon_run, tmp_path
):
    file = write_lexicon_file(tmp_path / "raw.csv", 500, seed=1)
    out = tmp_path / "student"
    short = "--epochs", 8, "--learning-rate", 1e-2
    json_of(*arguments(lexicon_run, file, lexicon["encoder"], out, *short))
    fresh = write_lexicon_file(tmp_path / "fresh.csv", 40, seed=2)

    def found(model):
        return {
            (index, one["start"], one["end"], one["polarity"], str(one["opinions"]))
            for index, review in enumerate(absa_fl.load(model).extract(fresh))
            for one in review["aspects"]
        }

    ours, theirs = found(out), found(lexicon_run)
    assert len(ours & theirs) > 0.85 * len(ours | theirs) > 20
    learnt = Manifest.read(out / "model").extraction
    assert (learnt.implicit, learnt.reads_categories) == (False, False)
    (answers,) = map(Answers.load, out.glob("distillation/answers-*"))
    assert answers.units[:, 1].max() == HeadNumber.LINK  # The teacher's other heads are untrained.


def test_a_student_finds_and_files_the_whole_opinions_that_its_teacher_does(
    lexicon, opinion_run, tmp_path
):
    file, out = write_opinion_file(tmp_path / "raw.csv", 800, seed=1), tmp_path / "student"
    short = "--epochs", 8, "--learning-rate", 1e-2, "--columns", "text=text"
    json_of(*arguments(opinion_run, file, lexicon["encoder"], out, *short))
    assert (
        Manifest.read(out / "model").extraction == Manifest.read(opinion_run / "model").extraction
    )
    scores = absa_fl.load(out).evaluate(write_opinion_file(tmp_path / "fresh.csv", 60, seed=2))
    assert min(scores[kind]["f1"] for kind in ("complaints", "categories", "quads")) > 0.9


def test_a_teacher_is_asked_about_its_own_categories_or_else_the_corpus_lists(opinion_run):
    bundle, sentences = ModelBundle.load(opinion_run), ["\u200b", "the waiter was rude , it rained"]
    answers = Teacher(LoadedModel.of(bundle)).answer(sentences)
    names = answers.names[1]
    assert sorted(names) == CATEGORIES
    of_head = (answers.units[:, :2] == [1, HeadNumber.CATEGORY]).all(axis=1)
    spans = answers.units[of_head, 2:][:: len(names)].tolist()
    best = answers.logits[of_head, 1].reshape(-1, len(names)).argmax(axis=1)
    assert spans == [[0, 0, 0, 0], [0, 0, 25, 31], [4, 10, 15, 19]]
    assert [names[place] for place in best[1:]] == ["Weather", "Staff"]

    without_list = bundle.extraction.model_copy(update={"categories": ()})
    names = (
        Teacher(LoadedModel.of(replace(bundle, extraction=without_list))).answer(sentences).names[1]
    )
    lists = base_datasets(None)[0].lists.values()
    assert len(names) == 8
    assert {*names} <= {name for part in lists for item in part for name in item.wordings()}


def stopped_after_step_7(*given):
    def stop(event):
        if isinstance(event, events.Progress) and event.done == 7:
            interrupt.request()

    with events.listening(stop):
        return command(*given)


def test_a_stopped_command_goes_on_to_the_same_student_and_asks_nothing_twice(
    teacher, student, text, encoder, tmp_path, monkeypatch
):
    timed = iter(["bf16", "fp32"])  # As on a processor where the two are close.
    monkeypatch.setattr("absa_fl.distillation.run.choose_precision", lambda *_: next(timed))
    given = arguments(teacher, text, encoder, out := tmp_path / "stopped", "--epochs", 2)
    stopped = stopped_after_step_7(*given)
    assert stopped.returncode == 130
    assert "saved after step 7. The same command" in stopped.stderr
    monkeypatch.delattr(teacher_module.Teacher, "answer")
    assert "Resuming after step 7" in command(*given).stdout
    np.testing.assert_equal(weights(out), weights(student[0]))
    assert not [*out.rglob("checkpoint*")]


def test_a_student_begins_again_if_its_teachers_precision_changes(teacher, text, encoder, tmp_path):
    given = arguments(teacher, text, encoder, tmp_path, "--epochs", 1)
    assert stopped_after_step_7(*given).returncode == 130
    done = command(*given, "--precision", "int8")
    assert done.returncode == 0
    assert "Resuming" not in done.stdout


def test_auto_rounds_a_teacher_only_if_its_graph_has_passed(teacher, text, encoder, tmp_path):
    def answers(model, precision):
        out = tmp_path / f"{model.name}-{precision}"
        given = arguments(model, text, encoder, out, "--epochs", 1, "--sentences", 120)
        assert command(*given, "--precision", precision).returncode == 0
        (file,) = out.glob("distillation/answers-*")
        return Answers.load(file).logits.tolist()

    assert answers(teacher, "auto") == answers(teacher, "int8") != answers(teacher, "fp32")
    older = ROOT / "tests/release/v2/student"  # It has no graph.
    assert answers(older, "auto") == answers(older, "fp32") != answers(older, "int8")


def test_a_federation_can_go_on_from_a_student(student, tmp_path):
    run = simulate({"start_from": student[0]}, max_steps=1, out=tmp_path / "run")
    lineage = json.loads((run / "model/model.json").read_text())["lineage"]
    assert [one == "distilled" for one in lineage] == [False, True, False]


def test_nothing_is_replaced_unasked(teacher, student, reference, text, encoder, tmp_path):
    def refusal(out, *more):
        done = command(*arguments(teacher, text, encoder, out, "--epochs", 1, *more))
        return done.returncode and done.stderr

    shutil.copytree(student[0], tmp_path, dirs_exist_ok=True)
    assert "Add --overwrite" in refusal(tmp_path)
    assert not refusal(tmp_path, "--overwrite")
    (tmp_path / "model/notes.txt").write_text("mine")
    assert "did not write" in refusal(tmp_path, "--overwrite")
    assert "did not write" in refusal(reference, "--overwrite")
    assert "would remove the input" in refusal(teacher, "--overwrite")
    assert "at least 100" in refusal(tmp_path / "new", "--sentences", 99)
    assert not (tmp_path / "new").exists()


def test_too_little_text_is_refused_before_the_encoder_loads(
    teacher, encoder, tmp_path, monkeypatch
):
    (file := tmp_path / "signs.txt").write_text("!!!\n...\n")
    given = arguments(teacher, file, encoder, tmp_path / "out")
    assert "has 0 distinct sentences" in command(*given).stderr
    monkeypatch.delattr("absa_fl.distillation.run.load_encoder")
    assert "has 0 distinct sentences" in command(*given).stderr


def test_a_student_for_another_language_is_named(teacher, encoder, tmp_path):
    (file := tmp_path / "zh.txt").write_text(
        "\n".join(f"房间很干净也很安静{n}" for n in range(120))
    )
    done = command(*arguments(teacher, file, encoder, tmp_path / "out", "--epochs", 1))
    assert "cannot read 100% of the sentences" in " ".join((done.stdout + done.stderr).split())


def test_sentences_are_cleaned_distinct_and_from_each_domain_in_turn(tmp_path):
    (first := tmp_path / "a.txt").write_text("It is n't cheap &amp; fast .\t-1\n\n!!!\n" * 2)
    (second := tmp_path / "b.txt").write_text("\n".join(f"Soup number {n}" for n in range(9)))
    drawn = draw_sentences([[first], [second]], text_lines, 100, seed=0)
    assert (drawn[0], len(drawn)) == ("It isn't cheap & fast.", 10)
    assert draw_sentences([[first], [second]], text_lines, 4, seed=0) == drawn[:4]
    first.write_text("Never again!")
    assert draw_sentences([[first]], text_lines, 9, seed=0) == []
    assert draw_sentences([[first]], text_lines, 9, seed=0, implicit=True) == ["Never again!"]


def test_a_unit_beyond_the_length_limit_is_left_out(encoder, topic_file):
    featurizer = build(encoder, topic_file, max_length=16).featurizer()
    texts = ["the " * 30 + "soup", "\u200b", "hot soup"]
    units = units_of(HeadNumber.POLARITY, np.arange(3), np.array([[120, 124], [0, 1], [4, 8]]))
    inputs, rows = encode_units(featurizer, texts, units)
    assert (rows.tolist(), inputs.spans.tolist(), len(inputs)) == ([2], [[2, 3]], 1)


def test_a_full_disk_is_named(teacher, text, encoder, tmp_path, monkeypatch):
    def full(*_, **__):
        raise Exception("No space left on device (os error 28)")  # As tokenizers has it.

    monkeypatch.setattr("transformers.PreTrainedTokenizerBase.save_pretrained", full)
    done = command(*arguments(teacher, text, encoder, tmp_path, "--epochs", 1))
    assert (done.returncode, "Free some disk space" in done.stderr) == (1, True)
    assert not (tmp_path / "model").exists()


def test_the_teacher_is_not_asked_in_a_language_that_it_cannot_read(
    teacher, student, text, encoder, tmp_path
):
    (more := tmp_path / "more.txt").write_text("El servicio fue muy lento y la comida llegó fría.")
    given = arguments(teacher, text, encoder, tmp_path / "out", "--epochs", 1, "--text", more)
    assert json_of(*given)["sentences"] == student[1]["sentences"]


def test_a_student_with_fewer_layers_answers_and_trains_on(teacher, text, encoder, exact, tmp_path):
    given = arguments(teacher, text, encoder, out := tmp_path / "student", "--epochs", 2)
    assert "Cannot keep 9 of this encoder's 2 layers" in command(*given, "--layers", 9).stderr
    json_of(*given, "--layers", 1)
    assert not any(
        ".layer.1." in name for name in load_file(out / "model/encoder/model.safetensors")
    )
    assert Manifest.read(out / "model").graph
    settings = {key: exact[key] for key in exact.keys() - {"encoder", "topics"}}
    run = simulate(settings, start_from=str(out), max_steps=2, out=tmp_path / "run")
    assert ModelBundle.load(run).classifier.encoder.config.num_hidden_layers == 1
