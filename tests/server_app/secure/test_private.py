"""Runs in which nodes have an epsilon, between the real apps."""

import json
import shutil
from copy import deepcopy

import numpy as np
import pytest
import torch
from flwr.app import Message

import absa_fl
from absa_fl.config.resolve import resolve_settings
from absa_fl.core.errors import AbsaError
from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import kinds, records
from absa_fl.federation.secure_messages import COUNT_SHARE
from absa_fl.privacy.ledger import Ledger
from absa_fl.runs.folder import RunFolder
from absa_fl.tasks.base import POLARITY
from client_app.app import app
from client_app.secure.trainers import PrivateTrainer
from server_app.initial_model import load_model
from server_app.nodes.transport import NodeFailure
from server_app.secure.aggregator import model_spec, start_files
from server_app.secure.private_start import start_for
from server_app.secure.private_training import PrivateAggregator
from tests.support.nodes import failing_at
from tests.support.runs import ROOT, SITES, command, last_weights, metrics, simulate, write_config
from tests.support.sites import Sites, dying, serve

pytestmark = pytest.mark.usefixtures("own_state")


def sites(encoder, folder, *arguments, own=None, **options):
    def config(name):
        private = {"epsilon": 3, "ledger": str(folder / f"{name}.json")} | (own or {}).get(name, {})
        usual = {"mode": "secure", "encoder": str(encoder)}
        return usual | (private if private["epsilon"] else {"share-scores": True})

    return Sites(*arguments, config=config, homes=folder / "homes", **options)


def serve_privately(grid, settings, **changes):
    return serve(grid, settings, **{"hold_out": "by-text"} | changes)


@pytest.fixture(scope="module")
def earlier(exact, tmp_path_factory):
    """A model that has learnt a site's films without noise."""
    out = tmp_path_factory.mktemp("earlier")
    return simulate(exact, data=[SAMPLE / "films"], max_steps=1, out=out)


def taken(file):
    return sum(stage.taken for stage in Ledger(file).read().stages)


@pytest.fixture(scope="module")
def simulated(private, tmp_path_factory):
    """A run by the command, and for each step the true sums, the server's sum and its noise."""
    folder, steps, parts = tmp_path_factory.mktemp("private"), [], []
    clip, update = PrivateTrainer.clipped_sum, PrivateAggregator.update

    def clip_and_note(self, data, persons, sample):
        parts.append((clip(self, data, persons, sample), len(sample), persons.max() + 1))
        return parts[-1][0]

    def note_and_update(self, total, noise):
        steps.append((parts[-3:], total, noise))
        update(self, total, noise)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PrivateTrainer, "clipped_sum", clip_and_note)
        patch.setattr(PrivateAggregator, "update", note_and_update)
        done = command(
            "simulate", "--config", write_config(folder, private), "--out", folder / "run"
        )
    assert done.returncode == 0, done.stderr
    return folder / "run", done.stdout, steps


def test_every_node_adds_all_the_noise_that_it_states(simulated):
    run, _, steps = simulated
    (stated,) = {one["noise_multiplier"] for one in metrics(run)["privacy"]["nodes"].values()}
    noises = []
    for parts, total, deviation in steps:
        true = sum(gradient for gradient, *_ in parts) * np.sqrt(1 - COUNT_SHARE**2)
        noises.append(total[:-1] - true)
        assert deviation == pytest.approx(stated * np.sqrt(3))
        assert noises[-1].std() == pytest.approx(deviation, rel=0.08)
    assert abs(np.corrcoef(*noises[:2])[0, 1]) < 0.12
    sampled, held = np.sum([part[1:] for parts, *_ in steps for part in parts], axis=0)
    assert sampled / held == pytest.approx(0.25, abs=0.1)


def test_a_step_is_short_where_noise_outweighs_the_texts(private, tmp_path):
    """Every sum here is noise alone, and only its count of the texts differs."""
    settings = resolve_settings(private | {"out": tmp_path})
    bundle = load_model(settings, RunFolder(tmp_path), POLARITY).bundle
    spec = model_spec(
        bundle, settings, settings.mode, start_files(bundle, settings, settings.mode)[0]
    )
    start = start_for(bundle, settings, torch.device("cpu")).model

    def length(texts, noise):
        aggregator = PrivateAggregator(bundle, spec, settings, start)
        total = noise * np.random.default_rng(0).normal(size=aggregator.spec.size)
        aggregator.update(np.append(total, COUNT_SHARE * texts), noise)
        return float(aggregator.weights()["cores"].std())

    usual = length(1000, noise=3)
    assert usual == pytest.approx(settings.mode.private_rate, rel=0.1)
    assert max(length(20, noise=3), length(1000, noise=150)) < usual / 20
    assert length(-5, noise=3) == 0


