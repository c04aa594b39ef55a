"""Data frames into and out of the Python interface."""

import stat

import pandas as pd
import pytest
from filelock import FileLock
from pandas.testing import assert_frame_equal, assert_index_equal

import absa_fl
from absa_fl.data.splits import FRAMES
from tests.support.runs import ROOT, assert_same_run, command

FILES = [ROOT / "examples/laptops.csv", ROOT / "examples/hotels.csv"]
INDEXES = {
    "unsorted": pd.Index([30, 10, 20], name="row"),
    "repeated": pd.Index(["a", "b", "a"]),
    "levels": pd.MultiIndex.from_tuples([("b", 2), ("a", 1), ("b", 2)], names=["shop", "n"]),
}


def reviews(index=None):
    return pd.DataFrame(
        {
            "text": ["The soup was hot, and the soup was cold.", None, "The staff was rude."],
            "aspect": ["soup", "tea", "staff"],
            "id": pd.array([7, None, 9], "Int16"),
            "day": pd.to_datetime(["2024-05-17", None, "2024-06-01"], utc=True),
            "polarity": pd.Categorical(["positive", None, "negative"], ordered=True),
            "polarity (2)": [True, False, True],
            3: [0.5, 1.5, 2.5],
        }
    ).set_axis(range(3) if index is None else index)


@pytest.mark.parametrize("index", INDEXES)
def test_results_keep_the_index_and_the_columns_of_their_rows(index, model):
    given = reviews(INDEXES[index])
    found, listed = model.predict(given, as_frame=True), model.predict(given)
    assert_frame_equal(given, reviews(INDEXES[index]))
    kept = given.drop(columns=["text", "aspect"]).rename(columns={"polarity": "polarity (3)"})
    assert_frame_equal(found.iloc[:, :5], kept)
    assert found["row"].tolist() == [0, 1, 2]
    assert found["polarity"].fillna("").tolist() == [one["polarity"] or "" for one in listed]
    assert found["neutral"].iloc[2] == listed[2]["probabilities"]["neutral"]
    assert found["note"].iloc[1] == "no text"

    summed = model.summarize(given, ["soup", "staff", "ice"], as_frame=True)
    assert_frame_equal(summed["mentions"][["id", "day"]], given.iloc[[0, 0, 2]][["id", "day"]])
    assert summed["mentions"]["aspect (2)"].tolist() == ["soup", "soup", "staff"]
    assert summed["summary"]["mentions"].to_dict() == {"soup": 2, "staff": 1, "ice": 0}
    assert (summed["reviews"], summed["skipped"]) == (2, {"no text": 1})


def test_found_aspects_have_a_row_each(finding_reference):
    finder, given = absa_fl.load(finding_reference), reviews(INDEXES["levels"])
    listed = finder.extract(given, threshold=0.01)
    found = finder.extract(given, threshold=0.01, as_frame=True)
    places = [one["row"] for one in listed for _ in one["aspects"] or [None]]
    assert len(places) > 3
    assert_frame_equal(found[["id", "day"]], given.iloc[places][["id", "day"]])
    assert found["end"].dropna().tolist() == [a["end"] for one in listed for a in one["aspects"]]


def test_a_frame_without_rows_gives_the_same_columns_and_types(model):
    found = model.predict(reviews().iloc[:0], explain=True, as_frame=True)
    assert_frame_equal(found, model.predict(reviews(), explain=True, as_frame=True).iloc[:0])


def test_texts_and_aspects_as_series_or_beside_a_frame(model):
    given = reviews(INDEXES["repeated"]).convert_dtypes().iloc[[0, 0, 1, 2]]
    expected = model.predict(given, as_frame=True)
    for texts in (given["text"], given):
        found = model.predict(texts, given["aspect"], as_frame=True)
        assert_index_equal(found.index, given.index)
        assert_frame_equal(found.iloc[:, -9:], expected.iloc[:, -9:], check_column_type=False)
    assert model.predict(given, "soup")[0]["columns"]["3"] == 0.5


def test_a_frame_gives_what_its_file_gives(model, finding_reference):
    def without_line(results):
        return [{key: one[key] for key in one.keys() - {"line", "columns"}} for one in results]

    frame = pd.read_csv(FILES[0])
    assert without_line(model.stream(frame)) == without_line(model.predict(FILES[0]))
    for one, split in [(model, "all"), (model, "test"), (absa_fl.load(finding_reference), "dev")]:
        assert one.evaluate(frame, split=split) == one.evaluate(FILES[0], split=split)
    frame.loc[0, "polarity"] = "so-so"
    assert "The data frame loses 1 example" in model.evaluate(frame, split="all")["warnings"][0]


