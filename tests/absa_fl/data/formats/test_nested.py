"""Lists of mentions, the values in them, and the limits on them."""

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.formats.literal import parse_literal
from absa_fl.data.options import ReadOptions
from absa_fl.data.source import PAIRS, Source
from tests.absa_fl.data.samples import ROWS, SOUP, json_lines, list_source, refusal
from tests.support.files import as_csv, mentions, read

AFTER_IT = {
    "text": "Hot soup,\"[['soup', 'pos']]\"",
    '{"te': json_lines({"text": "Hot soup", "aspects": [["soup", "pos"]]}),
    '{"to': json_lines({"tokens": ["Hot", "soup"], "aspects": [["soup", "pos"]]}),
    "`` O": "\nHot O\nsoup B-POS",
    "`` `": "Hot soup####[([1], [0], 'POS')]",
    "````": "Hot $T$\nsoup\n1",
}


@pytest.mark.parametrize(
    "start", ["15", "15--19", "15:19", "15-19", "(15, 19)", "[15, 19]", "15,0"]
)
def test_an_offset_may_be_a_range(start, tmp_path):
    rows = [["text", "aspect", "label", "at"], ["Good soup, bad soup", "soup", "neg", start]]
    found = read(tmp_path / "f", as_csv(rows), columns="start=at")
    assert (mentions(found), found.notes) == ([("soup", 15, "negative")], {})


def test_a_named_column_that_does_not_parse_is_an_error(tmp_path):
    rows = [["text", "aspect", "label", "from"], *([*ROWS[0][:3], at] for at in ("", -1, "LHR"))]
    assert mentions(read(tmp_path / "f", as_csv(rows))) == SOUP * 3
    assert "line 4 has no number" in refusal(tmp_path / "f", None, columns="start=from")
    cells = as_csv(
        [["text", "aspects"], ["Hot soup", "{'soup': 'pos'}"], ["Beer", "[{'term': 'be"]]
    )
    assert read(tmp_path / "f", cells).skipped == {"list of aspects that does not parse": [3]}
    assert "line 3 has a list of aspects that" in refusal(
        tmp_path / "f", None, columns="aspect=aspects"
    )


def test_a_reviews_label_is_not_given_to_its_aspects(tmp_path):
    content = as_csv(
        [["text", "aspects", "label"], ["Hot soup, flat beer", ["soup", "beer"], "pos"]]
    )
    assert "no label" in refusal(tmp_path / "f", content)
    assert [row.aspect for row in Source(tmp_path / "f", ReadOptions(), PAIRS)] == ["soup", "beer"]


def test_a_spans_category_can_be_the_aspect(tmp_path):
    for content in (
        json_lines({"text": "Hot soup", "labels": [[4, 8, "FOOD#TASTE#POSITIVE"]]}),
        "Hot soup####[['soup', 'FOOD#TASTE', 'positive']]",
        "Hot soup\t-1,-1 FOOD#TASTE 2 0,1",
    ):
        found = read(tmp_path / "f", content, columns="aspect=category")
        assert mentions(found) == [("FOOD#TASTE", None, "positive")]


def in_a_cell(value):
    return as_csv([["text", "aspects"], ["Hot soup", value]])


OVER_A_LIMIT = {
    "deep cell": (in_a_cell("[" * 33 + "]" * 33), "line 2 nests more than 32"),
    "very deep cell": (in_a_cell("[" * 10**5), "line 2 nests more than 32"),
    "deep line": ("Hot soup####" + "[" * 10**5 + "]", "line 1 nests more than 32"),
}
TOO_LONG = {
    "term": in_a_cell([["a" * 20_001, "pos"]]),
    "list of tokens": in_a_cell([{"term": ["``a"] * 7000, "label": 1}]),
    "cell": in_a_cell([["a", "pos"]] * 20_000),
    "string": json_lines({"text": "a", "aspects": str([["a", "pos"]] * 20_000)}),
    "tokens": json_lines({"tokens": ["``"] * 10**5, "aspects": []}),
    "empty tokens": json_lines({"tokens": [""] * 10**5, "aspects": []}),
    "block": "`` O\n" * 10_001,
    "tuple line": "`` " * 10**4 + "####[]",
    "marked line": "``" * 10**5 + "$T$\nb\n1",
}


@pytest.mark.parametrize("case", OVER_A_LIMIT)
def test_the_limits_hold_inside_cells_and_lines(case, tmp_path):
    content, message = OVER_A_LIMIT[case]
    with pytest.raises(AbsaError, match=message):
        read(tmp_path / "f", content)


@pytest.mark.parametrize("case", TOO_LONG)
def test_a_text_over_the_limit_costs_only_its_own_row(case, tmp_path):
    content = TOO_LONG[case]
    found = read(tmp_path / "f", f"{content.rstrip()}\n{AFTER_IT[content[:4]]}\n")
    assert (mentions(found), [*found.skipped]) == (SOUP, ["text of over 20,000 characters"])


def test_a_record_that_holds_itself_is_refused():
    record = {"text": "Hot soup"}
    record["aspects"] = [record, record]
    with pytest.raises(AbsaError, match="nests more than 32"):
        list(list_source([record], PAIRS))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (r"""[('it\'s', "a \"b\"\n", u'caf\xe9')]""", [["it's", 'a "b"\n', "café"]]),
        (r'{"a": "\ud83d\ude00", "b": [null, true, -1.5]}', {"a": "😀", "b": [None, True, -1.5]}),
        ("['soup' 'wine']", ["soup", "wine"]),
        ("[np.str_('a'), np.int64(4), nan, array([], dtype='<U4')]", ["a", 4, None, []]),
        ("('a', 1), ('b', 2)", [["a", 1], ["b", 2]]),
        ("{'a': 1, 'a': 2}", None),
        ("['a', 'b')", None),
        ("['a'] ]", None),
        ("[print('a')]", None),
    ],
)
def test_a_cell_is_parsed_and_never_run(text, value):
    assert parse_literal(text, "f", 1) == value
