"""The files of tests/cases, and the public files, give the readings that are known for them."""

from itertools import chain

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.check import balance
from absa_fl.data.datasets import dataset_at, read_files
from absa_fl.data.options import ReadOptions
from absa_fl.data.rows import NO_OPINION, NOT_IN_TEXT
from absa_fl.data.source import LABELLED, PAIRS, REVIEWS, Source
from tests.support.files import CASES, mentions, read, suggested
from tests.support.runs import command, json_of

THREE = [("kettle", 4, "positive"), ("lid", 28, "negative"), ("cord", 4, "neutral")]
LIDS = [("lid", 4, "positive"), ("lid", 42, "negative")]
LIFT = [("lift", 4, "negative"), ("view", 26, "positive")]
READINGS = {
    "stray-quotes.csv": [
        ("kettle", 5, "positive"),
        ("lid", 4, "negative"),
        THREE[2],
        ("spout", 7, "negative"),
        ("handle", 4, "positive"),
    ],
    "range-offset.csv": [*LIDS, THREE[2]],
    "target-from.xml": LIDS,
    "two-marks-one-label.inference": [("lid", 4, "negative"), THREE[0]],
    "keyed-by-id.json": THREE,
    "list-in-cell.csv": THREE,
    "wide.csv": [("speed", None, "positive"), *THREE[1:]],
    "span-triples.jsonl": THREE,
    "token-terms.json": [("power cord", 4, "negative")],
    "aste.txt": THREE,
    "acos.tsv": THREE,
    "tagged.txt": THREE,
    "bio.atepc": [THREE[0], ("power cord", 4, "negative")],
    "review-level.xml": [("KETTLE#GENERAL", None, "positive")],
    "category.csv": [("speed", None, "positive"), ("build", None, "negative")],
    "doccano-crlf.jsonl": [("spa", 47, "negative")],
    "semeval22.json": LIFT,
    "label-studio-min.json": LIFT,
}


def texts(file, **options):
    return list(Source(file, ReadOptions(**options), LABELLED).texts())


@pytest.mark.parametrize("name", READINGS)
def test_a_case_gives_its_examples_and_one_row_to_predict_for_each(name):
    found = read(CASES / name)
    assert (mentions(found), found.skipped) == (READINGS[name], {})
    rows = Source(CASES / name, ReadOptions(), PAIRS)
    assert [row.aspect for row in rows] == [aspect for aspect, _, _ in READINGS[name]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("range-offset.csv", "The lid looks smart, yet after a week the lid cracked."),
        ("aste.txt", "The kettle is quick but the lid rattles."),
        (
            "review-level.xml",
            "The kettle is quick but the lid rattles. The cord is one metre long.",
        ),
    ],
)
def test_a_case_has_its_text_as_people_write_it(name, text):
    assert read(CASES / name).examples[0].text == text


@pytest.mark.parametrize("name", ["aste.txt", "acos.tsv", "tagged.txt", "bio.atepc", "wide.csv"])
def test_a_case_gives_its_reviews_without_their_marks(name):
    reviews = [row.text for row in Source(CASES / name, ReadOptions(), REVIEWS)]
    assert reviews == list(dict.fromkeys(one.text for one in read(CASES / name).examples))


@pytest.mark.parametrize("name", ["aste.txt", "acos.tsv"])
def test_opinions_are_kept_with_their_offsets(name):
    found = [one.opinions for text in texts(CASES / name) for one in text.mentions]
    assert found == [(("quick", 14),), (("rattles", 32),), (("average", 12),)]


def test_what_gave_no_example_or_was_doubtful_is_noted():
    assert read(CASES / "list-in-cell.csv").notes == {NO_OPINION: [4]}
    assert read(CASES / "stray-quotes.csv").notes == {"stray quote read as text": [2]}


def test_a_named_column_of_ranges_places_each_aspect():
    assert mentions(read(CASES / "range-offset.csv", columns="start=term_location"))[:2] == LIDS


def test_a_table_without_a_header_is_read_with_the_flag_that_its_refusal_prints():
    done = command("data", "check", CASES / "headerless.csv")
    options = suggested(done.stderr)
    assert (done.returncode, options) == (1, {"columns": "text=5,aspect=3,label=1,start=4"})
    assert mentions(read(CASES / "headerless.csv", **options)) == THREE


def test_a_wide_table_of_numbers_needs_their_meaning():
    with pytest.raises(AbsaError, match=r"a column for each aspect.*--labels 0=skip"):
        read(CASES / "wide-numbers.csv")
    found = read(CASES / "wide-numbers.csv", labels="0=skip,1=positive,2=negative,3=neutral")
    assert mentions(found) == [
        ("KETTLE#SPEED", None, "positive"),
        ("KETTLE#LID", None, "negative"),
        ("KETTLE#CORD", None, "neutral"),
    ]


def test_an_unused_key_that_tells_contradicting_rows_apart_is_named():
    note = "contradicting rows differ in the unused column 'target_entity'"
    report = json_of("data", "check", CASES / "entity-and-aspect.json")
    assert report["files"][0]["notes"] == {NOT_IN_TEXT: [2, 2], note: [2]}
    assert note in command("data", "check", CASES / "entity-and-aspect.json").stdout


def test_pyabsas_folder_is_read_without_its_copies():
    files = read_files(dataset_at(CASES / "pyabsa-folder", ReadOptions()))
    assert {split: len(one.examples) for split, one in files.items()} == {"train": 24, "test": 3}


