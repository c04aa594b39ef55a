"""Each site teaches what it marks, and sites that mark different things train together."""

import random
from dataclasses import replace

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.categories import Category, read_categories
from absa_fl.data.conventions import with_conventions
from absa_fl.data.datasets import dataset_at, node_part
from absa_fl.data.document import NO_CATEGORY, Document, Opinion
from absa_fl.data.options import ReadOptions
from absa_fl.data.rows import Row
from absa_fl.data.sentences import document_windows
from absa_fl.federation import records
from absa_fl.inference.finder import AspectFinder
from absa_fl.model.encoder import load_encoder
from absa_fl.model.loaded import LoadedModel
from client_app.app import app
from tests.support.files import as_csv
from tests.support.sites import Sites, serve
from tests.support.spans import FILLERS, LEXICON, marked

SOUP = Document("Hot soup", (Opinion(2, (4, 8), (0, 3), "FOOD#HEAT"),), has_words=True)
TEA = Document("Hot tea", (Opinion(2, (4, 7), category="food heat"),))
DEAR = Document("Too dear", (Opinion(0, words=(4, 8), category="Price"),), has_words=True)
STAFF, BLANK = marked("Rude staff", ("staff", 0)), Document("We left")


def applied(*texts, split="dev", described="", private=False):
    return with_conventions({split: texts}, read_categories(described), private)[split]


def test_a_blank_text_has_no_complaint_only_where_implicit_ones_are_marked():
    assert [applied(BLANK, other)[0].all_opinions for other in (SOUP, DEAR)] == [False, True]
    assert [applied(BLANK, other)[0].has_words for other in (SOUP, DEAR)] == [False, True]


def test_a_text_that_may_have_further_opinions_does_not_speak_for_its_site():
    lossy = replace(DEAR, complete=False, omits_opinions=True)
    assert not any(one.all_opinions for one in applied(BLANK, lossy))


def test_a_window_may_hold_an_opinion_that_has_no_span():
    text = Document("The soup was hot. We will not go back.", (Opinion(2, (4, 8)), Opinion(0)))
    windows = document_windows(applied(text)[0])
    assert [(one.all_opinions, one.omits_opinions) for one in windows] == [(False, True)] * 2


def test_spellings_are_one_category_under_the_name_that_the_site_has_described():
    texts = applied(SOUP, TEA, DEAR, described="Food heat,Noise")
    assert [one.opinions[0].category for one in texts] == ["Food heat", "Food heat", "Price"]
    assert {one.categories for one in texts} == {("Food heat", "Noise", "Price")}


def test_an_aspect_without_a_category_fits_none_only_where_most_are_filed():
    assert applied(STAFF, SOUP, TEA)[0].opinions[0].category == NO_CATEGORY
    assert applied(STAFF, STAFF, SOUP)[0].opinions[0].category is None


def test_training_names_a_category_in_each_of_its_wordings():
    price = Category(name="Price", description="What it costs.", synonyms=("Cost",))
    texts = [replace(DEAR, text=f"Too dear {number}") for number in range(30)]
    taught = applied(*texts, split="train", described=[price])
    assert {one.categories for one in taught} == {("Price",), ("Price: What it costs.",), ("Cost",)}
    assert all(one.categories == (one.opinions[0].category,) for one in taught)


def test_training_compares_with_a_part_of_a_long_list_that_has_the_true_and_the_near_names():
    names = [*(f"other {number}" for number in range(100)), "food heat", "food price"]
    (text,) = applied(SOUP, split="train", described=names)
    assert len(text.categories) == 32
    assert {"food heat", "food price"} <= {*text.categories}


def test_too_many_categories_are_refused():
    texts = [Document("Hi", (Opinion(0, category=f"name {number}"),)) for number in range(257)]
    with pytest.raises(AbsaError, match="--columns category=NAME"):
        applied(*texts)


@pytest.mark.parametrize("split", ["train", "dev"])
def test_with_an_epsilon_each_text_teaches_what_it_would_alone(split):
    texts, how = (SOUP, TEA, DEAR, STAFF, BLANK), {"split": split, "described": "Price,Noise"}
    together = applied(*texts, **how, private=True)
    assert together == [applied(text, **how, private=True)[0] for text in texts]
    assert {one.categories for one in together} == {("Price", "Noise")}
    assert [one.opinions[0].category for one in together[:3]] == [None, None, "Price"]


