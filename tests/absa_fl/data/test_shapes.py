"""Each way to write the same three mentions gives the same examples."""

import csv
import json
import random
import re

import numpy as np
import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.labelled import label_texts
from absa_fl.data.options import ReadOptions
from absa_fl.data.source import LABELLED, PAIRS, REVIEWS, Source
from tests.absa_fl.data.samples import list_source
from tests.support.files import as_csv, as_workbook, mentions, read
from tests.support.runs import ROOT

TEXTS = ["The kettle is quick, but the lid isn't.", "The power cord is long."]
TOKENS = ["The kettle is quick , but the lid is n't .".split(), "The power cord is long .".split()]
# The term, its label, its start and end, and its first token and the one after its last.
MARKS = [
    [("kettle", "positive", 4, 10, 1, 2), ("lid", "negative", 29, 32, 7, 8)],
    [("power cord", "neutral", 4, 14, 1, 3)],
]
EXPECTED = [(term, start, label) for marks in MARKS for term, label, start, *_ in marks]


def each(write):
    return [[write(*mark) for mark in marks] for marks in MARKS]


def tags(first, inside):
    found = [["O"] * len(tokens) for tokens in TOKENS]
    for row, marks in zip(found, MARKS, strict=True):
        for _, label, _, _, start, stop in marks:
            row[start:stop] = [f"{inside}-{label[:3].upper()}"] * (stop - start)
            row[start] = f"{first}-{label[:3].upper()}"
    return found


VALUES = {
    "objects": each(lambda t, p, s, e, *_: {"term": t, "polarity": p, "from": s, "to": e}),
    "objects with a text": each(lambda t, p, *_: {"text": t, "category": "X", "sentiment": p}),
    "objects with an entity": each(lambda t, p, *_: {"entity": t, "sentiment": p}),
    "objects with a category": each(lambda t, p, *_: {"category": t, "polarity": p}),
    "objects with offsets": each(lambda t, p, s, e, *_: {"start": s, "end": e, "label": p}),
    "objects with a span": each(lambda t, p, s, e, *_: {"span": [s, e], "label": p}),
    "objects within objects": each(lambda t, p, s, *_: {"aspect": {"term": t}, "sentiment": p}),
    "Label Studio's short form": each(
        lambda t, p, s, e, *_: {"start": s, "end": e, "text": t, "labels": [p.title()]}
    ),
    "pairs": each(lambda t, p, *_: (t, p)),
    "triples": each(lambda t, p, *_: (t, "PART#GENERAL", p)),
    "quads": each(lambda t, p, *_: ("PART#GENERAL", t, "NULL", p)),
    "span triples": each(lambda t, p, s, e, *_: [s, e, f"Part-{p[:3]}"]),
    "terms with spans": each(lambda t, p, s, e, *_: [t, p, s, e]),
    "classes": each(lambda t, p, *_: f"{t}#{p}"),
    "mapping": [{t: p for t, p, *_ in marks} | {"price": None} for marks in MARKS],
    "mapping of objects": [{t: {"polarity": p} for t, p, *_ in marks} for marks in MARKS],
    "mapping by polarity": [{p: [t] for t, p, *_ in marks} for marks in MARKS],
    "mapping of lists": [
        {"term": [mark[0] for mark in marks], "polarity": [mark[1] for mark in marks]}
        for marks in MARKS
    ],
}
CONTAINERS = {
    "JSON": lambda rows: json.dumps(rows, indent=1),
    "JSON Lines": lambda rows: "\n".join(map(json.dumps, rows)),
    "JSON by id": lambda rows: json.dumps({f"r{n}": row for n, row in enumerate(rows)}, indent=1),
    "JSON by id under a key": lambda rows: json.dumps({"v": 1, "data": dict(enumerate(rows))}),
    "cells of JSON": lambda rows: as_csv(table(rows, json.dumps)),
    "cells of Python": lambda rows: as_csv(table(rows, repr), delimiter=";"),
    "workbook": lambda rows: as_workbook(data=table(rows, repr)),
}


def table(rows, write):
    cells = ([v if isinstance(v, str) else write(v) for v in row.values()] for row in rows)
    return [list(rows[0]), *cells]


