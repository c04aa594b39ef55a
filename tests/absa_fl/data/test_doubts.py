"""What is doubtful in a file is noted, skipped with its reason or refused, and never guessed."""

import json
import shlex

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.check import check
from absa_fl.data.datasets import dataset_at
from absa_fl.data.formats.literal import parse_literal
from absa_fl.data.formats.passage import Passage
from absa_fl.data.options import ReadOptions
from absa_fl.data.source import LABELLED, PAIRS, REVIEWS, Source, record_rows
from tests.support.files import as_csv, as_workbook, mentions, read, suggested

ROWS = [
    ["The soup is very hot.", "soup", "positive", 4],
    ["Our beer was flat, sadly.", "beer", "negative", 4],
    ["A plain white wall.", "wall", "neutral", 14],
]
EXPECTED = [(aspect, start, label) for _, aspect, label, start in ROWS]
SOUP = EXPECTED[:1]


def json_lines(*objects):
    return "".join(json.dumps(one) + "\n" for one in objects)


def named(*names):
    return [dict(zip(names, row, strict=True)) for row in ROWS]


def refusal(file, content, **options):
    with pytest.raises(AbsaError) as caught:
        read(file, content, **options)
    return "\n".join([str(caught.value), *getattr(caught.value, "__notes__", [])])


ODD_NAMES = ["Was sagt's? $(id), a=b", "Merk mal", "`Note`", "ab;"]
UNNAMED = {
    "other names": as_csv([["Nr", *ODD_NAMES], *([n, *row] for n, row in enumerate(ROWS))]),
    "one other name": as_csv([["text", "Thema", "label", "from"], *ROWS]),
    "other keys": json_lines(*named(*ODD_NAMES)),
    "other keys by id": json.dumps(dict(zip("abc", named(*ODD_NAMES), strict=True))),
    "other keys by column": json.dumps(
        {name: dict(enumerate(row[i] for row in ROWS)) for i, name in enumerate(ODD_NAMES)}
    ),
    "lists": json.dumps(ROWS),
    "no header": as_csv(ROWS),
    "no header, and semicolons": as_csv([row[::-1] for row in ROWS], delimiter=";"),
    "no header, on a sheet": as_workbook(a=ROWS),
    "pandas' numbers": as_csv([range(4), *ROWS]),
    "another text, and a list": json_lines(*({"Satz": t, "x": [[a, p]]} for t, a, p, _ in ROWS)),
    "another text, and wide": as_csv(
        [["Satz", "soup", "beer", "wall"]]
        + [[row[0], *[""] * n, row[2], *[""] * (2 - n)] for n, row in enumerate(ROWS)]
    ),
    "other attributes": "<sentences>{}</sentences>".format(
        "".join(
            f"<sentence><text>{t}</text><Opinion word='{a}' mood='{p}'/></sentence>"
            for t, a, p, _ in ROWS
        )
    ),
    "other keys in a list": json_lines(
        *({"text": t, "aspects": [{"word": a, "mood": p}]} for t, a, p, _ in ROWS)
    ),
}


@pytest.mark.parametrize("form", UNNAMED)
def test_a_refusal_prints_the_flag_that_reads_the_file(form, tmp_path):
    message = refusal(tmp_path / "f", UNNAMED[form])
    found = read(tmp_path / "f", **suggested(message))
    assert (mentions(found), found.skipped) == (EXPECTED, {})
    flag = message.rpartition("--columns ")[2]
    assert flag == shlex.quote(*shlex.split(flag))


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ('{"text": "Hot soup"}', r"no aspect or label key\. Name its own keys"),
        ("<sentence><text>Hot soup</text></sentence>", "needs an <aspectTerm> or an <Opinion>"),
    ],
)
def test_only_a_table_is_asked_for_a_header(content, advice, tmp_path):
    with pytest.raises(AbsaError, match=advice):
        read(tmp_path / "f", content)


def test_columns_are_numbered_under_a_header_too(tmp_path):
    content = as_csv(
        [["Title"], ["text", "aspect", "label", "label"], *([*r[:3], 0] for r in ROWS)]
    )
    found = read(tmp_path / "f", content, columns="label=3")
    assert (mentions(found), found.skipped) == (EXPECTED, {})
    assert "no 9 column" in refusal(tmp_path / "f", as_csv(ROWS), columns="text=9,aspect=2,label=3")


def test_a_list_named_as_the_text_is_refused(tmp_path):
    content = as_csv([["a", "b"], ["Hot soup", [{"word": "soup", "mood": "pos"}]]])
    assert "no aspect or label column" in refusal(tmp_path / "f", content, columns="text=b")


def test_half_an_emoji_in_a_key_is_replaced(tmp_path):
    found = read(tmp_path / "f", json_lines({"text": "Hot soup", "a\ud83d": [["soup", "pos"]]}))
    assert found.source.columns.used["aspect"] == "a\ufffd"