def test_with_an_epsilon_other_rows_do_not_turn_a_term_into_a_category(tmp_path):
    rows = [(f"Good food {number}", "food", "pos") for number in range(9)]
    rows += [(f"Too dear {number}", "price", "neg") for number in range(20)]
    (file := tmp_path / "site.csv").write_text(as_csv([("text", "aspect", "label"), *rows]))
    dataset = dataset_at(file, ReadOptions(), whole_texts=True)
    for private in (False, True):
        texts = node_part([dataset], 0, 1, private=private)["site"]["train"]
        assert {bool(one.aspects) for one in texts} == {private}


# By site: its columns, and the category of each aspect.
SITES = {
    "whole": (("aspect", "category", "polarity"), {"soup": "Zqfood", "waiter": "Zqstaff"}),
    "spanless": (("category", "polarity"), {"café": "Zqplace", "waiter": "Zqpeople"}),
    "unjudged": (("category",), {"soup": "Zqdish", "waiter": "Zqcrew"}),
}
NAMES = [name for _, categories in SITES.values() for name in categories.values()]


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder, draw = tmp_path_factory.mktemp("sites"), random.Random(0)
    for site, (columns, categories) in SITES.items():
        rows = [("text", *columns)]
        for aspect in draw.choices([*categories], k=120):
            words, polarity = LEXICON[aspect]
            cells = {"aspect": aspect, "category": categories[aspect], "polarity": polarity}
            text = " ".join([words, aspect, *draw.choices(FILLERS[:9], k=5)])
            rows.append((text, *(cells[column] for column in columns)))
        (folder / site).mkdir()
        (folder / site / "train.csv").write_text(as_csv(rows), encoding="utf-8")
        (folder / site / "categories.toml").write_text(f"categories = {[*categories.values()]}")
    return [folder / site for site in SITES]


def names_sent(messages, encoder):
    """Return the categories that the messages hold, as letters or as tokens."""
    tokenizer = load_encoder(encoder)[1]
    sent = set()
    for fields, arrays in messages:
        content = repr(fields).encode() + b"".join(array.tobytes() for array in arrays.values())
        for name in NAMES:
            tokens = tokenizer(name, add_special_tokens=False, return_tensors="np")["input_ids"]
            forms = [name.encode(), name.lower().encode()]
            forms += [tokens.astype(kind).tobytes() for kind in ("int32", "int64")]
            sent |= {name for form in forms if form in content}
    return sent


def serve_sites(sites, settings, node, out):
    """Run a server for owners' nodes, and return its folder and all that the nodes have sent."""
    messages = []

    def tap(message, context):
        reply = app(message, context)
        messages.append(
            (reply.error.reason, {}) if reply.has_error() else records.unpack(reply.content)
        )
        return reply

    data, apps = dict(zip(SITES, sites, strict=True)), dict.fromkeys(SITES, tap)
    nodes = Sites(data=data, apps=apps, names=SITES, config=lambda _: node, homes=out / "homes")
    return serve(nodes, settings, mode=node["mode"], min_nodes=3, out=out / "run"), messages


@pytest.mark.parametrize("mode", ["split", "secure"])
def test_sites_that_mark_different_things_train_together(mode, sites, lexicon, tmp_path):
    node = {"mode": mode} | ({"encoder": lexicon["encoder"]} if mode == "secure" else {})
    # Pairs choose the best epoch, and are learnt sooner than categories. So an epoch must be long.
    secure = {"epochs": 2, "batch_size": 4, "round_steps": 2, "learning_rate": 3e-3}
    secure["update_bits"] = 32  # Rounding would differ between runs.
    settings = lexicon | secure if mode == "secure" else lexicon
    run, messages = serve_sites(sites, settings, node, tmp_path)
    assert names_sent(messages, lexicon["encoder"]) == ({*NAMES} if mode == "split" else set())
    finder = AspectFinder(LoadedModel.load(run / "model", precision="fp32"))
    for _, categories in SITES.values():
        texts = [Row(1, f"{LEXICON[aspect][0]} {aspect} the was but") for aspect in categories]
        results = finder.with_categories(read_categories(categories.values())).extract(texts)
        assert [{(one.category, one.polarity) for one in text.opinions} for text in results] == [
            {(name, LEXICON[aspect][1])} for aspect, name in categories.items()
        ]


def test_nodes_with_an_epsilon_train_on_categories_and_send_no_name(
    sites, lexicon, lexicon_run, tmp_path
):
    plan = {"start_from": lexicon_run, "private_steps": 2, "sampling_rate": 0.25, "rank": 2}
    node = {
        "mode": "secure",
        "epsilon": 3,
        "unrelated-start": True,
        "encoder": str(lexicon_run / "model"),
    }
    run, messages = serve_sites(sites, {"device": "cpu", **plan}, node, tmp_path)
    assert (run / "model").is_dir()
    assert not names_sent(messages, lexicon["encoder"])