def test_the_results_say_what_was_spent_and_what_the_start_scored(simulated):
    run, said, _ = simulated
    result = metrics(run)
    assert 2.95 < result["privacy"]["epsilon"] <= 3
    assert (result["privacy"]["delta"], result["losses"]) == (1e-5, [])
    model = absa_fl.load(run, precision="fp32")
    for name in SITES:
        one = result["datasets"][name]
        assert (one["examples"]["train"], one["skipped"]) == (None, {})
        assert one["earlier"]["test"]["macro_f1"] > 0
        assert model.evaluate(SAMPLE / name)["confusion"] == one["test"]["confusion"]
    for shown in (said, (run / "report.html").read_text()):
        assert "What did the private data add?" in shown
        assert "differential privacy for each text, at epsilon 3" in shown
    card = (run / "model/README.md").read_text()
    assert "gave each text of every node a guarantee of at most\nepsilon 3" in card.replace(
        "2.99", "3"
    )
    assert "no differential privacy" not in card


def test_a_private_run_does_not_claim_bf16(private, tmp_path):
    config = write_config(tmp_path, private | {"precision": "bf16", "private_steps": 1})
    done = command("simulate", "--config", config, "--out", tmp_path / "run")
    assert "cpu, fp32" in done.stdout
    assert metrics(tmp_path / "run")["training"]["precision"] == "fp32"


def test_a_resumed_run_spends_again_and_a_new_one_does_not(private, simulated, tmp_path):
    """The second step fails after two nodes have sent their parts."""
    with pytest.raises(NodeFailure, match="saved after step 1"):
        simulate(private, failing_at(kinds.MASKED, 6), out=tmp_path)
    result = metrics(simulate({"resume": True}, out=tmp_path))
    assert [one["steps"] for one in result["privacy"]["nodes"].values()] == [3, 3, 2]
    assert any("ended after 2 of 3 steps" in one for one in result["warnings"])

    simulate(private, overwrite=True, out=tmp_path)
    assert metrics(tmp_path)["training"]["steps"] == taken(tmp_path / "private/node-1.json") == 3
    assert (last_weights(tmp_path)["cores"] != last_weights(simulated[0])["cores"]).all()
    (tmp_path / "private/notes.txt").write_text("mine")
    with pytest.raises(AbsaError, match=r"would replace.*notes\.txt"):
        simulate(private, overwrite=True, out=tmp_path)


def test_it_finds_aspects_for_persons(private, tmp_path):
    lines = (SAMPLE / "spans/laptops/train.csv").read_text().splitlines()
    rows = [f"{line},{'user' if not n else f'u{n % 12}'}\n" for n, line in enumerate(lines)]
    (file := tmp_path / "site.csv").write_text("".join(rows))
    counts, clip = [], PrivateTrainer.clipped_sum
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            PrivateTrainer,
            "clipped_sum",
            lambda *given: counts.append(given[2].max() + 1) or clip(*given),
        )
        given = {"data": [file], "nodes": 3, "columns": "person=user", "redact": True}
        given |= {"max_steps": 1}
        run = simulate(private, find_aspects=True, **given, out=tmp_path / "run")
    result = metrics(run)
    assert set(counts) == {4}
    assert {one["unit"] for one in result["privacy"]["nodes"].values()} == {"person"}
    assert result["datasets"]["site"]["earlier"]["test"]["terms"]
    assert absa_fl.load(run).extract("The screen is dim.")[0]["text"] == "The screen is dim."


def test_persons_are_named_in_every_data_set_or_in_none(private, tmp_path):
    reading = {"films": {"columns": "person=user"}}
    with pytest.raises(AbsaError, match="name the person in all data sets"):
        simulate(private, data=[SAMPLE / name for name in SITES], reading=reading, out=tmp_path)


def continuing(settings, model, **more):
    own = {name: settings[name] for name in settings.keys() - {"encoder", "topics"}}
    return own | {"start_from": model, **more}