def test_a_first_row_whose_values_equal_the_numbers_is_no_header(tmp_path):
    content = "1,2,3,soup,Hot soup\n-1,0,0,beer,Flat beer\n"
    found = read(tmp_path / "f", content, columns="text=5,aspect=4,label=1")
    assert mentions(found) == [*SOUP, ("beer", 5, "negative")]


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


SWALLOWED = {
    "text first": 'text,aspect,label\n"Hot soup,soup,pos\nFlat beer",beer,neg\n',
    "text last": 'label,aspect,text\n1,soup,"Hot soup\n-1,beer,Flat beer"\n',
    "tabs": 'text\taspect\tlabel\n"Hot soup\tsoup\tpos\n\nFlat beer\tbeer"\tneg\n',
    "no labels": 'text,aspect\n"The soup is hot,soup\nThe beer is flat",beer\n',
    "reviews": 'id,text\n1,"Hot soup\n2,Flat beer"\n',
}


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


def test_further_names_never_replace_a_usual_one(tmp_path):
    row = {"text": "Hot soup", "category": "food", "entity": "cafe", "label": "pos"}
    others = {"mentions": [{"term": "Hot", "label": "neg"}], "a": "neg", "b": "neg"}
    found = read(tmp_path / "f", json_lines(*[row] * 1001, row | {"target": "soup"} | others))
    assert (mentions(found), len(found.skipped["no aspect"])) == (SOUP, 1001)
    assert mentions(read(tmp_path / "f", json_lines(row))) == [("cafe", None, "positive")]
    (tmp_path / "f.csv").write_text("text,category\nFine,a\nFine,b\n")
    assert len(list(Source(tmp_path / "f.csv", ReadOptions(), REVIEWS))) == 2


def test_two_lists_of_mentions_need_a_choice(tmp_path):
    content = json_lines({"text": "Hot soup", "a": [["soup", "pos"]], "b": [["soup", "neg"]]})
    assert "2 lists that could hold the aspects: a and b" in refusal(tmp_path / "f", content)
    assert mentions(read(tmp_path / "f", columns="aspect=a")) == SOUP


def test_a_reviews_label_is_not_given_to_its_aspects(tmp_path):
    content = as_csv(
        [["text", "aspects", "label"], ["Hot soup, flat beer", ["soup", "beer"], "pos"]]
    )
    assert "no label" in refusal(tmp_path / "f", content)
    assert [row.aspect for row in Source(tmp_path / "f", ReadOptions(), PAIRS)] == ["soup", "beer"]


WIDE = ["text", "soup", "beer"]


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        ([["Hot soup", "Positive", "-"], ["Fine", "n/a", "Neg"]], {}, ["positive", "negative"]),
        ([["Hot soup", "+", "-"]], {}, ["positive", "negative"]),
        (
            [["Hot soup", 1, ""], ["Fine", "", -1], ["So", 0, ""]],
            {},
            ["positive", "negative", "neutral"],
        ),
        (
            [["Hot soup", 1, -2], ["Fine", -2, 0]],
            {"labels": "-2=skip,1=pos,0=neu"},
            ["positive", "neutral"],
        ),
        ([["Hot soup", "good", "bad"]], {"labels": "good=pos,bad=neg"}, ["positive", "negative"]),
        ([["Hot soup", "pos", "neg"]], {"columns": "aspect=beer"}, ["negative"]),
        ([["Hot soup", "pos", "neg"]], {"columns": "aspect=beer|Soup"}, ["positive", "negative"]),
        (
            [["Hot soup", "pos", ""]] * 1001 + [["Flat", "", "neg"]],
            {},
            ["positive"] * 1001 + ["negative"],
        ),
    ],
)
def test_a_wide_tables_labels(rows, options, expected, tmp_path):
    found = read(tmp_path / "f", as_csv([WIDE, *rows]), **options)
    assert ([label for _, _, label in mentions(found)], found.skipped) == (expected, {})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([WIDE, ["Hot soup", 1, 0], ["Flat beer", 0, -1]], "ambiguous.*--labels"),
        ([WIDE, ["Hot soup", 1, ""], ["Flat beer", "", 1]], "ambiguous.*--labels"),
        ([["text", "true label", "predicted"], ["Hot soup", "pos", "neg"]], "no aspect or label"),
        (
            [["text", "a1", "label1", "a2", "label2"], ["Hot", "x", "pos", "y", "neg"], ["A"]],
            "no aspect or",
        ),
        ([["text", "verdict"], ["Hot soup", "pos"]], "no aspect or label column"),
        ([["text", "word", "first", "second"], ["Hot soup", "soup", "pos", "neg"]], "no aspect or"),
    ],
)
def test_what_only_looks_like_a_wide_table_is_refused(rows, message, tmp_path):
    with pytest.raises(AbsaError, match=message):
        read(tmp_path / "f", as_csv(rows))