def test_two_files_for_one_split_are_named(tmp_path):
    for name in ("train.csv", "a_test.csv", "b_test.csv"):
        (tmp_path / name).touch()
    with pytest.raises(AbsaError, match=r"2 files called test: a_test\.csv, b_test\.csv"):
        dataset_at(tmp_path, ReadOptions())


def spans(annotated):
    """Return each mention that has a span, with its line, and check that it stands there."""
    found = []
    for text in annotated:
        for one in text.mentions:
            assert not one.fault
            for words, start in [(one.aspect, one.start)] * bool(one.start) + [*one.opinions]:
                assert text.text[int(start) :].startswith(words)
            found += [(text.line, one)] * bool(one.start)
    return found


def count_aspects(annotated):
    return len({(line, one.start, one.aspect) for line, one in spans(annotated)})


def test_the_public_acos_file(real_data):
    first, _, third, *_ = annotated = texts(real_data / "formats/laptop_quad_dev.tsv")
    assert (len(annotated), count_aspects(annotated)) == (326, 308)
    assert first.text.startswith('this unit is "pretty" and stylish, so')
    assert [opinion.text for opinion in first.mentions[0].opinions] == ["pretty", "stylish"]
    assert (third.mentions[0].aspect, third.mentions[0].categories) == ("", ("LAPTOP#GENERAL",))


def test_the_public_bio_file_has_the_examples_of_its_xml(real_data):
    def letters(found):
        return [("".join(filter(str.isalnum, one.aspect)), one.label) for one in found.examples]

    found = read(real_data / "formats/Laptops_Test_Gold.xml.seg.atepc")
    assert (len(found.examples), found.skipped, found.notes) == (638, {}, {})
    pairs = zip(
        letters(found), letters(read(real_data / "formats/Laptops_Test_Gold.xml")), strict=True
    )
    # The file itself has four tags a token early, an 800 spelt 80Negative, and one other sentence.
    assert sum(ours != theirs for ours, theirs in pairs) == 6
    assert not [one for one in found.examples if "LRB" in one.text or " ' s" in one.text]


def test_the_public_span_file(real_data):
    found = read(real_data / "formats/visd4sa_dev.jsonl")
    assert (list(balance(found.examples).values()), found.skipped) == ([1062, 224, 2296], {})
    assert NOT_IN_TEXT not in found.notes


@pytest.mark.parametrize(
    ("name", "sentences", "aspects"),
    [
        ("semeval14/Laptop_Train_v2.xml", 3045, 2358),
        ("semeval14/Laptops_Test_Gold.xml", 800, 654),
        ("semeval14/Restaurants_Test_Gold.xml", 800, 1134),
        ("mams/val.xml", 500, 1332),
    ],
)
def test_semeval_keeps_conflicts_and_sentences_without_an_aspect(
    name, sentences, aspects, real_data
):
    annotated = texts(real_data / "spans" / name)
    assert (len(annotated), len(spans(annotated))) == (sentences, aspects)
    assert any(text.categories for text in annotated) == ("Restaurants" in name)


@pytest.mark.parametrize(("name", "triplets"), [("14lap", 541), ("14res", 994)])
def test_astes_triplets(name, triplets, real_data):
    found = spans(texts(real_data / "spans/aste_v2" / name / "test_triplets.txt"))
    assert sum(len(one.opinions) for _, one in found) == triplets


@pytest.mark.parametrize(("domain", "aspects"), [("beauty", 280), ("fashion", 483)])
def test_dmastes_aspects(domain, aspects, real_data):
    assert count_aspects(texts(real_data / "spans/dmaste" / domain / "test.txt")) == aspects


@pytest.mark.parametrize(
    "name",
    [
        "aste_v2/14lap/dev_triplets.txt",
        "dmaste/beauty/dev.txt",
        "dmaste/pet/dev.txt",
        "m_absa/hotel/de/dev.txt",
        "m_absa/hotel/zh/dev.txt",
    ],
)
def test_every_line_of_a_public_tuple_file_is_read(name, real_data):
    found = read(file := real_data / "spans" / name)
    accounted = {*found.lines, *chain(*found.skipped.values(), *found.notes.values())}
    assert len(accounted) == len(file.read_bytes().splitlines())
    assert found.skipped.keys() <= {"no aspect", "conflict"}
    absent = len(found.notes.get(NOT_IN_TEXT, []))
    assert absent <= len(found.examples) // 50 * ("m_absa" in name)
    assert "offset or ordinal does not fit" not in found.notes


@pytest.mark.parametrize(
    ("name", "expected"),
    [("dimabsa.jsonl", LIFT), ("fiqa.json", [("Acme", 0, "negative"), ("Borex", 23, "positive")])],
)
def test_scores_are_read_by_the_ranges_that_the_refusal_prints(name, expected):
    refusal = command("data", "check", CASES / name).stderr.replace("--labels=", "--labels ")
    assert mentions(read(CASES / name, **suggested(refusal))) == expected


def test_a_score_between_two_ranges_is_neutral_and_one_outside_all_is_refused(tmp_path):
    content = "text,aspect,label\n" + "".join(f"Hot soup,soup,{n}\n" for n in (1, 4.5, 5.5, 5.6))
    found = read(tmp_path / "f.csv", content, labels="1..4.5=neg,4.5..5.5=neu,5.5..9=pos")
    assert [one.label for one in found.examples] == [0, 1, 1, 2]
    with pytest.raises(AbsaError, match="leaves out"):
        read(tmp_path / "f.csv", labels="2..9=pos")


def test_semeval_2022_gives_its_opinions():
    (text,) = texts(CASES / "semeval22.json")
    assert [one.opinions for one in text.mentions] == [(("slow", 13),), (("grand", 35),)]
