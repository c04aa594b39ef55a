"""Every format gives the same examples, and accounts for the rows that give none."""

import csv
import io
import json
import random
import zipfile
from xml.sax.saxutils import escape

import pytest

from absa_fl.core.errors import USER_FAULTS, AbsaError
from absa_fl.data.check import balance
from absa_fl.data.document import Example
from absa_fl.data.labelled import count_lines
from absa_fl.data.options import ReadOptions
from absa_fl.data.reviews import corpus_texts
from absa_fl.data.rows import MAX_FILE_BYTES, NOT_IN_TEXT
from absa_fl.data.source import PAIRS, REVIEWS, Source
from tests.support.files import as_csv, as_workbook, read

HEADER = ["text", "aspect", "polarity", "from"]
ROWS = [
    ['Good food; "bad" food, really', "food", "negative", 17],
    ["The café's crème is fine\nand <cheap>", "crème", "positive", 11],
    ["=SUM(A1) is on the menu", "menu", "neutral", 19],
]
EXAMPLES = [Example(t, a, at, label) for (t, a, _, at), label in zip(ROWS, (0, 2, 1), strict=True)]
TABLE = [HEADER, *ROWS]
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
TITLED = [["Reviews"], ["Exported by sales, May; draft", "", "", ""], [], *TABLE]
GAPPY = [HEADER, ROWS[0], [], [""] * 4, *ROWS[1:], [""] * 4, []]
SHOUTED = [
    [f" {c.upper()} " for c in HEADER],
    *([t, a, f" {p.upper()} ", n] for t, a, p, n in ROWS),
]


def labelled(*labels):
    return [HEADER, *([t, a, new, n] for (t, a, _, n), new in zip(ROWS, labels, strict=True))]


def semeval(tag, attribute):
    sentences = "".join(
        f"<sentence id='1'><text>{escape(t)}</text><{tag}s>"
        f"<{tag} {attribute}='{a}' polarity='{p}' from='{n}' to='0'/></{tag}s></sentence>"
        for t, a, p, n in ROWS
    )
    return f"<?xml version='1.0' encoding='UTF-8'?><sentences>{sentences}</sentences>"


