"""What `absa-fl data check` reports."""

import os
import shutil
import subprocess
import sys

import pytest

from absa_fl.data.check import check_datasets
from absa_fl.data.datasets import dataset_at
from absa_fl.data.options import ReadOptions
from tests.support.files import as_csv, as_workbook, read, suggested
from tests.support.runs import ROOT, command, json_of

HEADER = ["text", "aspect", "label", "from"]


def test_a_folder_shows_duplicates_contradictions_overlap_and_missing_classes(tmp_path):
    train = [
        ["Good food, bad food", "food", 1, 5],
        ["Good food, bad food", "food", -1, 15],
        ["The soup is hot.", "soup", 1],
        ["the soup is hot", "Soup", 1],
        ["The soup is hot.", "soup", -1],
        ["A plain wall", "wall", 0],
        ["No label", "label"],
    ]
    (tmp_path / "Site_Train.csv").write_text(as_csv([HEADER, *train]))
    (tmp_path / "val.xlsx").write_bytes(as_workbook(a=[HEADER, ["A red door", "door", 0]]))
    (tmp_path / "~$val.xlsx").write_text("a lock")
    (tmp_path / "test.csv").write_text(
        as_csv([HEADER, ["New", "it", 1], ["A PLAIN WALL!", "wall", 0]])
    )

    report = json_of("data", "check", tmp_path)
    assert (report["examples"], report["skipped"]) == (9, {"no label": 1})
    assert report["labels"] == {"negative": 2, "neutral": 3, "positive": 4}
    assert (report["duplicates"], report["contradictions"], report["overlap"]) == (1, 1, 1)
    assert report["files"][0]["duplicates"] == [[4, 5]]
    assert report["files"][0]["contradictions"] == [[4, 5, 6]]
    assert report["overlaps"][0]["lines"] == [3]
    assert f"{tmp_path.name} has no negative example in test." in report["warnings"]

    said = command("data", "check", tmp_path).stdout
    for words in ("no label: line 8", "lines 4, 5, 6", "Site_Train.csv: line 3", "Warning"):
        assert words in said


def test_a_refusal_shows_its_owner_what_the_file_has(tmp_path):
    (tmp_path / "f.csv").write_text("text,aspect,label\na,a,0\nb,b,2\n")
    done = command("data", "check", tmp_path / "f.csv", "--json")
    assert (done.returncode, done.stdout) == (1, "")
    assert "It has the labels '0', '2'." in done.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["data", "check", ROOT / "examples/films.csv"]])
@pytest.mark.slow
def test_help_and_checking_need_no_torch(arguments):
    code = "import sys, atexit, absa_fl.cli as m; "
    code += "atexit.register(lambda: print('torch' in sys.modules)); m.main(sys.argv[1:])"
    check = [sys.executable, "-c", code, *arguments]
    assert subprocess.check_output(check, text=True).endswith("False\n")


def test_a_name_that_is_not_utf8_keeps_its_bytes_in_the_json(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    file = shutil.copy(ROOT / "examples/films.csv", tmp_path / f"{name}.csv")
    assert [*json_of("data", "check", file)["splits"]] == [name]


def warnings_on(file, **options):
    return check_datasets([dataset_at(file, ReadOptions(**options))]).warnings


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
    report = check_datasets([dataset_at(tmp_path / "f.csv", ReadOptions())])
    assert report.files[0].notes == {
        "contradicting rows differ in the unused column 'judge'": [2, 3, 4]
    }