def test_no_column_of_a_wide_table_is_lost_to_its_name_or_its_marks(tmp_path):
    header = ["text", "soup sentiment", "beer sentiment", "wine sentiment"]
    rows = [["A", "pos", "neg", "x"], ["B", "pos", "", "x"], ["C", "pos", "neg", "neu"]]
    found = read(tmp_path / "f", as_csv([header, *rows]))
    assert {example.aspect for example in found.examples} == set(header[1:])
    assert found.skipped == {"unknown label": [2, 3]}


def test_short_reviews_are_not_taken_for_tags(tmp_path):
    reviews = ["Adorei o produto", "Bom o hotel", "What I like", "Nice t-shirt really"]
    (tmp_path / "f.txt").write_text("\n".join(reviews))
    assert [row.text for row in Source(tmp_path / "f.txt", ReadOptions(), REVIEWS)] == reviews


def test_a_wide_tables_totals_are_no_examples(tmp_path):
    rows = [WIDE, ["Hot soup", 1, 0], ["Total", 1, 0]]
    found = read(tmp_path / "f", as_csv(rows), labels="0=skip,1=pos")
    assert (mentions(found), found.skipped) == (SOUP, {"row of totals": [3]})


@pytest.mark.parametrize(("end", "start"), [(8, 4), (5, 20)])
def test_a_spans_length_says_whether_it_counts_tokens(end, start, tmp_path):
    text = "Hot soup beats cold soup"
    marks = [{"term": "soup", "from": 4, "to": end, "label": "pos"}]
    content = json_lines({"text": text, "tokens": text.split(), "aspects": marks})
    assert mentions(read(tmp_path / "f", content)) == [("soup", start, "positive")]


def test_words_between_commas_are_no_header_of_a_tuple_line(tmp_path):
    found = read(tmp_path / "f", "Hot soup , text , label , more####[([1], [0], 'POS')]")
    assert mentions(found) == SOUP


def test_counts_beside_reviews_are_no_aspects_to_predict(tmp_path):
    (tmp_path / "f.csv").write_text("text,likes,replies\nHot soup,1,0\nFlat beer,2,1\n")
    with pytest.raises(AbsaError, match="predict --aspects"):
        list(Source(tmp_path / "f.csv", ReadOptions(), PAIRS))


@pytest.mark.parametrize(
    ("text", "start", "end", "aspect", "note"),
    [
        ("😀😀 hot soup is it", 7, 11, "soup", None),
        ("😀😀 hot soup is it", 9, 13, "soup", None),
        ("😀 汤很好喝", 3, 4, "很", "offsets may count an emoji twice, or CRLF once"),
        ("Hot soup here", 3, 9, "soup", None),
        ("Hot soup", 4, 10**30, "soup", None),
        ("Hot soup", 4, 7, "sou", "span cuts a word"),
    ],
)
def test_a_span_is_read_by_the_words_that_it_fits(text, start, end, aspect, note, tmp_path):
    spans = [[start, end, "pos"], [40, 44, "pos"]]
    found = read(tmp_path / "f", json_lines({"text": text, "label": spans}))
    assert mentions(found) == [(aspect, text.index(aspect), "positive")]
    assert (found.notes, found.skipped) == (
        {note: [1]} if note else {},
        {"span outside its text": [1]},
    )


def test_a_spans_category_can_be_the_aspect(tmp_path):
    for content in (
        json_lines({"text": "Hot soup", "labels": [[4, 8, "FOOD#TASTE#POSITIVE"]]}),
        "Hot soup####[['soup', 'FOOD#TASTE', 'positive']]",
        "Hot soup\t-1,-1 FOOD#TASTE 2 0,1",
    ):
        found = read(tmp_path / "f", content, columns="aspect=category")
        assert mentions(found) == [("FOOD#TASTE", None, "positive")]


SPANS = [{"id": 1, "start": 4, "end": 8}, {"id": 2, "start": 0, "end": 3}]
KINDS = ["Aspect", "Opinion"]
WITH_OPINIONS = {
    "doccano": {
        "text": "Hot soup",
        "entities": [span | {"label": kind} for span, kind in zip(SPANS, KINDS, strict=True)],
        "relations": [{"from_id": 1, "to_id": 2, "type": "positive"}],
    },
    "Label Studio": {
        "data": {"text": "Hot soup"},
        "annotations": [
            {
                "result": [
                    *(
                        {"id": span["id"], "value": span | {"labels": [kind]}}
                        for span, kind in zip(SPANS, KINDS, strict=True)
                    ),
                    {"from_id": 2, "to_id": 1, "labels": ["positive"]},
                ]
            }
        ],
    },
    "two lists": {
        "words": ["Hot", "soup"],
        "opinions": [{"index": 0, "from": 0, "term": ["Hot"]}],
        "aspects": [{"index": 0, "from": 1, "term": ["soup"], "polarity": "POS"}],
    },
}


