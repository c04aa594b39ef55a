"""The line formats of research data sets."""

import pytest

from absa_fl.data.document import Example
from absa_fl.data.options import ReadOptions
from absa_fl.data.source import REVIEWS, Source
from tests.absa_fl.data.samples import SOUP, json_lines, refusal
from tests.support.files import mentions, read

CLEAN = "The café 's $T$ was n't hot .\nsoup\n-1\n$T$ , oh $T$ !\nWii\n1\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", " \r\n\r\n").encode(),
        CLEAN.replace("-1", "NEGATIVE").rstrip().encode(),
    ],
)
def test_files_as_people_save_them(content, tmp_path):
    (tmp_path / "f").write_bytes(content)
    assert read(tmp_path / "f").examples == [
        Example("The café's soup wasn't hot.", "soup", 11, 0),
        Example("Wii, oh Wii!", "Wii", 0, 2),
    ]


def test_utf8_in_mixed_scripts_is_not_read_as_windows_1252(tmp_path):
    texts = ["The plot is très unpredictable.", *["The plot is fine."] * 5]
    texts.append("The plot is far too long. 矫仓掇爵")
    content = "".join(f"{text.replace('plot', '$T$')}\nplot\n1\n" for text in texts)
    (tmp_path / "f").write_bytes(content.encode())
    assert [example.text for example in read(tmp_path / "f").examples] == texts


def test_a_missing_or_extra_line_costs_one_example(tmp_path):
    lines = "Title|a $T$|b|1|c $T$|d|e $T$|f|0|no mark|g|1|h $T$|i|-1|j $T$"
    found = read(tmp_path / "f", lines.replace("|", "\n"))
    assert [(e.text, e.label) for e in found.examples] == [("a b", 2), ("e f", 1), ("h i", 0)]
    assert found.skipped == {"sentence without $T$": [1, 10], "no label": [5], "no aspect": [16]}


def test_pyabsa_lines_in_both_notations(tmp_path):
    found = read(
        tmp_path / "f",
        "Good [B-ASP]food[E-ASP] , bad [B-ASP] food [E-ASP] . $LABEL$ Positive, Negative\n"
        "The [ASP]wine[ASP] is n't red !sent! Neutral\n"
        "No aspect here $LABEL$ Positive\n"
        "An [B-ASP]open mark $LABEL$ Positive\n"
        "[B-ASP]One[E-ASP] label for [B-ASP]two[E-ASP] $LABEL$ Positive\n",
    )
    assert found.examples == [
        Example("Good food, bad food.", "food", 5, 2),
        Example("Good food, bad food.", "food", 15, 0),
        Example("The wine isn't red", "wine", 4, 1),
    ]
    assert found.skipped == {
        "no aspect": [3],
        "aspect mark without its pair": [4],
        "no label": [5, 5],
    }


def test_short_reviews_are_not_taken_for_tags(tmp_path):
    reviews = ["Adorei o produto", "Bom o hotel", "What I like", "Nice t-shirt really"]
    (tmp_path / "f.txt").write_text("\n".join(reviews))
    assert [row.text for row in Source(tmp_path / "f.txt", ReadOptions(), REVIEWS)] == reviews


def test_words_between_commas_are_no_header_of_a_tuple_line(tmp_path):
    found = read(tmp_path / "f", "Hot soup , text , label , more####[([1], [0], 'POS')]")
    assert mentions(found) == SOUP


@pytest.mark.parametrize(
    ("content", "skipped"),
    [
        ("Hot soup####[([1], [0], 'POS')]\nA title\n", {"line without #### and a list": [2]}),
        ("Hot soup####[([1], [0], 'POS'), ([7], [0], 'POS')]", {"span outside its text": [1]}),
        (
            "Hot soup####[([1], [0], 'POS')]\nA####[([1], [0",
            {"list of aspects that does not parse": [2]},
        ),
        ("Hot soup\t1,2 A#B 2 0,1\t1,2 A#B", {"quad that does not parse": [1]}),
        ("Hot soup\t1,2 A#B 2 0,1\nA title", {"line without a text and a quad": [2]}),
        ("Hot soup####Hot=O soup=T-POS\nA b####A=O b", {"line without word=TAG pairs": [2]}),
        (
            "Hot O\nsoup B-POS\n\nFlat O\nbeer\nhere O\nnow O",
            {"text with a token that has no tag": [4]},
        ),
        ("Hot O -100\nsoup B-ASP Positive\nbowl B-ASP -100", {"no label": [3]}),
        (
            json_lines(
                {"text": "Hot soup", "aspects": ["soup"], "labels": ["pos"]},
                {"text": "A", "aspects": ["a", "b"], "labels": [1]},
            ),
            {"lists of unequal length": [2]},
        ),
    ],
)
def test_a_broken_line_is_counted(content, skipped, tmp_path):
    found = read(tmp_path / "f", content)
    assert (mentions(found), found.skipped) == (SOUP, skipped)


def test_acos_with_other_numbers_needs_a_mapping(tmp_path):
    content = "Hot soup\t1,2 A#B 1 0,1\nFlat beer\t1,2 A#B -1 0,1\n"
    assert "line 2 has a number as its label" in refusal(tmp_path / "f", content)
    assert mentions(read(tmp_path / "f", labels="1=pos,-1=neg"))[:1] == SOUP
