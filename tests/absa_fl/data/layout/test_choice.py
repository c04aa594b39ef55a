"""A file whose columns are not found is refused with the flag that reads it."""

import json
import shlex

import pytest

from absa_fl.core.errors import AbsaError
from tests.absa_fl.data.samples import EXPECTED, ROWS, json_lines, refusal
from tests.support.files import as_csv, as_workbook, mentions, read, suggested

ODD_NAMES = ["Was sagt's? $(id), a=b", "Merk mal", "`Note`", "ab;"]


def named(*names):
    return [dict(zip(names, row, strict=True)) for row in ROWS]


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


def test_a_list_named_as_the_text_is_refused(tmp_path):
    content = as_csv([["a", "b"], ["Hot soup", [{"word": "soup", "mood": "pos"}]]])
    assert "no aspect or label column" in refusal(tmp_path / "f", content, columns="text=b")
