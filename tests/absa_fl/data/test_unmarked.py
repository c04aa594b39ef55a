"""Texts without a mark teach "no aspect" only if the file says so, or if that is plausible."""

import csv
import json
import random

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.labelled import read_labelled
from absa_fl.data.options import read_options
from absa_fl.data.pinned import SAMPLE
from tests.support.files import CASES, as_csv
from tests.support.runs import command, json_of, metrics, simulate

CHOICES = "--unmarked skip.*--unmarked no-aspect"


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


def read(file, **options):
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
        read(file)


def test_texts_that_have_no_aspect_need_no_flag(real_data, tmp_path):
    """Half of SemEval's laptop sentences have none. A table does not say that they were read."""
    texts = read(real_data / "spans/semeval14/Laptop_Train_v2.xml").texts
    rows = [
        (one.text, one.text[slice(*span)], "positive") for one in texts for span, _ in one.aspects
    ]
    rows += [(one.text, "", "") for one in texts if not one.aspects]
    (file := tmp_path / "site.csv").write_text(as_csv([("text", "aspect", "label"), *rows]))
    assert sum(not one.aspects for one in read(file).texts) == sum(not one.aspects for one in texts)


def test_only_submitted_tasks_of_label_studio_are_used():
    texts, skipped = read(CASES / "skipped-task.json")
    assert [one.text for one in texts] == ["The lift was slow.", "We came on Monday."]
    assert skipped == {"not labelled yet": [2, 3]}
    assert read(CASES / "skipped-task.json", unmarked="skip").texts == texts
