"""Whole opinions: quads in any order, and categories without spans or without polarities."""

import json

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.categories import read_categories
from absa_fl.data.conventions import with_conventions
from absa_fl.data.labelled import read_labelled
from absa_fl.data.options import read_options
from tests.support.runs import command, json_of


@pytest.fixture
def read(tmp_path):
    def read(content, listed=None, **options):
        (file := tmp_path / "site.txt").write_text(content, encoding="utf-8")
        private_list = None if listed is None else read_categories(listed)
        return read_labelled([file], read_options(**options), True, private_list)[0]

    return read


def quads(file):
    """Return each text's opinions as (aspect, category, polarity, words)."""

    def quad(text, opinion):
        aspect, words = (span and text[slice(*span)] for span in (opinion.aspect, opinion.words))
        return aspect, opinion.category, opinion.polarity, words

    return {one.text: [quad(one.text, item) for item in one.opinions] for one in file.documents}


def tuple_lines(rows, order):
    places = ["acpo".index(letter) for letter in order]
    return "".join(f"{text}####{[[quad[i] for i in places]]}\n" for text, *quad in rows)


# The first two texts hold their own category's name, so that no single tuple shows the order.
QUADS = [
    ("The waiter gave slow service", "waiter", "service", "negative", "slow"),
    ("Good food and wine", "wine", "food", "positive", "Good"),
    ("Hot soup", "soup", "food", "positive", "Hot"),
    ("Rude staff", "staff", "service", "negative", "Rude"),
    ("Too dear", "NULL", "price", "negative", "dear"),
]
EXPECTED = {
    "The waiter gave slow service": [("waiter", "service", 0, "slow")],
    "Good food and wine": [("wine", "food", 2, "Good")],
    "Hot soup": [("soup", "food", 2, "Hot")],
    "Rude staff": [("staff", "service", 0, "Rude")],
    "Too dear": [(None, "price", 0, "dear")],
}


@pytest.mark.parametrize("listed", [None, "food,service,price"])
@pytest.mark.parametrize("order", ["acpo", "acop", "aocp", "caop", "acp", "cpa", "cap", "aop"])
def test_a_tuples_parts_may_come_in_any_order(order, listed, read):
    expected = {
        text: [(a, c if "c" in order else None, p, o if "o" in order else None)]
        for text, [(a, c, p, o)] in EXPECTED.items()
    }
    assert quads(read(tuple_lines(QUADS, order), listed)) == expected


def test_tuples_in_json_are_read_by_the_same_order(read):
    lines = (json.dumps({"text": text, "labels": [[c, p, a]]}) for text, a, c, p, _ in QUADS)
    assert quads(read("\n".join(lines)))["Good food and wine"] == [("wine", "food", 2, None)]


def test_with_an_epsilon_other_texts_do_not_change_how_a_tuple_is_read(read):
    text = QUADS[1][0]

    def first(rows, listed):
        return quads(read(tuple_lines(rows, "acp"), listed))[text]

    assert first(QUADS[1:2], None) != first(QUADS, None)
    assert first(QUADS[1:2], "") == first(QUADS, "")


@pytest.mark.parametrize(
    ("first", "second"),
    [("'5,9', '1,4'", "'-1,-1', '4,8'"), ("'1,2', '0,1'", "'-1,-1', '1,2'")],
    ids=["characters", "words"],
)
def test_ranges_count_characters_or_words(first, second, read):
    file = read(f" Hot soup####[['Food', {first}, '2']]\nToo dear####[['Price', {second}, '0']]")
    assert quads(file) == {
        "Hot soup": [("soup", "Food", 2, "Hot")],
        "Too dear": [(None, "Price", 0, "dear")],
    }


def test_a_spreadsheets_quotes_around_a_line_are_no_part_of_its_text(read):
    file = read("\"A \"\"hot\"\" soup####[['Food', '8,12', '3,6', '2']]\"\n")
    assert quads(file) == {'A "hot" soup': [("soup", "Food", 2, "hot")]}


def test_a_column_of_categories_that_is_empty_is_named_as_the_cause(read):
    with pytest.raises(AbsaError, match="no text with a category"):
        read("text,category,polarity\nHot soup,-,positive\n")


def test_a_markdown_escape_is_no_part_of_a_category(read):
    file = read(r"Hot soup####[['soup', 'food#heat\\_level', 'positive', 'NULL']]")
    assert quads(file) == {"Hot soup": [("soup", "food#heat_level", 2, None)]}


