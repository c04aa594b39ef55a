"""The column that names a text's writer, and the public data that belongs to nobody."""

import json

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.datasets import dataset_at, node_part
from absa_fl.data.labelled import read_labelled
from absa_fl.data.options import ReadOptions, read_options
from absa_fl.data.pinned import BENCHMARKS, SPAN_BENCHMARKS
from absa_fl.data.public import all_sentences, public_files, public_sentences
from absa_fl.data.splits import short_digest

BY_USER = read_options(columns="person=user id")
ROWS = [
    ("Good soup, bad bread", "soup", "positive", "Reader 7"),
    ("Good soup, bad bread", "bread", "negative", " reader7"),
    ("Good soup, bad bread", "soup", "negative", "12"),
    ("Cold tea", "tea", "negative", ""),
]


def write(file, rows, names=("text", "aspect", "polarity", "User_ID")):
    if file.suffix == ".csv":
        file.write_text("".join(";".join(row) + "\n" for row in [names, *rows]))
    else:
        file.write_text(json.dumps([dict(zip(names, row, strict=True)) for row in rows]))
    return file


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_both_tasks_keep_two_persons_copies_of_a_text_apart(name, tmp_path):
    file = write(tmp_path / name, ROWS)
    mentions = read_labelled([file], BY_USER)[0].documents
    assert [one.person for one in mentions] == ["reader7", "reader7", "12", ""]
    texts = read_labelled([file], BY_USER, whole_texts=True)[0].documents
    assert [(one.person, len(one.aspects)) for one in texts] == [("reader7", 2), ("12", 1), ("", 1)]
    assert not any(one.person for one in read_labelled([file], ReadOptions())[0].documents)


@pytest.mark.parametrize(
    ("rows", "names", "fault"),
    [
        (ROWS, ("text", "aspect", "polarity", "shop"), "no text with a user id"),
        (ROWS[3:], ("text", "aspect", "polarity", "user id"), "no text with a user id"),
        ([(*ROWS[0][:3], ["a"])], ("text", "aspect", "polarity", "user id"), "a list or an object"),
        ([(*ROWS[0], "b")], ("text", "aspect", "polarity", "user id", "UserID"), "2 columns"),
    ],
)
def test_a_column_that_names_nobody_is_refused(rows, names, fault, tmp_path):
    with pytest.raises(AbsaError, match=fault):
        read_labelled([write(tmp_path / "a.json", rows, names)], BY_USER)


def test_simulated_nodes_are_dealt_whole_persons(tmp_path):
    rows = [(f"Soup number {n}", "Soup", "positive", f"p{n % 9}") for n in range(90)]
    dataset = dataset_at(write(tmp_path / "a.csv", rows), BY_USER)
    held = [{one.person for one in node_part([dataset], n, 3)["a"]["train"]} for n in range(3)]
    assert [*map(len, held)] == [3, 3, 3]
    assert len(set().union(*held)) == 9


def test_the_public_start_has_no_sentence_of_a_benchmark(real_data):
    source, files = public_files(real_data)
    plain = [real_data / "benchmarks" / name for both in BENCHMARKS.values() for name in both]
    whole = [real_data / "spans" / name for names in SPAN_BENCHMARKS.values() for name in names[:2]]
    rows = [one for file in plain for one in read_labelled([file], ReadOptions())[0].examples]
    taken = {short_digest(one.text) for one in [*rows, *all_sentences(whole)]}
    kept = public_sentences(files)
    assert (source, sum(len(one.examples()) for one in kept)) == ("public", 19_525)
    assert taken.isdisjoint(short_digest(one.text) for one in kept)
