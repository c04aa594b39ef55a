"""Parquet, many files, gzip and standard input all give the results of one plain file."""

import datetime
import decimal
import gzip
import io
import json
import sys
import tracemalloc

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import absa_fl
from absa_fl.core.errors import AbsaError
from absa_fl.data.options import ReadOptions
from absa_fl.data.source import REVIEWS, Source
from tests.support.opinions import some_reviews, write_reviews
from tests.support.runs import absa_fl as in_a_process
from tests.support.runs import command, json_of

TEXTS = some_reviews(30)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def plain(tmp_path):
    return write_reviews(tmp_path / "plain.csv", TEXTS)


@pytest.fixture
def piped(monkeypatch):
    return lambda content: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


def answers(results):
    return [(result["text"], result["opinions"]) for result in results]


def succeeds(*arguments):
    done = command(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_parquet_has_the_rows_of_csv_and_keeps_the_inputs_types(opinion_run, plain):
    count = len(TEXTS)
    others = {
        "stars": pa.array([None, *range(1, count)], pa.int8()),
        "at": pa.array(range(10**18, 10**18 + count), pa.timestamp("ns", "Europe/Paris")),
        "day": [datetime.date(2024, 5, 1)] * count,
        "price": [decimal.Decimal("9.90")] * count,
        "share": [0.1] * count,
        "verified": [True] * count,
    }
    table = pa.table(
        {"Review": [text.encode() for text in TEXTS], **others, "tags": [["a", "é"]] * count}
    )
    pq.write_table(table, "in.parquet", row_group_size=7)
    succeeds("extract", opinion_run, "in.parquet", "--out", "out.parquet")
    succeeds("extract", opinion_run, plain, "--out", "out.csv")

    found = pq.read_table("out.parquet")
    assert found.select([*others]) == table.select([*others]).take(found["row"])
    assert set(found["tags"].to_pylist()) == {'["a", "é"]'}
    own = ["text", "aspect", "start", "polarity", "opinions", "category", "row", "confidence"]
    pd.testing.assert_frame_equal(
        found.to_pandas()[own], pd.read_csv("out.csv")[own], check_dtype=False, atol=1e-4
    )


def test_other_commands_read_parquet(opinion_run):
    labelled = opinion_run.parent / "site.csv"
    pd.read_csv(labelled).to_parquet("site.parquet")
    assert json_of("evaluate", opinion_run, "site.parquet") == json_of(
        "evaluate", opinion_run, labelled
    )
    dates = pd.date_range("2024-01-01", periods=len(TEXTS), freq="5D", tz="Europe/Paris")
    pd.DataFrame({"text": TEXTS, "at": dates}).to_parquet("dated.parquet")
    assert "2024" in json.dumps(
        json_of("insights", opinion_run, "dated.parquet", "--date=at")["periods"]
    )


def test_a_folder_a_pattern_and_several_files(opinion_run, plain, tmp_path):
    (tmp_path / "in/day=2").mkdir(parents=True)
    write_reviews(tmp_path / "in/a.csv", [*TEXTS[:10], ""])
    pq.write_table(pa.table({"body": TEXTS[10:20]}), "in/day=2/b.parquet")
    pq.write_table(pa.table({"body": pa.array([], pa.string())}), "in/day=2/c.parquet")
    lines = "\n".join(json.dumps({"text": text, "shop": 7}) for text in TEXTS[20:])
    (tmp_path / "in/z.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    for name in ("_SUCCESS", ".a.csv", "notes.md"):
        (tmp_path / "in" / name).write_text("text\nit rained")

    expected = answers(json_of("extract", opinion_run, plain))
    found = [one for one in json_of("extract", opinion_run, "in") if one["text"]]
    assert answers(found) == expected
    assert [(one["file"], one["row"]) for one in found[9:11]] == [
        ("in/a.csv", 9),
        ("in/day=2/b.parquet", 0),
    ]
    assert answers(json_of("extract", opinion_run, "in/**/*.parquet")) == expected[10:20]
    assert (
        answers(json_of("extract", opinion_run, "in/z.jsonl.gz", plain, plain))
        == expected[20:] + expected
    )
    in_python = absa_fl.load(opinion_run).extract(tmp_path / "in")
    assert answers(one for one in in_python if one["text"]) == expected

    assert "\nin/z.jsonl.gz\n" in succeeds("extract", opinion_run, "in")
    for _ in range(2):  # The second run must not take the first one's results for reviews.
        said = " ".join(
            succeeds("extract", opinion_run, "in", "--out=in/all.csv", "--overwrite").split()
        )
        assert "Reviews read: 30." in said
        assert "no text: in/a.csv, line 12" in said
        assert "no known kind: in/notes.md." in said
    assert {"file", "stars", "shop"} <= set(pd.read_csv("in/all.csv"))


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda raw: raw.decode().encode("utf-16")])
def test_standard_input(pack, opinion_run, plain, piped):
    piped(pack(plain.read_bytes()))
    assert json_of("extract", opinion_run, "-") == json_of("extract", opinion_run, plain)


