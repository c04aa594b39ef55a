import pytest

from absa_fl.data.document import Example
from absa_fl.data.formats.passage import detokenize
from tests.support.files import read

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


@pytest.mark.parametrize(
    ("treebank", "plain"),
    [
        ("I ca n't pay $ 15 -LRB- 10 % more -RRB- .", "I can't pay $15 (10% more)."),
        ("the `` sales '' team , they 've left", 'the "sales" team, they\'ve left'),
        ("a '' real '' prize ? it ` s gon na fail ...", 'a "real" prize? it\'s gonna fail...'),
        ("It's 3.5 stars, a .5 drop :) fine", "It's 3.5 stars, a .5 drop :) fine"),
    ],
)
def test_treebank_tokenisation_is_undone(treebank, plain):
    assert detokenize(treebank) == plain
