"""Whole texts with their marks. One without any teaches "no aspect" only if that is plausible."""

import csv
import json
import random
from dataclasses import replace

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.document import Aspect
from absa_fl.data.labelled import read_labelled
from absa_fl.data.options import ReadOptions, read_options
from absa_fl.data.pinned import SAMPLE
from tests.support.files import CASES, as_csv
from tests.support.runs import command, json_of, metrics, simulate
from tests.support.spans import marked

HEADER = "text,aspect,label,opinion\n"
SOUP = marked("Hot soup but rude staff", ("soup", 2, "Hot"), ("staff", 0, "rude"))
SPACED = "Hot\xa0soup  but\t rude  staff"

CHOICES = "--unmarked skip.*--unmarked no-aspect"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (file := tmp_path / "site.txt").write_text(content, encoding="utf-8")
        (labelled,) = read_labelled([file], ReadOptions(**options), whole_texts=True)
        return labelled.documents, labelled.skipped

    return read


@pytest.mark.parametrize(
    "content",
    [
        f"{HEADER}{SOUP.text},soup,pos,Hot\nWe left,,,\n  {SOUP.text},Staff,neg,RUDE\n",
        f"{HEADER}{SOUP.text},soup,pos,Hot\nWe left,,,\n{SPACED},staff,neg,rude\n",
        f"{SOUP.text}####[([1], [0], 'POS'), ([4], [3], 'NEG')]\nWe left####[]\n",
        f"{SOUP.text}####[('soup', 'Hot', 'POS'), ('staff', 'rude', 'NEG')]\nWe left####[]\n",
    ],
)
def test_a_texts_rows_are_gathered_and_one_without_an_aspect_is_kept(content, read):
    assert read(content) == ([SOUP, marked("We left")], {})


def test_an_aspect_without_one_polarity_is_still_an_aspect(read):
    rows = "A tea,tea,conflict,\nA jam,jam,,\nA ham,ham,pos,\nA ham,ham,neg,\nA pie,pie,pos,\n"
    labels = [text.aspects[0].polarity for text in read(HEADER + rows)[0]]
    assert labels == [None, None, None, 2]


def test_a_term_that_is_listed_twice_is_both_occurrences(read):
    (text,), _ = read(
        "text,aspect,label\nGood tea and bad tea,tea,pos\nGood tea and bad tea,tea,neg"
    )
    assert text.aspects == (Aspect((5, 8), 2), Aspect((17, 20), 0))


def test_a_text_that_has_lost_a_mark_teaches_no_negatives_and_a_skipped_one_stays(read):
    rows = "Hot tea and jam,tea,pos,\nHot tea and jam,marmalade,pos,\nSecret pie,pie,private,\n"
    texts, skipped = read(
        f"{HEADER}{rows}Fine ham,ham,pos,tasty\nA secret,,private,\n", labels="private=skip"
    )
    assert texts == [
        replace(marked("Hot tea and jam", ("tea", 2), complete=False), omits_opinions=True),
        replace(marked("Fine ham", ("ham", 2)), omits_words=True),
    ]
    assert skipped == {
        "aspect not in its text": [3],
        "label set to skip": [4, 6],
        "opinion not in its text": [5],
    }


def test_with_incomplete_marks_a_text_without_one_is_not_used(read):
    texts, _ = read(f"{HEADER}Hot tea,tea,pos,\nWe left,,,\n", incomplete_marks=True)
    assert texts == [replace(marked("Hot tea", ("tea", 2), complete=False), omits_opinions=True)]


def test_a_file_without_any_aspect_or_category_is_refused(read):
    with pytest.raises(AbsaError, match=r"site\.txt has no aspect that stands in its text"):
        read("Too dear####[('NULL', 'dear', 'neg')]\n")


def test_one_target_in_every_long_text_does_not_teach_that_there_are_no_others(read):
    def rows(rest):
        return "".join(f"The $T$ at table {n} was hot{rest}\ntea\n1\n" for n in range(40))

    long = rows(", but the cake was dry and the waiter was rude")
    with pytest.raises(AbsaError, match=r"--incomplete-marks.*--unmarked no-aspect"):
        read(long)
    assert not any(one.complete for one in read(long, incomplete_marks=True)[0])
    assert all(one.complete for one in read(long, unmarked="no-aspect")[0])
    assert all(one.complete for one in read(rows(""))[0])