def objects(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize("key", ["aspects", "label", "Merkmale"])
@pytest.mark.parametrize("shape", VALUES)
def test_nested_mentions_under_any_key_in_any_file(shape, key, tmp_path):
    rows = objects(
        text=TEXTS,
        **{key: VALUES[shape]},
        tags=[["new"], []],
        meta=[{"n": 1, "comment": "new"}] * 2,
    )
    # A key's name means the same in every file, so only the unusual one is tried in all.
    for name in CONTAINERS if key == "Merkmale" else ("JSON Lines", "cells of Python"):
        found = read(tmp_path / "f", CONTAINERS[name](rows))
        assert (name, mentions(found), found.skipped) == (name, EXPECTED, {})
        pairs = [row.aspect for row in Source(tmp_path / "f", ReadOptions(), PAIRS)]
        assert (name, pairs) == (name, [term for term, _, _ in EXPECTED])
        assert [row.text for row in Source(tmp_path / "f", ReadOptions(), REVIEWS)] == TEXTS
    assert mentions(read(tmp_path / "f", columns=f"aspect={key}")) == EXPECTED
    given = label_texts(list_source(rows, LABELLED).texts(), ReadOptions())
    assert mentions(given) == EXPECTED


BY_TOKEN = each(lambda t, p, s, e, a, b: {"term": t.split(), "polarity": p, "from": a, "to": b})
RECORDS = {
    "parallel lists": objects(
        text=TEXTS, aspects=each(lambda t, *_: t), polarities=each(lambda t, p, *_: p)
    ),
    "tokens alone": objects(token=TOKENS, pos=[["DT"], ["DT"]], aspects=BY_TOKEN),
    "tokens and their text": objects(sentence=TEXTS, words=TOKENS, aspects=BY_TOKEN),
    "token offsets alone": objects(
        tokens=TOKENS, marks=each(lambda t, p, s, e, a, b: {"start": a, "end": b, "label": p})
    ),
    "word indices": objects(
        tokens=TOKENS, triplets=each(lambda t, p, s, e, a, b: ([*range(a, b)], [0], p))
    ),
    "tags": objects(tokens=TOKENS, tags=tags("B", "I")),
    "a term's tokens": [
        {"tokens": tokens, "aspect": term.split(), "label": label}
        for tokens, marks in zip(TOKENS, MARKS, strict=True)
        for term, label, *_ in marks
    ],
    "wide": [
        {"id": "1", "review": text, "stars": "4"}
        | dict.fromkeys(["kettle", "lid", "power cord"], "none")
        | {term: label for term, label, *_ in marks}
        for text, marks in zip(TEXTS, MARKS, strict=True)
    ],
    "offsets alone": [
        {"text": text, "start": start, "end": end, "label": label}
        for text, marks in zip(TEXTS, MARKS, strict=True)
        for _, label, start, end, *_ in marks
    ],
    "doccano": objects(
        id=[1, 2],
        text=TEXTS,
        entities=each(
            lambda t, p, s, e, *_: {"id": s, "label": p, "start_offset": s, "end_offset": e}
        ),
        relations=[[], []],
        Comments=[[], []],
    ),
}


@pytest.mark.parametrize("shape", RECORDS)
def test_records_of_other_shapes_in_any_file(shape, tmp_path):
    for name, save in CONTAINERS.items():
        found = read(tmp_path / "f", save(RECORDS[shape]))
        assert (name, mentions(found), found.skipped) == (name, EXPECTED, {})
        assert list(dict.fromkeys(example.text for example in found.examples)) == TEXTS


def lines(*parts):
    return "".join("####".join(map(str, row)) + "\n" for row in zip(*parts, strict=True))


def columns(rows, separator=" "):
    blocks = (zip(tokens, row, strict=True) for tokens, row in zip(TOKENS, rows, strict=True))
    return "\n".join("".join(f"{w}{separator}{t}\n" for w, t in block) for block in blocks)


def word_tags(rows):
    return [block.replace("\n", " ") for block in columns(rows, "=").split("\n\n")]


def task(text, marks):
    result = [
        {"id": term, "value": {"start": start, "end": end} | value}
        for term, label, start, end, *_ in marks
        for value in ({"labels": ["Part"]}, {"choices": [label]})
    ]
    wrong = [{"value": {"start": 0, "end": 3, "labels": ["negative"]}}]
    annotations = [{"result": wrong, "was_cancelled": True}, {"result": result}]
    return {"data": {"text": text}, "annotations": annotations, "predictions": [{"result": wrong}]}


TOKENISED = [" ".join(tokens) for tokens in TOKENS]
FILES = {
    "ASTE": lines(TOKENISED, [row["triplets"] for row in RECORDS["word indices"]]),
    "DMASTE": lines(TOKENISED, each(lambda t, p, s, e, a, b: ([a, b - 1], [-1], p)), ["Home"] * 2),
    "M-ABSA": lines(TEXTS, each(lambda t, p, *_: [t, "part general", p])),
    "tokenised quads": lines(TOKENISED, each(lambda t, p, *_: [t, "part general", p, "is"])),
    "ACOS": lines(
        TOKENISED,
        ["1,2 A#B 2 3,4\t1,2 A#C 2 -1,-1\t7,8 A#B 0 -1,-1", "1,3 A#B 1 4,5\t"],
    ).replace("####", "\t"),
    "word=TAG": lines(TEXTS, (part.strip() for part in word_tags(tags("T", "T")))),
    "word=TAG, tokenised": lines(TOKENISED, (part.strip() for part in word_tags(tags("B", "E")))),
    "BIO": columns(tags("B", "I")),
    "CoNLL": "-DOCSTART- -X- O\n" + columns(tags("B", "I"), " -X- _ "),
    "BIO with a column of polarities": re.sub(
        r"-(POS|NEG|NEU)", r"-ASP\t\1", columns(tags("B", "I"), "\t").replace("\tO", "\tO\t-999")
    ),
    "ACOS from a spreadsheet": as_csv(
        zip(TOKENISED, ["1,2 A#B 2 3,4", "1,3 A#B 1 4,5"], ["7,8 A#B 0 -1,-1", ""], strict=True),
        delimiter="\t",
        quoting=csv.QUOTE_ALL,
    ),
    "doccano with data": CONTAINERS["JSON Lines"](
        objects(id=[1, 2], data=TEXTS, label=VALUES["span triples"])
    ),
    "Label Studio": json.dumps(list(map(task, TEXTS, MARKS))),
    "categories in XML": "<sentences>{}</sentences>".format(
        "".join(
            f"<sentence><text>{text}</text>{''.join(elements)}</sentence>"
            for text, elements in zip(
                TEXTS,
                each(lambda t, p, *_: f"<aspectCategory category='{t}' polarity='{p}'/>"),
                strict=True,
            )
        )
    ),
    "NumPy's print": as_csv(
        table(
            objects(
                text=TEXTS,
                aspects=[
                    {name: np.array(items, dtype=object) for name, items in value.items()}
                    for value in VALUES["mapping of lists"]
                ],
            ),
            repr,
        )
    ),
    "NumPy's lists": as_csv(
        table(RECORDS["parallel lists"], lambda value: str(np.array(value))),
    ),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_formats_of_the_field(name, ending, tmp_path):
    found = read(tmp_path / "f", FILES[name].replace("\n", ending))
    assert (mentions(found), found.skipped) == (EXPECTED, {})
    assert list(dict.fromkeys(example.text for example in found.examples)) == TEXTS
    pairs = [row.aspect for row in Source(tmp_path / "f", ReadOptions(), PAIRS)]
    assert pairs == [term for term, _, _ in EXPECTED]


def test_each_sample_of_the_manual_is_read(tmp_path):
    page = (ROOT / "docs/data.md").read_text().split("### Formats")[1].split("\n### ")[0]
    samples = re.findall(r"^\| [^|]+ \| `(.+?)` \|", page, re.MULTILINE)
    assert len(samples) >= 15
    for sample in samples:
        found = read(tmp_path / "f", sample.replace(" ⏎ ", "\n").replace(" ⇥ ", "\t"))
        assert (sample, mentions(found)[:1], found.skipped) == (
            sample,
            [("soup", 4, "positive")],
            {},
        )


JUNK = [
    *"[]{}()'\",:;#=\\ \t\n-019\u0130😀",
    "####",
    "-1",
    "null",
    "[[",
    "{}",
    "1e9",
    "9" * 30,
    "\\ud83d",
]


def test_a_damaged_file_is_read_or_refused_and_its_offsets_hold(tmp_path):
    generator, outcomes = random.Random(0), []
    nested = [objects(text=TEXTS, marks=value) for value in VALUES.values()]
    saves = [save for name, save in CONTAINERS.items() if name != "workbook"]
    for _ in range(300):
        rows = generator.choice([*nested, *RECORDS.values()])
        content = generator.choice(
            [generator.choice(saves)(rows), generator.choice([*FILES.values()])]
        )
        for _ in range(generator.randint(1, 3)):
            cut = generator.randrange(len(content))
            rest = content[cut + generator.choice([0, 1, 1, 6]) :]
            content = content[:cut] + generator.choice(["", *JUNK]) + rest
        try:
            found = read(tmp_path / "f", content)
        except AbsaError:
            outcomes.append("refused")
            continue
        outcomes.append("read")
        for one in found.examples:
            assert one.start is None or one.text[one.start :].startswith(one.aspect)
    assert min(outcomes.count("read"), outcomes.count("refused")) > 20


def test_any_nested_value_is_read_or_refused():
    generator, outcomes = random.Random(0), set()
    names = "text aspect aspects term label labels from to span tokens opinions index x".split()
    names += "relations from_id to_id id data annotations result value categories opinion".split()
    leaves = [
        "soup",
        "Hot soup",
        "positive",
        "B-POS",
        "O",
        "",
        "[1]",
        "['a']",
        0,
        1,
        4,
        -1,
        1.5,
        None,
    ]

    def value(depth):
        kind, size = generator.randrange(4 if depth else 1), generator.randrange(5)
        if kind == 2:
            return [value(depth - 1) for _ in range(size)]
        if kind == 3:
            return {generator.choice(names): value(depth - 1) for _ in range(size)}
        return generator.choice(leaves)

    for _ in range(400):
        record = {"text": "Hot soup"} | {generator.choice(names): value(3) for _ in range(3)}
        try:
            rows = list(list_source([record], PAIRS))
            outcomes |= {type(cell) for row in rows for cell in (row.text, row.aspect, row.start)}
        except AbsaError:
            outcomes.add(AbsaError)
    assert outcomes == {str, AbsaError}