def test_what_is_cut_short_teaches_nothing_wrong(read):
    rows = [
        ("A fine original", "NULL", "food", "positive", "fine origina"),
        ("Smelly roomsSlow lifts", "room", "rooms", "negative", "Smelly"),
        ("Never again", "NULL", "service", "negative", "NULL"),
    ]
    file = read(tuple_lines(QUADS + rows, "acpo"))
    words, term, wordless = with_conventions({"dev": file.documents}, (), False)["dev"][-3:]
    assert file.skipped == {"opinion not in its text": [6], "aspect not in its text": [7]}
    assert [one.opinions[0].category for one in (words, term)] == ["food", "rooms"]
    assert (words.has_words, term.has_words, wordless.has_words) == (False, False, True)
    assert (term.complete, term.all_opinions) == (False, False)


def test_one_aspect_in_every_long_text_is_plausible_beside_other_opinions(read):
    text = "The tea at table {} was hot, and then we paid and walked all the way back home"
    rows = [(text.format(n), "tea", "drinks", "positive", "hot") for n in range(40)]
    second_categories = [(text, "tea", "comfort", *rest) for text, _, _, *rest in rows[:5]]
    for others in (QUADS[-1:], second_categories):
        assert all(one.complete for one in read(tuple_lines(rows + others, "acpo")).documents)
    with pytest.raises(AbsaError, match="exactly one mark"):
        read(tuple_lines(rows, "acpo"))


BOTH, OTHER = "Fees are high and I can't get in", "Lovely app"
FILED = {BOTH: [("Fees", 0), ("Login", 0)], OTHER: [("Design", 2)]}
ROWS = f"{BOTH},Fees,neg\n{BOTH},Login,neg\n{OTHER},Design,pos\nIt is Monday,,\n"


def as_json(write):
    words = {0: "negative", 2: "positive"}
    return "\n".join(
        json.dumps({"text": text} | write([(name, words[label]) for name, label in pairs]))
        for text, pairs in FILED.items()
    )


def as_xml(terms="", polarity=' polarity="negative"'):
    categories = f'<aspectCategory category="Fees"{polarity}/>'
    return (
        f"<sentences><sentence><text>High charges</text>{terms}"
        f"<aspectCategories>{categories}</aspectCategories></sentence></sentences>"
    )


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (f"text,category,polarity\n{ROWS}", {}),
        (f"text,aspect,polarity\n{ROWS}", {}),
        (f"text,Topic,polarity\n{ROWS}", {"columns": "category=topic"}),
        (f"text,aspect,polarity\n{ROWS}", {"columns": "category=aspect", "listed": ""}),
        (f"text,Fees,Login,Design\n{BOTH},neg,neg,\n{OTHER},,,pos\n", {}),
        (f"text,categories,label\n{BOTH},Fees; Login,neg\n{OTHER},Design,pos\n", {}),
        (f"aspect,text,category,label\n,{BOTH},Fees|Login,neg\nNULL,{OTHER},Design,pos\n", {}),
        (as_json(lambda pairs: {"categories": pairs}), {}),
        (as_json(lambda pairs: {"labels": [["NULL", *pair] for pair in pairs]}), {}),
        (as_json(lambda pairs: {"label": ["#".join(pair) for pair in pairs]}), {}),
    ],
)
def test_categories_without_spans_teach_no_aspects(content, options, read):
    file = read(content, **options)
    assert quads(file) == {
        text: [(None, name, label, None) for name, label in pairs] for text, pairs in FILED.items()
    }
    assert not any(one.complete for one in file.documents)


@pytest.mark.parametrize(
    "content",
    [
        f"text,category\n{BOTH},Fees\n{BOTH},Login\n{OTHER},Design\nIt is Monday,n/a\n",
        f"text,category,polarity\n{BOTH},Fees,\n{BOTH},Login,\n{OTHER},Design,\n",
        f"text,categories\n{BOTH},\"['Fees', 'Login']\"\n{OTHER},Design\n",
        f"text,category,stars\n{BOTH},Fees; Login,1\n{OTHER},Design,5\n",
        as_json(lambda pairs: {"categories": [name for name, _ in pairs]}),
    ],
)
def test_categories_need_no_polarities(content, read):
    file = read(content)
    assert quads(file) == {
        text: [(None, name, None, None) for name, _ in pairs] for text, pairs in FILED.items()
    }
    assert not any(one.complete for one in file.documents)


