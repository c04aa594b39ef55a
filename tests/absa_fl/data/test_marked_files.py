"""Labelled files as whole texts with their marks."""

import random
import re

import pytest

from absa_fl.config.datasets import datasets_of
from absa_fl.config.resolve import resolve_settings
from absa_fl.core.errors import AbsaError
from absa_fl.data.aspects import words_and_signs
from absa_fl.data.datasets import read_splits
from absa_fl.data.document import Aspect
from absa_fl.data.labelled import read_labelled
from absa_fl.data.options import ReadOptions
from absa_fl.data.sentences import document_windows, windows
from absa_fl.data.splits import sentence_key
from absa_fl.privacy.redaction import Redactor
from tests.support.spans import marked

HEADER = "text,aspect,label,opinion\n"
SOUP = marked("Hot soup but rude staff", ("soup", 2, "Hot"), ("staff", 0, "rude"))
SPACED = "Hot\xa0soup  but\t rude  staff"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (file := tmp_path / "site.txt").write_text(content, encoding="utf-8")
        return read_labelled([file], ReadOptions(**options), whole_texts=True)[0]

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
    labels = [one.aspects[0].label for one in read(HEADER + rows).texts]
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
        marked("Hot tea and jam", ("tea", 2), complete=False),
        marked("Fine ham", ("ham", 2)),
    ]
    assert skipped == {
        "aspect not in its text": [3],
        "label set to skip": [4, 6],
        "opinion not in its text": [5],
    }


def test_with_incomplete_marks_a_text_without_one_is_not_used(read):
    texts, _ = read(f"{HEADER}Hot tea,tea,pos,\nWe left,,,\n", incomplete_marks=True)
    assert texts == [marked("Hot tea", ("tea", 2), complete=False)]


def test_a_file_of_categories_is_refused(read):
    with pytest.raises(AbsaError, match=r"site\.txt has no aspect that stands in its text"):
        read(f"{HEADER}Too dear,price,neg,\n")


def test_one_target_in_every_long_text_does_not_teach_that_there_are_no_others(read):
    def rows(rest):
        return "".join(f"The $T$ at table {n} was hot{rest}\ntea\n1\n" for n in range(40))

    long = rows(", but the cake was dry and the waiter was rude")
    with pytest.raises(AbsaError, match=r"--incomplete-marks.*--unmarked no-aspect"):
        read(long)
    assert not any(one.complete for one in read(long, incomplete_marks=True)[0])
    assert all(one.complete for one in read(long, unmarked="no-aspect")[0])
    assert all(one.complete for one in read(rows(""))[0])


@pytest.mark.parametrize("most", [14, 80])
def test_every_word_is_owned_by_one_window_and_has_its_neighbours_there(most):
    source = random.Random(most)
    for _ in range(40):
        pieces = source.choices(
            ["soup ", "房", "Wait. ", " \n", "😀", "a-b "], [40, 20, 1, 1, 2, 2], k=400
        )
        text = "".join(pieces[: source.randint(1, 400)])
        text = re.sub("😀( ?😀)+", "😀", text)  # A run of emoji counts as one word.
        found, words = windows(text, most), words_and_signs(text)
        assert all(len(words_and_signs(text, *one.span)) <= most for one in found)
        for start, _ in words:
            assert sum(one.own[0] <= start < one.own[1] for one in found) == 1
    for span, own in windows("soup " * 300, most)[1:-1]:
        assert min(own[0] - span[0], span[1] - own[1]) >= most // 5 * len("soup ")


def test_each_aspect_of_a_long_review_is_an_example_once():
    text = "We went home. " * 12 + "Hot soup! " + "and " * 62 + "wine list " + "and " * 70 + "tea"
    whole = marked(text, ("soup", 2, "Hot"), ("wine list", 1), ("tea", 0))
    parts = document_windows(whole)
    examples = [one for part in parts for one in part.examples()]
    assert [one.aspect for one in examples] == ["soup", "wine list", "tea"]
    assert examples[0].text == "Hot soup!"
    assert sum("wine list" in part.text for part in parts) > 1
    assert all(part.has_words for part in parts)


def test_redaction_moves_the_marks():
    text = "Call 0123 456 789: Acme soup is hot, unlike a@b.org tea"
    redacted = Redactor(["Acme"]).marked(marked(text, ("Acme soup", 2, "hot"), ("org tea", 0)))
    expected = "Call ***: *** soup is hot, unlike *** tea"
    assert redacted == marked(expected, ("*** soup", 2, "hot"), ("*** tea", 0))


def test_the_benchmarks_have_the_published_counts_and_share_no_sentence(real_data, monkeypatch):
    monkeypatch.setenv("ABSA_FL_DATA", str(real_data))
    counts = {}
    for dataset in datasets_of(resolve_settings({"find_aspects": True})).datasets:
        splits = read_splits(dataset)
        train, dev, test = ({sentence_key(one.text) for one in held} for held in splits.values())
        assert len(train | dev | test) == len(train) + len(dev) + len(test)
        counts[dataset.name] = [
            len(splits["test"]),
            sum(len(one.aspects) for one in splits["test"]),
            *(sum(len(one.triplets) for one in splits[name]) for name in ("dev", "test")),
        ]
    assert counts == {"LAP14": [800, 654, 345, 541], "REST14": [800, 1134, 577, 994]}
