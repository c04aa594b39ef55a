"""/mentions, which judges every mention of the named aspects in one text."""

import json

import pytest

from absa_fl.inference.results import NOT_LEARNT
from absa_fl.service.batcher import ServedModel
from absa_fl.service.mentions import INSIDE_LONGER
from absa_fl.service.schema import ExtractRequest, MentionsRequest, MentionsResponse, PredictRequest
from tests.absa_fl.service.clients import nearly
from tests.support.runs import code_blocks

WINE = "The wine list was superb, but the wine was sour"


def mentions(service, text, *aspects):
    answer = service.post("/mentions", json={"text": text, "aspects": aspects}).json()
    MentionsResponse.model_validate(answer, strict=True, extra="forbid")
    return answer["results"]


def bracketed(text, results):
    """Write the text with each mention as in "[Wines:wine]", which has its aspect's name last."""
    for result in reversed(results):
        start, end = result["start"], result["end"]
        text = f"{text[:start]}[{text[start:end]}:{result['aspect']}]{text[end:]}"
    return text


@pytest.mark.parametrize(
    ("text", "aspects", "expected"),
    [
        ("the wine list, the wine", "wine,wine list", "the [wine list:wine list], the [wine:wine]"),
        ("the wine list, the wine", "wine", "the [wine:wine] list, the [wine:wine]"),
        ("wine list and list", "list,wine list", "[wine list:wine list] and [list:list]"),
        ("  😀 Wine\n Lists", "wine list,Wine List", "  😀 [Wine\n Lists:wine list]"),
        ("swine, wines", "wine", "swine, [wines:wine]"),
        ("glass, glasses", "glass,glasses", "[glass:glass], [glasses:glasses]"),
        ("broth, soup", "soup|broth", "[broth:soup], [soup:soup]"),
        ("<p>the caf&eacute;</p>", "café", "<p>the [caf&eacute;:café]</p>"),
        ("房间很干净 房间", "房间", "[房间:房间]很干净 [房间:房间]"),
    ],
)
def test_each_mention_is_found_once(service, text, aspects, expected):
    assert bracketed(text, mentions(service, text, *aspects.split(","))) == expected


def test_two_aspects_that_only_overlap_are_both_judged(service):
    results = mentions(service, "the red wine list", "wine list", "red wine")
    assert [(result["start"], result["end"]) for result in results] == [(4, 12), (8, 17)]


def test_a_mention_is_judged_as_predict_judges_it_at_that_place(service):
    inputs = [{"text": WINE, "aspect": "wine", "start": start} for start in (4, 34)]
    first, second = service.post("/predict", json={"inputs": inputs}).json()["results"]
    assert first["probabilities"] != second["probabilities"]
    assert [result["probabilities"] for result in mentions(service, WINE, "wine")] == nearly(
        [first["probabilities"], second["probabilities"]]
    )


def test_an_aspect_without_a_mention_comes_last_with_its_reason(service):
    results = mentions(service, WINE, "soup", "list", "wine list")
    assert [(result["aspect"], result["end"], result.get("skipped")) for result in results] == [
        ("wine list", 13, None),
        ("soup", None, NOT_LEARNT),
        ("list", None, INSIDE_LONGER),
    ]


@pytest.mark.parametrize(
    ("text", "aspects", "status", "cause"),
    [
        ("soup", [], 422, "Name at least one"),
        ("soup", [" | "], 422, "Name at least one"),
        ("soup", "soup", 422, "aspects: Input should be a valid array"),
        ("soup", ["a" * 201], 413, "at most 200 characters"),
        ("soup", ["a|b"] * 25 + ["c"], 413, "may have 50"),
        ("soup " * 257, ["soup"], 413, "over 256 times"),
    ],
    ids=["none", "blank", "no list", "long", "many spellings", "many mentions"],
)
def test_a_bad_request_is_told_its_cause(service, text, aspects, status, cause):
    response = service.post("/mentions", json={"text": text, "aspects": aspects})
    assert (response.status_code, cause in response.json()["detail"]) == (status, True)


def test_a_request_at_the_limits_is_answered(service):
    text = ("the soup was lovely . " * 256).ljust(20_000)
    results = mentions(service, text, "soup", *(f"other {number}" for number in range(49)))
    assert [result["polarity"] for result in results] == ["positive"] * 256 + [None] * 49


def test_a_batch_may_have_items_of_every_route(finder):
    requests = [
        ExtractRequest(texts=["the waiter was rude"]),
        MentionsRequest(text="soup and soup", aspects=["soup"]),
        PredictRequest(inputs=[{"text": "the café was cosy", "aspect": "café"}]),
    ]
    found, judged, one = ServedModel(finder).answer([request.items()[0] for request in requests])
    assert (found.text, one.aspect) == ("the waiter was rude", "café")
    assert [result["start"] for result in judged.results()] == [0, 9]


def test_the_manuals_example_has_the_mentions_that_it_says(service):
    body = json.loads(code_blocks("docs/service.md", "json")[1])
    results = mentions(service, body["text"], *body["aspects"])
    places = [(result["aspect"], result["start"]) for result in results]
    assert places == [("wine list", 4), ("wine", 34), ("cork", None)]
