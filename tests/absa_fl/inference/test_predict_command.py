"""`absa-fl predict`: its forms of output, and its faults."""

import csv
import io
import json

import pytest

from absa_fl.data.pinned import SAMPLE
from absa_fl.inference.results import NOT_LEARNT
from tests.support.files import as_csv
from tests.support.runs import ROOT, command, json_of, metrics

ROWS = [
    ["id", "text", "aspect"],
    ["=1", "=SUM(A1) soup", "soup"],
    ["2", "", "soup"],
    ["", "", ""],
    ["4", " \t@soup \x1b[2J[bold]café 😀", "+soup"],
    ["=1", "=SUM(A1) soup", "soup"],
    ["", "", ""],
]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "in.csv").write_text(as_csv(ROWS, quoting=csv.QUOTE_ALL), "utf-8")
    return tmp_path / "in.csv"


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_a_rounded_precision_gives_nearly_the_same(precision, reference, file):
    exact, rounded = (
        json_of("predict", reference, file, "--precision", one)[0]["probabilities"]
        for one in ("fp32", precision)
    )
    assert exact != rounded == pytest.approx(exact, abs=0.03)
    scores = json_of("evaluate", reference, SAMPLE / "films", "--precision", precision)
    expected = metrics(reference)["datasets"]["films"]["test"]["accuracy"]
    assert scores["accuracy"] == pytest.approx(expected, abs=0.1)


def test_an_unknown_precision_is_named(reference, file):
    done = command("predict", reference, file, "--precision", "fp16")
    assert (done.returncode, "Choose from auto, fp32, bf16, int8" in done.stderr) == (1, True)


def test_every_output_has_one_result_for_each_row(reference, file, tmp_path):
    results = json_of("predict", reference, file)
    assert [[r.get("id", ""), r["text"], r["aspect"]] for r in results] == ROWS[1:-1]
    assert [r.get("skipped") for r in results] == [None, "no text", "empty row", NOT_LEARNT, None]

    for name in ("r.json", "r.jsonl", "r.csv"):
        done = command("predict", reference, file, "--out", tmp_path / name)
        assert "skipped, no text: line 3." in done.stdout
    assert json.loads((tmp_path / "r.json").read_text()) == results
    assert list(map(json.loads, (tmp_path / "r.jsonl").read_text().splitlines())) == results
    saved = (tmp_path / "r.csv").read_bytes().decode("utf-8-sig")
    assert saved == command("predict", reference, file, "--csv").stdout
    rows = list(csv.DictReader(io.StringIO(saved)))
    assert [row["polarity"] or None for row in rows] == [r["polarity"] for r in results]
    assert float(rows[0]["neutral"]) == round(results[0]["probabilities"]["neutral"], 4)

    table = command("predict", reference, file).stdout
    assert [line.split()[0] for line in table.splitlines()[1:6]] == list("23456")
    assert "[bold]" in table
    assert "\x1b" not in table


def test_no_cell_of_csv_output_is_a_formula(reference, file, tmp_path):
    said = command("predict", reference, file, "--csv", "--explain").stdout
    command("predict", reference, file, "--aspects", "=SUM", "--summary", tmp_path / "s.csv")
    rows = list(csv.reader(io.StringIO(said + (tmp_path / "s.csv").read_text("utf-8-sig"))))
    assert rows[1][1:3] == ["'=1", "'=SUM(A1) soup"]
    assert rows[-1][:3] == ["'=SUM", "2", "2"]
    texts = [cell for row in rows[:-1] for cell in row]
    assert not any(cell.strip().startswith(("=", "+", "-", "@")) for cell in texts)


def test_aspects_over_plain_reviews(reference, model):
    reviews = ROOT / "examples/reviews.csv"
    found = json_of("predict", reference, reviews, "--aspects", "battery,screen")
    assert found == model.summarize(reviews, ["battery", "screen"])
    assert [sums["mentions"] for sums in found["summary"].values()] == [8, 7]
    assert json_of("predict", reference, "--text", "Fine", "--aspects", "ice")["mentions"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict MODEL", "Give a FILE, or --text"),
        ("predict MODEL in.csv --aspect soup", "use --aspects"),
        ("predict MODEL none.csv", "none.csv does not exist"),
        ("predict MODEL plain.txt", "predict --aspects"),
        ("predict MODEL in.csv --aspects ,", "No aspect is named"),
        ("predict MODEL in.csv --out in.csv --overwrite", "is the input"),
        ("predict MODEL in.csv --out old.csv", "Add --overwrite"),
        ("predict MODEL in.csv --out r.pdf", "ends in .csv"),
        ("predict MODEL in.csv --csv --json", "Give one of"),
        ("predict MODEL in.csv --summary s.csv", "needs --aspects"),
        ("predict MODEL in.csv --device gpu", "no device 'gpu'"),
        ("predict MODEL long.csv --json", "line 2002 nests more than"),
        ("predict MODEL long.csv --out old.csv --overwrite", "line 2002"),
        ("evaluate MODEL in.csv", "no label column"),
        ("export MODEL --out old.csv", "Add --overwrite"),
    ],
)
def test_a_fault_prints_no_result_and_harms_no_file(
    arguments, message, reference, file, monkeypatch
):
    monkeypatch.chdir(file.parent)
    file.with_name("plain.txt").write_text("Good soup.\n")
    file.with_name("old.csv").write_text("mine")
    file.with_name("long.csv").write_text("text,aspect\n" + "a,a\n" * 2000 + "a," + "[" * 40 + "\n")
    before = {path: path.read_bytes() for path in file.parent.iterdir()}
    done = command(*(reference if word == "MODEL" else word for word in arguments.split()))
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert {path: path.read_bytes() for path in file.parent.iterdir()} == before


@pytest.mark.parametrize("flags", [[], ["--aspects", "soup"]], ids=["pairs", "aspects"])
def test_a_files_other_columns_and_its_row_numbers_follow_the_results(flags, reference, tmp_path):
    lines = ["text,aspect,date,=shop,note,note (2)", "", ",,,,,", "Hot soup,soup,1/2/24,=A1,-1,x"]
    (file := tmp_path / "in.csv").write_text("\n".join(lines))
    kept = {"aspect": "soup"} if flags else {}
    kept |= {"date": "1/2/24", "=shop": "=A1", "note": "-1", "note (2)": "x"}
    command("predict", reference, file, *flags, "--out", out := tmp_path / "out.jsonl")
    result = json.loads(out.read_text().splitlines()[-1])
    assert (result["line"], result["row"], result["columns"]) == (4, 1, kept)

    header, *rows = csv.reader(
        io.StringIO(command("predict", reference, file, *flags, "--csv").stdout)
    )
    released = "line id text aspect start polarity negative neutral positive note".split()
    assert header[:11] == [*released, "row"]
    assert header[-4:] == ["date", "'=shop", "note (2)", "note (2) (2)"]
    assert (rows[-1][10], rows[-1][-4:]) == ("1", ["1/2/24", "'=A1", "-1", "x"])
