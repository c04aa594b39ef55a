"""Categories in a request, and the service's own list."""

import json

import pytest

import absa_fl
from absa_fl.data.categories import read_categories
from absa_fl.inference.finder import AspectFinder
from absa_fl.service.batcher import ServedModel
from absa_fl.service.schema import ExtractRequest, ExtractResponse
from tests.absa_fl.service.clients import head, held, metric, nearly, reply, sent, until
from tests.support.opinions import REVIEW


def filed(answer):
    return [opinion["category"] for opinion in answer["results"][0]["opinions"]]


def reviews(categories, count=1):
    return ExtractRequest(texts=[REVIEW] * count, categories=categories).items()


@pytest.mark.parametrize(
    "categories",
    [None, [], ["Weather"], {"Food": "soup", "Sky": {"examples": ["it rained"]}}],
    ids=str,
)
def test_an_answer_is_that_of_python(categories, filing, opinion_run):
    answer = filing.post("/extract", json={"texts": [REVIEW], "categories": categories}).json()
    expected = absa_fl.load(opinion_run).extract(REVIEW, categories=categories)
    assert answer == nearly({"results": expected})
    assert any(filed(answer)) == (categories != [])
    ExtractResponse.model_validate(answer, strict=True, extra="forbid")


def test_requests_in_one_batch_keep_their_own_lists(serve, filer):
    service = serve(filer, categories=read_categories("Leaving"))
    lists = [["Food"], None, ["Weather"], ["FOOD"], [], ["Food"]]
    with held(service):
        bodies = [json.dumps({"texts": [REVIEW], "categories": item}).encode() for item in lists]
        waiting = [sent(service, head(len(body)) + body) for body in bodies]
        until(lambda: metric(service, "absa_fl_queued_requests") == 1 + len(lists))
        service.model.free.set()
        answers = [filed(reply(connection)[1]) for connection in waiting]
    assert service.model.batches[-1] == [REVIEW] * len(lists)
    assert answers == [
        ["Food", None, None],
        [None, None, "Leaving"],
        [None, "Weather", None],
        ["FOOD", None, None],
        [None, None, None],
        ["Food", None, None],
    ]


def test_only_the_latest_lists_and_those_in_use_are_kept(filer, monkeypatch):
    read, with_categories = [], AspectFinder.with_categories

    def watched(finder, categories):
        read.append(categories[0].name)
        return with_categories(finder, categories)

    monkeypatch.setattr(AspectFinder, "with_categories", watched)
    model, (first, second) = ServedModel(filer), reviews(["long"], count=2)
    model.answer([first])
    names = [*"abcdefghi"]
    for name in [*names, "i", "b", "a"]:
        model.answer(reviews([name]))
    model.answer([second])
    assert read == ["long", *names, "a"]


def test_a_request_cannot_name_a_file(filing, tmp_path):
    (file := tmp_path / "list.toml").write_text('[categories]\nWeather = ""')
    refused = filing.post("/extract", json={"texts": [REVIEW], "categories": str(file)})
    assert (refused.status_code, "Send names" in refused.text) == (422, True)
    for categories in ([str(file)], {"Sky": str(file)}):
        answer = filing.post("/extract", json={"texts": [REVIEW], "categories": categories})
        assert "Weather" not in filed(answer.json())


BAD = {
    "a number": (5, 422, "Send names"),
    "a number as a name": (["a", 5], 422, "a fault in `name`"),
    "a list as a name": ([["a"]], 422, "a fault in `name`"),
    "an empty name": ([" "], 422, "a fault in `name`"),
    "a name twice": (["Fees", "fees"], 422, "has both"),
    "an unknown key": ({"Fees": {"file": "x"}}, 422, "a fault in `file`"),
    "many names": ([f"n{number}" for number in range(257)], 413, "the limit is 256"),
    "many examples": ({name: {"examples": ["x" * 999] * 30} for name in "ab"}, 413, "50,000"),
}


@pytest.mark.parametrize(("categories", "status", "cause"), BAD.values(), ids=BAD)
def test_a_bad_list_is_told_its_cause(categories, status, cause, filing):
    response = filing.post("/extract", json={"texts": ["soup"], "categories": categories})
    assert (response.status_code, cause in response.json()["detail"]) == (status, True)


def test_a_list_takes_room_in_the_queue_and_its_names_in_the_results(serve, filer):
    service = serve(filer, queued_characters=5000, result_characters=3000)

    def status(texts, categories):
        return service.post("/extract", json={"texts": texts, "categories": categories}).status_code

    assert status(["soup"], {"Food": {"examples": ["soup " * 100] * 20}}) == 503
    assert status(["it rained"] * 20, ["Weather"]) == 200
    assert status(["it rained"] * 20, ["Weather " * 30]) == 413


def test_a_model_that_reads_no_categories_says_so(service):
    refused = service.post("/extract", json={"texts": ["soup"], "categories": ["Food"]})
    assert (refused.status_code, "has not learnt" in refused.text) == (409, True)
    assert service.post("/extract", json={"texts": ["soup"], "categories": []}).status_code == 200