@pytest.mark.parametrize(
    "content",
    [*map(json.dumps, WITH_OPINIONS.values()), "Hot soup####Hot=O soup=T-POS####Hot=S soup=O"],
)
def test_opinion_spans_are_tied_to_their_aspect(content, tmp_path):
    found = read(tmp_path / "f", content)
    assert (mentions(found), found.skipped) == (SOUP, {})
    (text,) = Source(tmp_path / "f", ReadOptions(), LABELLED).texts()
    assert text.mentions[0].opinions == (("Hot", 0),)


def test_label_studios_choices_and_tasks_without_an_annotation(tmp_path):
    choice = {"from_name": "sentiment", "value": {"choices": ["Positive"]}}
    data = {"text": "Hot soup", "aspect": "soup"}
    tasks = [{"data": data, "annotations": done} for done in ([{"result": [choice]}], [])]
    found = read(tmp_path / "f", json_lines(*tasks))
    assert (mentions(found), found.skipped) == (SOUP, {"not labelled yet": [2]})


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
    "block": "`` O\n" * 10**5,
    "tuple line": "`` " * 10**4 + "####[]",
    "marked line": "``" * 10**5 + "$T$\nb\n1",
}
AFTER_IT = {
    "text": "Hot soup,\"[['soup', 'pos']]\"",
    '{"te': json_lines({"text": "Hot soup", "aspects": [["soup", "pos"]]}),
    '{"to': json_lines({"tokens": ["Hot", "soup"], "aspects": [["soup", "pos"]]}),
    "`` O": "\nHot O\nsoup B-POS",
    "`` `": "Hot soup####[([1], [0], 'POS')]",
    "````": "Hot $T$\nsoup\n1",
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
        list(record_rows([record], ReadOptions(), PAIRS))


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


@pytest.mark.parametrize(
    ("tokens", "text"),
    [
        ("I do n ' t like it - LRB - $ 5 - 6 - RRB - .", "I don't like it ($5 - 6)."),
        ("i ' m sure it doesn 't -lrb- yet -rrb- fit", "i'm sure it doesn't (yet) fit"),
        ("a ` ` fine ' ' multi -headed toy /pet !", 'a "fine" multi-headed toy/pet!'),
        ("İyi 屏 幕 很 好 ， ok", "İyi屏幕很好，ok"),
    ],
)
def test_undoing_tokenisation_keeps_each_words_offset(tokens, text):
    passage = Passage.of_tokens(tokens.split())
    assert passage.text == text
    for token, (start, end) in zip(tokens.split(), passage.tokens, strict=True):
        assert text[start:end] == token or not token.isalnum() or token in ("LRB", "RRB")


def test_a_token_that_its_text_lacks_does_not_move_the_others():
    passage = Passage.of_tokens(
        ["Hot", "PUNCT", "ca", "n't", "eat", "soup"], "Hot... can’t eat soup"
    )
    assert passage.token_span(5, 6) == (17, 21)


def warnings_on(file, **options):
    return check([dataset_at(file, ReadOptions(**options))]).warnings


def test_lost_classes_are_named_with_the_flag_that_keeps_them(tmp_path):
    labels = ["Very positive", "positive", "neutral", "negative", "very_negative", "$(id)", "pos"]
    rows = ([f"Soup number {n}", "soup", label] for n, label in enumerate(labels))
    file = tmp_path / "f.csv"
    file.write_text(as_csv([["text", "aspect", "label"], *rows]))
    warning = warnings_on(file)[0]
    assert "loses 3 examples to the unknown labels 'very positive', 'very_negative'" in warning
    found = read(file, **suggested(warning))
    assert [example.label for example in found.examples] == [2, 2, 1, 0, 0, 2]
    assert not [one for one in warnings_on(file, **suggested(warning)) if "unknown" in one]


def test_only_a_column_that_tells_contradicting_rows_apart_is_named(tmp_path):
    (tmp_path / "f.csv").write_text(
        "row_id,text,aspect,label,judge,shop,day\n"
        "1,Hot soup,soup,pos,A,x,Mon\n2,Hot soup,soup,pos,A,x,Tue\n3,Hot soup,soup,neg,B,x,Mon\n"
    )
    report = check([dataset_at(tmp_path / "f.csv", ReadOptions())])
    assert report.files[0].notes == {
        "contradicting rows differ in the unused column 'judge'": [2, 3, 4]
    }