SAVED_FORMS = {
    "clean": as_csv(TABLE),
    "semicolons": as_csv(TABLE, delimiter=";"),
    "tabs": as_csv(TABLE, delimiter="\t"),
    "pipes": as_csv(TABLE, delimiter="|"),
    "all quoted": as_csv(TABLE, quoting=csv.QUOTE_ALL),
    "BOM": as_csv(TABLE).encode("utf-8-sig"),
    "UTF-16": as_csv(TABLE, delimiter="\t").encode("utf-16"),
    "Windows-1252": as_csv(TABLE).encode("cp1252"),
    "CRLF": as_csv(TABLE).replace("\n", "\r\n"),
    "CR": as_csv(TABLE).replace("\n", "\r"),
    "title": as_csv(TITLED),
    "title and semicolons": "sep=;\n" + as_csv(TITLED, delimiter=";"),
    "empty rows": as_csv(GAPPY),
    "padded upper case": as_csv(SHOUTED),
    "other order": as_csv([["x", *reversed(row), ""] for row in TABLE]),
    "other names": as_csv([["Review_Text", "Aspect Term", "Sentiment", "Start"], *ROWS]),
    "short labels": as_csv(labelled("NEG", "pos", "Neu")),
    "typed labels": as_csv(labelled("Negative.", "ｐｏｓｉｔｉｖｅ", "neutral\u00a0")),
    "signed labels": as_csv(labelled("\u22121", "+1", "0.0E+00")),
    "workbook": as_workbook(data=TABLE),
    "workbook with numbers": as_workbook(data=labelled(-1, 1.0, 0)),
    "workbook with a title": as_workbook(notes=[["Read me"]], data=TITLED),
    "workbook with empty rows": as_workbook(data=GAPPY),
    "JSON": json.dumps(OBJECTS, indent=2),
    "JSON Lines": "\n\n".join(map(json.dumps, OBJECTS)),
    "JSON under a key": json.dumps({"about": {"data": [1]}, "data": OBJECTS, "n": 3}, indent=1),
    "JSON by column": json.dumps({k: {i: o[k] for i, o in enumerate(OBJECTS)} for k in HEADER}),
    "JSON with lists of aspects": json.dumps(
        [
            {"text": t, "label": "x", "aspects": [{"term": a, "sentiment": p, "from": n}]}
            for t, a, p, n in ROWS
        ]
    ),
    "SetFit": as_csv(
        [["text", "span", "label", "ordinal"], *([*r[:3], int(r is ROWS[0])] for r in ROWS)]
    ),
    "SemEval 2014": semeval("aspectTerm", "term"),
    "SemEval 2016": semeval("Opinion", "target"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_one_table_however_it_is_saved(form, tmp_path):
    found = read(tmp_path / "data", SAVED_FORMS[form])
    assert (found.examples, found.skipped) == (EXAMPLES, {})


@pytest.mark.parametrize(
    ("name", "labels", "skipped"),
    [
        ("Laptops_Test_Gold.xml", [128, 169, 341], {"conflict": 16}),
        ("EN_REST_SB1_TEST.xml.gold", [135, 32, 483], {"no aspect": 209}),
        ("kaggle_Laptop_Train_v2.csv", [866, 460, 987], {"conflict": 45}),
        ("Laptops_Test_Gold.xml.seg.inference", [128, 169, 341], {}),
        ("Airlines.csv", [518, 257, 202], {}),
    ],
)
def test_real_files_have_their_published_counts(name, labels, skipped, real_data):
    found = read(real_data / "formats" / name)
    assert list(balance(found.examples).values()) == labels
    assert count_lines([found.skipped]) == skipped
    assert len(found.notes.get(NOT_IN_TEXT, [])) == 355 * (name == "Airlines.csv")
    for example in found.examples:
        assert example.start is None or example.text[example.start :].startswith(example.aspect)
        assert not {"Â", "\ufffd"} & set(example.text)


def test_each_odd_row_is_counted_with_its_line(tmp_path):
    lines = [
        "text,aspect,label",
        '"Two\nlines of soup",soup,pos',
        ",soup,pos",
        "No aspect,,pos",
        "No label,label",
        "Both ways,ways,conflict",
        "A typo,typo,positve",
        "An unquoted, comma,comma,pos",
        ",,",
        "text,aspect,label",
        '"A stray quote on soup,soup,neg',
        'A 15" screen,screen,neu',
        '"Great" soup,soup,pos',
        "#NAME?,soup,pos",
        "Nothing of it here,price,neg",
    ]
    found = read(tmp_path / "f.csv", "\n".join(lines))
    assert found.lines == [2, 12, 13, 14, 16]
    assert [e.text for e in found.examples[1:4]] == [
        '"A stray quote on soup',
        'A 15" screen',
        '"Great" soup',
    ]
    assert found.skipped == {
        "no text": [4, 15],
        "no aspect": [5],
        "no label": [6],
        "conflict": [7],
        "unknown label": [8],
        "more cells than the header": [9],
        "repeated header": [11],
    }
    assert found.notes == {"empty row": [10], NOT_IN_TEXT: [16]}


def test_json_rows_have_their_own_lines(tmp_path):
    good = json.dumps(OBJECTS[0])
    lines = [good[:-9], good, "", "7", '{"aspect": "a"}', good.replace("Good", r"Go\ud83dd")]
    found = read(tmp_path / "f.jsonl", "\n".join(lines))
    assert found.skipped == {"not valid JSON": [1], "not an object": [4], "no text": [5]}
    assert found.examples[1].text.startswith("Go\ufffdd")
    assert read(tmp_path / "f.json", json.dumps({"data": OBJECTS}, indent=1)).lines == [3, 9, 15]


def test_any_cells_come_back_as_written(tmp_path):
    generator = random.Random(0)
    for separator in ",;\t":
        middles = ("".join(generator.choices(',;\t\n"| é😀x', k=8)) for _ in range(200))
        texts = [f"a{middle}z" for middle in middles]
        content = as_csv([HEADER[:3], *([t, "x", "pos"] for t in texts)], delimiter=separator)
        assert [example.text for example in read(tmp_path / "f.csv", content).examples] == texts


@pytest.mark.parametrize("form", ["clean", "JSON under a key", "SemEval 2014", "workbook"])
def test_a_damaged_file_is_read_or_refused_and_never_crashes(form, tmp_path):
    generator, outcomes = random.Random(0), set()
    content = SAVED_FORMS[form] if form == "workbook" else SAVED_FORMS[form].encode()
    for _ in range(50):
        cut = generator.randrange(len(content))
        junk = generator.choice([b"", b'"', b"[", b"{", b"<", b"\n", b"\0", b"\xff"])
        try:
            read(tmp_path / "f", content[:cut] + junk + content[cut + generator.choice([1, 999]) :])
            outcomes.add("read")
        except USER_FAULTS:
            outcomes.add("refused")
    assert "refused" in outcomes


@pytest.mark.parametrize("labels", [(0, 2, 1), (0, 1, 1), (1, 5, 3), (-1, 2, 0), (0, 0, 0)])
def test_ambiguous_numbers_ask_for_a_mapping(labels, tmp_path):
    with pytest.raises(AbsaError, match=r"ambiguous.*--labels"):
        read(tmp_path / "f", as_csv(labelled(*labels)))


def test_a_mapping_must_cover_every_number(tmp_path):
    file, mapping = tmp_path / "f", "0=negative, 1=Neu,2.0=positive"
    assert read(file, as_csv(labelled(0, 2, 1)), labels=mapping).examples == EXAMPLES
    with pytest.raises(AbsaError, match="--labels leaves out"):
        read(file, as_csv(labelled(-1, 1, 0)), labels=mapping)
    found = read(file, as_csv(labelled("Bad", "good", "?")), labels="bad=neg,good=pos,?=skip")
    assert (found.examples, found.skipped) == (EXAMPLES[:2], {"label set to skip": [5]})


def test_flags_name_columns_encodings_sheets_and_categories(tmp_path):
    file = tmp_path / "f"
    table = as_csv([["Отзыв, весь", "text", "О чём", "label"], ["Суп горячий", "x", "суп", "pos"]])
    found = read(
        file, table.encode("cp1251"), encoding="cp1251", columns="text=отзыв, весь,aspect=О чём"
    )
    assert found.examples == [Example("Суп горячий", "Суп", 0, 2)]
    assert read(file, as_workbook(a=TABLE[:2], b=TABLE), sheet="B").examples == EXAMPLES
    xml = "<sentences><sentence><text>Yum</text><aspectCategory category='food' polarity='pos'/>"
    found = read(file, f"{xml}</sentence></sentences>", columns="aspect=category")
    assert found.examples == [Example("Yum", "food", None, 2)]


def with_member(workbook, name, change):
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook)) as old, zipfile.ZipFile(stream, "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if name in member else old.read(member))
    return stream.getvalue()


DOCTYPE = '<!DOCTYPE s [<!ENTITY a "food"><!ENTITY b "&a;&a;&a;">]>'
REFUSED = {
    "empty": (" \n\n", {}, "is empty"),
    "no header": (as_csv(ROWS), {}, "no text or aspect or label column"),
    "header alone": (as_csv([HEADER]), {}, "no usable example"),
    "two candidates": (as_csv([[*HEADER, "label"], *ROWS]), {}, "polarity and label"),
    "absent column": (as_csv(TABLE), {"columns": "label=gold"}, "no gold column"),
    "unknown role": (as_csv(TABLE), {"columns": "txt=a"}, "columns.txt: Input should be 'text'"),
    "bad mapping": (as_csv(TABLE), {"labels": "0=bad"}, "should become negative"),
    "unknown words": (as_csv(labelled("good", "bad", "neutral")), {}, "Most labels"),
    "unknown encoding": (as_csv(TABLE), {"encoding": "base64"}, "such as cp1251"),
    "wrong encoding": (as_csv(TABLE), {"encoding": "ascii"}, "is not in ascii"),
    "binary": (bytes(range(256)), {}, "is not text in UTF-8"),
    "two sheets": (as_workbook(a=TABLE, b=TABLE), {}, "2 sheets.*--sheet"),
    "cut JSON": (json.dumps(OBJECTS, indent=1)[:-20], {}, "not valid JSON at line 1[0-9]"),
    "two lists": (json.dumps({"train": OBJECTS, "test": OBJECTS}), {}, "2 lists of rows"),
    "deep JSON": ("[" * 10**5 + "]" * 10**5, {}, "32 levels"),
    "deep JSON row": (f'[{{"text": {"[" * 40}{"]" * 40}}}]', {}, "32 levels"),
    "deep JSON line": (f'{{"a": 1}}\n{{"text": {"[" * 10**5}', {}, "line 2 nests"),
    "deep XML": ("<sentences>" * 10**5, {}, "32 levels"),
    "entities": (f"{DOCTYPE}<sentences>&b;</sentences>", {}, "entities are not expanded"),
    "outside entity": (
        '<!DOCTYPE s SYSTEM "other.dtd"><sentences>&a;</sentences>',
        {},
        "entities are not expanded",
    ),
    "entities in a workbook": (
        with_member(as_workbook(a=TABLE), "sheet1", lambda xml: DOCTYPE.encode() + xml),
        {},
        "XML entities",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_its_cause(case, tmp_path):
    content, options, message = REFUSED[case]
    with pytest.raises(USER_FAULTS, match=message):
        read(tmp_path / "f", content, **options)


def test_size_is_refused_before_reading(tmp_path, monkeypatch):
    with (tmp_path / "large").open("wb") as stream:
        stream.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(AbsaError, match="over 256 MiB"):
        read(tmp_path / "large")
    monkeypatch.setattr("absa_fl.data.formats.workbook.MAX_FILE_BYTES", 10_000)
    with pytest.raises(AbsaError, match="unpacks to over"):
        read(tmp_path / "packed", as_workbook(a=TABLE))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("f.txt", "Good, cheap\n\nreview\n"),
        ("f.csv", "Review\nGood, cheap\nreview\n"),
        ("f.csv", "Reviews\nGood, cheap\nreview\n"),
        ("f.csv", 'Spring export\nid;comment\n1;"Good, cheap"\n2;review\n'),
        ("f.csv", 'Reviews\nstars,comment\n1,"Good, cheap"\n2,review\n'),
        ("f.csv", 'text,aspect,label\n"Good, cheap",good,1\n"Good, cheap",cheap,1\nreview,c,0\n'),
        ("f.json", '["Good, cheap", "review"]'),
        ("f.json", '{"reviews": ["Good, cheap", "review"]}'),
    ],
)
def test_plain_reviews(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    rows = Source(tmp_path / name, ReadOptions(), REVIEWS)
    assert [row.text for row in rows] == ["Good, cheap", "review"]


def test_a_value_is_not_taken_for_the_header(tmp_path):
    (tmp_path / "f.csv").write_text("Meinung,Art\nGut,review\nSchlecht,tweet\n")
    for needs in (REVIEWS, PAIRS):
        with pytest.raises(AbsaError, match="no text") as caught:
            list(Source(tmp_path / "f.csv", ReadOptions(), needs))
        assert caught.value.__notes__ == ["It has 'Meinung', 'Art'."]


def test_a_sentence_without_an_aspect_is_a_review_and_no_pair(tmp_path):
    rows = [{"text": "Nice.", "aspects": []}, {"text": "Soup, wine.", "aspects": ["soup", "wine"]}]
    (tmp_path / "f").write_text(json.dumps(rows))
    assert [row.aspect for row in Source(tmp_path / "f", ReadOptions(), PAIRS)] == ["soup", "wine"]
    reviews = Source(tmp_path / "f", ReadOptions(), REVIEWS)
    assert [(row.text, row.unusable(False)) for row in reviews] == [
        ("Nice.", ""),
        ("Soup, wine.", ""),
    ]


@pytest.mark.parametrize(
    ("name", "content", "reviews"),
    [
        ("f.csv", "author,review\nsomeone,Hot soup\nnobody,\n", ["Hot soup"]),
        ("f.tsv", "author\treview\nsomeone\tHot soup\n", ["Hot soup"]),
        ("f.tsv", "Hot soup\t1", ["Hot soup\t1"]),
        ("f.txt", "Hot soup", ["Hot soup"]),
    ],
)
def test_the_topic_model_gets_the_text_column_alone(name, content, reviews, tmp_path):
    (tmp_path / name).write_text(content)
    assert list(corpus_texts(tmp_path / name, ReadOptions())) == reviews