def test_standard_input_may_have_a_title_or_be_plain_text(opinion_run, plain, piped):
    expected = answers(json_of("extract", opinion_run, plain))
    for content in (b"Reviews of May,\n,\n" + plain.read_bytes(), "\n".join(TEXTS).encode()):
        piped(content)
        assert answers(json_of("extract", opinion_run, "-")) == expected


def test_a_file_as_standard_input_stays_private_and_whole(opinion_run, plain, tmp_path):
    plain.chmod(0o600)
    for out, status in {"out.csv": 0, plain: 1}.items():
        with plain.open("rb") as stdin:
            done = in_a_process(
                "extract", opinion_run, "-", "--out", out, "--overwrite", stdin=stdin
            )
        assert done.returncode == status
    assert (tmp_path / "out.csv").stat().st_mode & 0o077 == 0


def test_a_pipe_is_read_as_it_comes_and_not_kept(monkeypatch):
    class Endless(io.RawIOBase):
        def readable(self):
            return True

        def readinto(self, buffer):
            line = b'{"text": "%s"}\n' % (b"it rained " * 400)
            buffer[: len(line)] = line
            return len(line)

    monkeypatch.setattr("absa_fl.data.content._KEPT_BYTES", 2**20)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Endless())))
    rows = iter(Source(absa_fl.data.content.STDIN, ReadOptions(), REVIEWS, streamed=True))
    for _ in range(2000):
        next(rows)
    tracemalloc.start()
    try:
        assert all(next(rows).text for _ in range(3000))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_line_formats_have_no_limit_of_size(opinion_run, plain, tmp_path, monkeypatch):
    monkeypatch.setattr("absa_fl.data.content.MAX_FILE_BYTES", 1000)
    assert len(json_of("extract", opinion_run, plain)) == len(TEXTS)
    assert "Divide it" in command("insights", opinion_run, plain).stderr
    (tmp_path / "all.json.gz").write_bytes(gzip.compress(json.dumps(TEXTS).encode()))
    assert "JSON Lines or Parquet" in command("extract", opinion_run, "all.json.gz").stderr
    monkeypatch.setattr("absa_fl.data.source.MAX_FILE_BYTES", 50)
    assert "has a line of over" in command("extract", opinion_run, plain).stderr


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-16-le"])
def test_an_encoding_that_shows_only_late(encoding, tmp_path):
    lines = ["text", *["The soup was hot and the bread was warm."] * 40_000, "Café “noir”"]
    (file := tmp_path / "late.csv").write_text(
        "\ufeff" * encoding.endswith("le") + "\n".join(lines), encoding=encoding
    )
    *_, last = Source(file, ReadOptions(), REVIEWS, streamed=True)
    assert last.text == lines[-1]


@pytest.mark.parametrize("name", ["out.csv", "out.json", "out.jsonl"])
def test_a_packed_output(name, opinion_run, plain, tmp_path):
    for out in (name, f"{name}.gz"):
        succeeds("extract", opinion_run, plain, "--out", out)
    assert gzip.decompress((tmp_path / f"{name}.gz").read_bytes()) == (tmp_path / name).read_bytes()


def test_predict_takes_the_same_inputs_and_outputs(opinion_run, plain, piped):
    piped(plain.read_bytes())
    succeeds("predict", opinion_run, "-", "--aspects=soup", "--out=out.parquet")
    assert pq.read_table("out.parquet")["polarity"].to_pylist() == ["positive"] * " ".join(
        TEXTS
    ).count("soup")


def test_refusals_name_their_cause_and_leave_nothing(opinion_run, plain, piped, tmp_path):
    def refusal(*arguments):
        done = command("extract", opinion_run, *arguments)
        assert done.returncode == 1
        return done.stderr

    pq.write_table(pa.table({"text": TEXTS}), "whole.parquet")
    (tmp_path / "cut.parquet").write_bytes(
        (whole := (tmp_path / "whole.parquet").read_bytes())[:-20]
    )
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(plain.read_bytes())[:-20])
    (tmp_path / "empty").mkdir()
    before = set(tmp_path.iterdir())
    assert "cut.parquet is damaged Parquet" in refusal("cut.parquet")
    assert "damaged gzip" in refusal(plain, "cut.csv.gz", "--out=o.csv")
    assert "empty has no data file" in refusal("empty")
    assert "matches *.xlsx" in refusal("*.xlsx")
    assert "either - for standard input" in refusal("-", plain)
    assert ".parquet" in refusal(plain, "--out=o.parquet.gz")
    assert "needs a file for --out" in refusal(plain, "--engine=ray")
    assert "runs on CPUs" in refusal(plain, "--engine=ray", "--out=o.parquet", "--device=cuda")
    piped(whole)
    assert "Parquet cannot be read from a pipe" in refusal("-")
    piped(b"")
    assert "standard input is empty" in refusal("-")
    piped(b'{"text": "it rained"}\n' * 1000 + b'{"text": "it rained", "shop": 1}\n')
    assert "Line 1001 of the input has the new column 'shop'" in refusal("-", "--csv")
    assert set(tmp_path.iterdir()) == before
    with pytest.raises(AbsaError, match="does not exist"):
        absa_fl.load(opinion_run).extract("gone.parquet")
