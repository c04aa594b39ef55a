"""Headers, numbered columns and stray quotes."""

import pytest

from absa_fl.data.options import ReadOptions
from absa_fl.data.source import REVIEWS, Source
from tests.absa_fl.data.samples import EXPECTED, ROWS, SOUP, refusal
from tests.support.files import as_csv, mentions, read

SWALLOWED = {
    "text first": 'text,aspect,label\n"Hot soup,soup,pos\nFlat beer",beer,neg\n',
    "text last": 'label,aspect,text\n1,soup,"Hot soup\n-1,beer,Flat beer"\n',
    "tabs": 'text\taspect\tlabel\n"Hot soup\tsoup\tpos\n\nFlat beer\tbeer"\tneg\n',
    "no labels": 'text,aspect\n"The soup is hot,soup\nThe beer is flat",beer\n',
    "reviews": 'id,text\n1,"Hot soup\n2,Flat beer"\n',
}


def test_columns_are_numbered_under_a_header_too(tmp_path):
    content = as_csv(
        [["Title"], ["text", "aspect", "label", "label"], *([*r[:3], 0] for r in ROWS)]
    )
    found = read(tmp_path / "f", content, columns="label=3")
    assert (mentions(found), found.skipped) == (EXPECTED, {})
    assert "no 9 column" in refusal(tmp_path / "f", as_csv(ROWS), columns="text=9,aspect=2,label=3")


def test_a_first_row_whose_values_equal_the_numbers_is_no_header(tmp_path):
    content = "1,2,3,soup,Hot soup\n-1,0,0,beer,Flat beer\n"
    found = read(tmp_path / "f", content, columns="text=5,aspect=4,label=1")
    assert mentions(found) == [*SOUP, ("beer", 5, "negative")]


@pytest.mark.parametrize("form", SWALLOWED)
def test_two_stray_quotes_join_no_rows(form, tmp_path):
    (tmp_path / "f.csv").write_text(SWALLOWED[form])
    first, second = Source(tmp_path / "f.csv", ReadOptions(), REVIEWS)
    assert ("beer" in first.text, "beer" in second.text) == (False, True)


@pytest.mark.parametrize(
    "text",
    ["Good, cheap, fast\nhot soup", "Pros\n1, soup\n2, beer", "Soup, 5, 4\nfine\nand, 3, ok"],
)
def test_a_review_of_several_lines_stays_one(text, tmp_path):
    for order in ([0, 1, 2, 3], [3, 0, 1, 2], [1, 2, 3, 0]):
        rows = [["text", "aspect", "label", "id"], [text, "soup", "pos", 7]]
        found = read(tmp_path / "f", as_csv([[row[i] for i in order] for row in rows]))
        assert [example.text for example in found.examples] == [text]