def sample_rows():
    files = sorted(SAMPLE.glob("spans/*/train.csv"))
    rows = [row for file in files for row in csv.DictReader(file.read_text().splitlines())]
    random.Random(0).shuffle(rows)
    return list(
        {row["text"]: (row["text"], row["aspect"], row["polarity"]) for row in rows}.values()
    )


def partly_labelled(folder, labelled, unlabelled):
    rows = sample_rows()
    blank = [(text, "", "") for text, *_ in rows[labelled : labelled + unlabelled]]
    (file := folder / "site.csv").write_text(
        as_csv([("text", "aspect", "label"), *rows[:labelled], *blank])
    )
    return file


def read_whole(file, **options):
    return read_labelled([file], read_options(**options), whole_texts=True)[0]


@pytest.mark.parametrize(("labelled", "unlabelled"), [(60, 180), (180, 100)])
def test_rows_that_await_their_labels_stop_a_run_that_finds_aspects(
    labelled, unlabelled, finding, tmp_path
):
    file = partly_labelled(tmp_path, labelled, unlabelled)
    with pytest.raises(AbsaError, match=CHOICES):
        simulate(finding, data=[file], out=tmp_path / "run")
    (report,) = json_of("data", "check", file)["find_aspects"]
    assert "--unmarked skip" in report["fault"]


@pytest.mark.parametrize("choice", ["skip", "no-aspect"])
def test_data_check_counts_the_texts_that_training_uses(choice, finding, tmp_path):
    file = partly_labelled(tmp_path, 60, 180)
    (report,) = json_of("data", "check", file, "--unmarked", choice)["find_aspects"]
    run = simulate(finding, data=[file], unmarked=choice, max_steps=1, out=tmp_path / "run")
    result, used = (
        metrics(run)["datasets"]["site"],
        report["with_aspects"] + report["without_aspect"],
    )
    assert (
        sum(result["examples"].values())
        == used
        == (report["with_aspects"] if choice == "skip" else 240)
    )
    assert result["skipped"] == {why: len(lines) for why, lines in report["skipped"].items()}
    printed = command("data", "check", file, "--unmarked", choice).stdout
    assert ("not labelled yet" in printed) != ("teach that they have no aspect" in printed)


def test_doccanos_empty_lists_are_in_the_same_doubt(tmp_path):
    records = [
        {
            "text": text,
            "label": [[text.find(aspect), text.find(aspect) + len(aspect), label]] * (n < 50),
        }
        for n, (text, aspect, label) in enumerate(row for row in sample_rows() if row[1])
    ]
    (file := tmp_path / "site.jsonl").write_text("\n".join(map(json.dumps, records)))
    with pytest.raises(AbsaError, match=CHOICES):
        read_whole(file)


def test_texts_that_have_no_aspect_need_no_flag(real_data, tmp_path):
    """Half of SemEval's laptop sentences have none. A table does not say that they were read."""
    texts = read_whole(real_data / "spans/semeval14/Laptop_Train_v2.xml").documents
    rows = [
        (one.text, one.text[slice(*span)], "positive") for one in texts for span, _ in one.aspects
    ]
    rows += [(one.text, "", "") for one in texts if not one.aspects]
    (file := tmp_path / "site.csv").write_text(as_csv([("text", "aspect", "label"), *rows]))
    assert sum(not one.aspects for one in read_whole(file).documents) == sum(
        not one.aspects for one in texts
    )


def test_only_submitted_tasks_of_label_studio_are_used():
    file = read_whole(CASES / "skipped-task.json")
    texts, skipped = file.documents, file.skipped
    assert [one.text for one in texts] == ["The lift was slow.", "We came on Monday."]
    assert skipped == {"not labelled yet": [2, 3]}
    assert read_whole(CASES / "skipped-task.json", unmarked="skip").documents == texts