def test_a_start_that_has_learnt_the_texts_without_noise_is_refused(private, reference, tmp_path):
    for given in (
        continuing(private, reference),
        continuing(private, reference, unrelated_start=True),  # The model knows better.
        private | {"encoder": str(reference / "model/encoder")},
    ):
        with pytest.raises(AbsaError, match="has learnt films without noise"):
            absa_fl.train(**given, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_start_that_may_have_learnt_them_needs_the_owners_word(private, earlier, tmp_path):
    given = continuing(private, earlier, data=[SAMPLE / "laptops"], nodes=3, out=tmp_path / "run")
    given |= {"max_steps": 1}
    with pytest.raises(AbsaError, match=r"data of a site without noise.*--unrelated-start"):
        absa_fl.train(**given)
    absa_fl.train(**given, unrelated_start=True)
    result = metrics(tmp_path / "run")
    assert (result["privacy"]["start"], result["privacy"]["epsilon"] <= 3) == ("earlier", True)
    assert "rests on the owner's word" in result["server_sees"]
    before = absa_fl.load(earlier, precision="fp32").evaluate(SAMPLE / "laptops")["confusion"]
    assert result["datasets"]["laptops"]["earlier"]["test"]["confusion"] == before
    card = (tmp_path / "run/model/README.md").read_text()
    assert "other training data has no differential" in card


def test_a_public_run_in_between_hides_no_earlier_one(private, exact, earlier, tmp_path):
    between = simulate(exact, encoder=str(earlier), max_steps=1, out=tmp_path / "between")
    given = continuing(private, between, data=[ROOT / "examples/hotels.csv"], nodes=3)
    with pytest.raises(AbsaError, match="data of a site without noise"):
        absa_fl.train(**given, out=tmp_path / "run")


def test_a_simulations_epsilon_includes_that_of_its_start(private, simulated, tmp_path):
    absa_fl.train(**continuing(private, simulated[0], private_steps=1, out=tmp_path))
    result = metrics(tmp_path)
    assert (5.9 < result["privacy"]["epsilon"] <= 6, result["privacy"]["delta"]) == (True, 2e-5)
    lineage = json.loads((tmp_path / "model/model.json").read_text())["lineage"]
    assert [run["privacy"]["epsilon"] for run in lineage] == pytest.approx([3, 3], abs=0.05)


def test_topics_of_the_same_file_are_refused(private, tmp_path):
    file, topics = ROOT / "examples/laptops.csv", tmp_path / "topics.safetensors"
    command("topics", "train", file, "--topics", 3, "--epochs", 1, "--out", topics)
    with pytest.raises(AbsaError, match=r"topics list the words of laptops\.csv"):
        absa_fl.train(**private | {"topics": topics}, data=[file], nodes=3, out=tmp_path / "run")


def test_an_owners_node_refuses_such_a_start_even_as_a_bare_encoder(planned, earlier, tmp_path):
    bare = shutil.copytree(earlier / "model/encoder", tmp_path / "bare")
    given = continuing(planned, earlier, out=tmp_path / "run", wait=0.2, max_steps=1)
    with pytest.raises(NodeFailure):
        serve_privately(sites(bare, tmp_path), given)
    assert taken(tmp_path / "films.json") == 0
    sure = {name: {"unrelated-start": True} for name in SITES}
    assert metrics(serve_privately(sites(bare, tmp_path, own=sure), given))["privacy"]


@pytest.fixture(scope="module")
def deployed(planned, encoder, tmp_path_factory):
    """A run of owners' nodes. For one of them, each message, its reply, the node as it was before,
    and the steps in its ledger when the reply left."""
    folder, seen = tmp_path_factory.mktemp("deployed"), []

    def tap(message, context):
        before, reply = deepcopy(context), app(message, context)
        seen.append((message, reply, before, taken(folder / "films.json")))
        return reply

    grid = sites(encoder, folder, apps={"films": tap})
    return serve_privately(grid, planned, out=folder / "run"), seen


def test_only_noisy_sums_depend_on_an_owners_data(deployed, tmp_path):
    """A node with other data gives the same answer to all but a sum's messages."""
    run, seen = deployed
    context = deepcopy(seen[0][2])
    context.node_config |= {"data": str(SAMPLE / "laptops")}
    compared = set()
    for message, reply, _, steps in seen:
        kind = message.metadata.message_type
        if kind in (kinds.HELLO, kinds.PREPARE, kinds.COMPARE_WEIGHTS) or not steps:
            context.node_config["ledger"] = str(tmp_path / "other.json")
            if kind not in (kinds.KEYS, kinds.SHARES):
                assert app(message, context).content == reply.content
                compared.add(kind)
    assert compared == {
        *(kinds.MARKS, kinds.HELLO, kinds.PREPARE, kinds.BUDGET, kinds.COMPARE_WEIGHTS)
    }
    kinds_sent = [message.metadata.message_type for message, *_ in seen]
    assert kinds.SCORE not in kinds_sent
    assert [one[3] for one, kind in zip(seen, kinds_sent, strict=True) if kind == kinds.MASKED] == [
        1,
        2,
        3,
    ]

    result = metrics(run)
    assert result["datasets"]["films"]["examples"] == dict.fromkeys(["train", "dev", "test"])
    assert (result["datasets"]["films"]["test"], result["calibration"]) == (None, None)
    assert not any("away" in one or "missed" in one for one in result["warnings"])
    assert "keeps its scores" in (run / "report.html").read_text()


A_ROUND = {"first_step": 0, "steps": 1, "steps_per_epoch": 1, "total_steps": 1, "bound": 1e-3}


@pytest.mark.parametrize(
    ("kind", "change", "fault"),
    [
        (kinds.MASKED, {"job": A_ROUND}, "a sum without noise"),
        (kinds.MASKED, {"job": {}}, "a sum without noise"),
        (kinds.MASKED, {}, "has spent its epsilon of 3"),
        (kinds.PREPARE, {"private": None}, "without noise, and this node has an --epsilon"),
        (kinds.PREPARE, {"shapes": {"head": [2, 2]}}, "other weights to train"),
        (kinds.BUDGET, {"noise": 0}, "`noise`, which absa-fl"),
        (kinds.SCORE, {"split": "dev"}, "a request for scores"),
    ],
)
def test_an_owners_node_refuses_whatever_the_server_asks(kind, change, fault, deployed):
    like = kinds.MASKED if kind == kinds.SCORE else kind
    message, _, context, _ = next(
        one for one in deployed[1] if one[0].metadata.message_type == like
    )
    fields, arrays = records.unpack(message.content)
    content = records.pack(change if kind == kinds.SCORE else fields | change, arrays)
    reply = app(Message(content, message.metadata.dst_node_id, kind), deepcopy(context))
    assert fault in reply.error.reason


def test_a_topic_word_that_would_fail_is_refused_before_any_text_meets_it(deployed):
    message, _, context, _ = next(
        one for one in deployed[1] if one[0].metadata.message_type == kinds.PREPARE
    )
    fields, arrays = records.unpack(message.content)
    fields["featurizer"]["topic_vocab"].append("secret")
    asked = Message(records.pack(fields, arrays), message.metadata.dst_node_id, kinds.PREPARE)
    assert "do not fit their vocabulary" in app(asked, deepcopy(context)).error.reason


def test_a_second_run_finds_the_epsilon_spent(deployed, planned, encoder, tmp_path):
    shutil.copy(deployed[0].parent / "films.json", tmp_path)
    with pytest.raises(NodeFailure, match="films can take no step"):
        serve_privately(sites(encoder, tmp_path), planned, out=tmp_path / "run")
    assert taken(tmp_path / "laptops.json") == 0


def test_each_owner_chooses_and_one_may_drop_out(planned, encoder, tmp_path):
    own = {"films": {"epsilon": 0}, "laptops": {"epsilon": 1}}
    fault, names = dying("more-films", kinds.MASKED, 2), [*SITES, "more-films"]
    grid = sites(encoder, tmp_path, fault, own=own, names=names)
    result = metrics(serve_privately(grid, planned, out=tmp_path / "run"))
    nodes = result["privacy"]["nodes"]
    assert {name: one["limit"] for name, one in nodes.items()} == {
        "laptops": 1,
        "restaurants": 3,
        "more-films": 3,
    }
    assert nodes["laptops"]["epsilon"] <= 1
    assert (nodes["more-films"]["epsilon"], nodes["more-films"]["steps"]) == (3, None)
    assert "more-films was away, and missed 2 of 3 steps." in result["warnings"]
    assert [name for name, one in result["datasets"].items() if one["test"]] == ["films"]
    assert "The other nodes have no such guarantee" in result["server_sees"]
    lineage = json.loads((tmp_path / "run/model/model.json").read_text())["lineage"]
    assert not lineage[0]["privacy"]["every_node"]


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        (["--epsilon", 3], "epsilon needs secure mode"),
        (["--mode", "secure", "--delta", 1e-6], "delta has no use without epsilon"),
        (["--mode", "secure", "--epsilon", 0], "epsilon: Input should be greater"),
        (["--mode", "secure", "--epsilon", "nan"], "epsilon:"),
        (["--mode", "secure", "--epsilon", 3, "--delta", 0.5], "delta: Input should be less"),
        (["--mode", "secure", "--epsilon", 3, "--label-epsilon", 3], "covers the labels too"),
        (["--mode", "secure", "--epsilon", 3, "--proximal-mu", 0.1], "rounds without epsilon"),
        (["--mode", "secure", "--update-bits", 1], "update-bits: Input should be 3, 4"),
    ],
)
def test_settings_that_cannot_work_are_refused(arguments, fault, tmp_path):
    done = command("simulate", *arguments, "--out", tmp_path)
    assert (done.returncode, fault in done.stderr) == (1, True), done.stderr