def test_polarities_under_an_unusual_name_are_not_dropped(read):
    with pytest.raises(AbsaError, match="label=Verdict"):
        read(f"text,category,Verdict\n{ROWS}")
    with pytest.raises(AbsaError, match="no label column"):
        read("text,term\nHot soup,Autumn\n")
    assert "--columns label=NAME" in read(f"text,category,Note\n{BOTH},Fees,3\n").warning


def test_semevals_categories_stand_beside_its_terms_or_alone(read):
    terms = '<aspectTerms><aspectTerm term="charges" polarity="negative"/></aspectTerms>'
    for content, expected, complete in [
        (as_xml(terms), [("charges", None, 0, None), (None, "Fees", 0, None)], True),
        (as_xml(), [(None, "Fees", 0, None)], False),
        (as_xml(polarity=""), [(None, "Fees", None, None)], False),
    ]:
        file = read(content)
        assert (quads(file), file.documents[0].complete) == ({"High charges": expected}, complete)


def test_a_table_may_have_terms_and_a_named_column_of_categories(read):
    rows = "Hot soup,soup,pos,\"['Food', 'Heat']\"\nToo dear,,neg,Price\nSo so,,meh,Price\n"
    file = read(f"text,aspect,label,Topic\n{rows}", columns="category=Topic")
    assert quads(file) == {
        "Hot soup": [("soup", "Food", 2, None), ("soup", "Heat", 2, None)],
        "Too dear": [(None, "Price", 0, None)],
        "So so": [(None, "Price", None, None)],
    }
    assert file.skipped == {"unknown label": [4]}


def test_data_check_counts_categories_and_compares_them_with_the_folders_list(tmp_path):
    rows = "Hot soup,soup,pos,FOOD#QUALITY\nBland,,neg,food_quality\nToo dear,,neg,Price\n"
    (tmp_path / "train.csv").write_text(f"text,aspect,label,category\n{rows}")
    (listed := tmp_path / "categories.toml").write_text('categories = ["Food quality", "Noise"]')
    report = json_of("data", "check", tmp_path)
    (finding,), (of_list,) = report["find_aspects"], report["category_lists"]
    assert finding["categories"] == {"FOOD#QUALITY": 2, "Price": 1}
    assert (finding["opinions"], finding["implicit"]) == (3, 2)
    assert (of_list["unused"], of_list["unlisted"]) == (["Noise"], ["Price"])
    assert "2  FOOD#QUALITY" in command("data", "check", tmp_path).stdout
    listed.write_text("[categories]\nFood quality = 'Taste'")
    assert "categories.toml is not valid TOML" in command("data", "check", tmp_path).stdout


def test_data_check_reads_a_file_without_polarities(tmp_path):
    (file := tmp_path / "site.csv").write_text(f"text,category\n{BOTH},Fees\n{OTHER},Design\n")
    report = json_of("data", "check", file)
    assert "label" in report["files"][0]["fault"]
    (finding,) = report["find_aspects"]
    assert (finding["only_categories"], finding["without_polarity"]) == (2, 2)
    assert "have only categories" in command("data", "check", file).stdout


def test_data_check_warns_of_tuple_lines_that_are_mostly_empty(tmp_path):
    blank = "".join(f"Awful soup {number}####[]\n" for number in range(20))
    (file := tmp_path / "site.txt").write_text(tuple_lines(QUADS, "acpo") + blank)
    assert "20 of 25 texts have no opinion" in json_of("data", "check", file)["warnings"][-1]


@pytest.mark.parametrize(
    ("name", "opinions", "categories"),
    [
        ("fsqp/dev.txt", 2592, 15),
        ("phone/dev.txt", 2432, 83),
        ("semeval16/nl/train.json", 1845, 12),
        ("shoes/dev.txt", 493, 20),
    ],
)
def test_public_quads_are_read_with_their_categories(name, opinions, categories, real_data):
    (file,) = read_labelled([real_data / "quads" / name], read_options(), whole_texts=True)
    found = [opinion for one in file.documents for opinion in one.opinions]
    assert len(found) == pytest.approx(opinions, rel=0.01)
    assert len({opinion.category for opinion in found}) == categories