def test_a_files_results_join_the_frame_that_pandas_reads_from_it(model, tmp_path):
    (file := tmp_path / "f.csv").write_text('shop,text\n\na,"No.\nNone."\nb,Soup or soup\nc,Soup\n')
    found = model.summarize(file, "soup", as_frame=True)["mentions"]
    joined = found.join(pd.read_csv(file).add_suffix(" read"))
    assert joined["shop"].tolist() == joined["shop read"].tolist() == ["b", "b", "c"]


def test_frames_train_as_their_files_do_and_leave_no_copy(exact, tmp_path):
    brief, out = exact | {"max_steps": 2}, tmp_path / "run"
    sites = {file.stem: pd.read_csv(file).rename(index=lambda n: -n) for file in FILES}
    absa_fl.train(**brief, data=FILES, out=tmp_path / "files")

    def stop(event):
        if isinstance(event, absa_fl.events.StepFinished):
            assert stat.S_IMODE((out / FRAMES).stat().st_mode) == 0o700
            raise LookupError("enough")

    with pytest.raises(LookupError, match=r"after step 1\. To continue, call train"):
        absa_fl.train(**brief, data=sites, out=out, on_event=stop)
    text = sites["laptops"].iloc[0]["text"].encode()
    assert not [file for file in out.rglob("*") if file.is_file() and text in file.read_bytes()]
    assert "pass the same frames again" in command("simulate", "--resume", "--out", out).stderr

    out = out.rename(tmp_path / "moved")
    with pytest.raises(absa_fl.AbsaError, match="has changed"):
        absa_fl.train(data=sites | {"laptops": sites["laptops"].iloc[9:]}, resume=True, out=out)
    absa_fl.train(data=sites, resume=True, out=out)
    assert_same_run(out, tmp_path / "files")
    assert not (out / FRAMES).exists()


@pytest.mark.parametrize(
    ("arrange", "sizes"),
    [
        (lambda frame: {"train": frame[:40], "test": frame[:3]}, {"data": 3}),
        (lambda frame: [FILES[1], frame], {"hotels": None, "site-2": None}),
    ],
)
def test_the_other_forms_of_data(arrange, sizes, exact, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = absa_fl.train(**exact, max_steps=1, data=arrange(pd.read_csv(FILES[0])))["datasets"]
    assert found.keys() == sizes.keys()
    assert all(found[name]["examples"]["test"] == n for name, n in sizes.items() if n)
    assert (tmp_path / "runs/quick/metrics.json").exists()


@pytest.mark.parametrize(
    ("arrange", "message"),
    [
        (lambda frame: {"../up": frame}, "cannot be a site's name"),
        (lambda frame: {"": frame}, "cannot be a site's name"),
        (lambda frame: {"north": frame, "North": frame}, "Two sites are called"),
        (lambda frame: {"north": FILES[0]}, "neither a data frame nor its splits"),
        (lambda frame: {"north": {"test": frame}}, "neither a data frame nor its splits"),
        (lambda frame: frame.to_dict("records"), "Item 1 of data is of the type dict"),
        (lambda frame: {}, "names no site"),
        (lambda frame: frame[:0], "The data frame 'data' has no rows"),
        (lambda frame: {7: frame[["text", "aspect"]]}, "The data frame '7' has no label column"),
        (lambda frame: [frame.assign(polarity="?")], "in The data frame 'site-1' are"),
    ],
)
def test_bad_frames_are_named_and_leave_nothing(arrange, message, exact, tmp_path):
    with pytest.raises(absa_fl.AbsaError, match=message):
        absa_fl.train(**exact, data=arrange(pd.read_csv(FILES[0])), out=tmp_path / "runs/new")
    assert not list(tmp_path.iterdir())


def test_the_frames_of_a_run_that_is_under_way_are_left_alone(exact, tmp_path):
    (theirs := tmp_path / FRAMES / "north").mkdir(parents=True)
    with FileLock(tmp_path / FRAMES / ".lock"), pytest.raises(absa_fl.AbsaError, match="Another"):
        absa_fl.train(**exact, data=pd.read_csv(FILES[0]), out=tmp_path)
    assert theirs.exists()
