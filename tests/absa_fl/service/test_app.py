"""What the routes answer, to good requests and to bad ones."""

import json
import re

import pytest

import absa_fl
from absa_fl.service.limits import Limits
from absa_fl.service.schema import ExtractRequest, ExtractResponse, PredictRequest, PredictResponse
from tests.absa_fl.service.clients import JSON, extract_request, head, metric, nearly, reply, sent
from tests.support.runs import ROOT, code_blocks, json_of

REVIEW = "  😀 the soup was lovely but the waiter was rude"
TEXTS = [REVIEW, "", "Это суп", "it rained \0", "the café was cosy . " * 40]
PAIRS = [(REVIEW, "waiter", None), ("soup and soup", "soup", 9), ("soup and soup", "Soup", None)]
PAIRS += [(REVIEW, "wine list", None), ("", "soup", None)]


def inputs(pairs):
    return {"inputs": [dict(zip(("text", "aspect", "start"), one, strict=True)) for one in pairs]}


def test_results_are_those_of_the_command_line_and_of_python(service, lexicon_run):
    model = absa_fl.load(lexicon_run)
    found = service.post("/extract", json={"texts": TEXTS}).json()
    judged = service.post("/predict", json=inputs(PAIRS)).json()
    assert found == nearly({"results": model.extract(TEXTS)})
    assert judged == nearly({"results": model.predict(PAIRS)})
    assert [one["aspect"] for one in found["results"][0]["aspects"]] == ["soup", "waiter"]
    assert found["results"][:1] == nearly(json_of("extract", lexicon_run, "--text", REVIEW))
    assert judged["results"][:1] == nearly(
        json_of("predict", lexicon_run, "--text", REVIEW, "--aspect", "waiter")
    )

    # The OpenAPI description has every key of these, and says rightly which are always there.
    ExtractResponse.model_validate(found, strict=True, extra="forbid")
    PredictResponse.model_validate(judged, strict=True, extra="forbid")


def test_a_request_without_items_has_no_results(service):
    assert service.post("/extract", json={"texts": []}).json() == {"results": []}


def test_a_byte_order_mark_is_no_fault(service):
    body = json.dumps({"texts": ["soup"]}).encode("utf-8-sig")
    assert service.post("/extract", content=body, headers=JSON).status_code == 200


def test_a_files_name_is_only_a_text(service, tmp_path):
    (file := tmp_path / "reviews.csv").write_text("text,aspect\nthe secret soup,soup\n")
    for path, body in [
        ("/extract", {"texts": [str(file)]}),
        ("/predict", inputs([(str(file), "reviews", None)])),
    ]:
        assert [one["text"] for one in service.post(path, json=body).json()["results"]] == [
            str(file)
        ]
    for path, key in [("/extract", "texts"), ("/predict", "inputs")]:
        assert service.post(path, json={key: str(file)}).status_code == 422


BAD = {
    "no body": ("/extract", b"", 400, "Invalid JSON"),
    "cut short": ("/extract", b'{"texts": ["a"', 400, "line 1 column 14"),
    "not UTF-8": ("/extract", b'{"texts": ["caf\xe9"]}', 400, "UTF-8"),
    "first half of an emoji": ("/extract", {"texts": ["\ud83d"]}, 400, "surrogate pair"),
    "second half, in a key": ("/extract", {"\ude00": 1}, 400, "surrogate pair"),
    "deep": ("/extract", b'{"texts": ' + b"[" * 100_000, 400, "recursion limit"),
    "a list": ("/extract", ["soup"], 422, 'The body: Input should be an object. Send {"texts"'),
    "unknown key": ("/extract", {"texts": [], "file": "x"}, 422, "file: There is no such key"),
    "a number": ("/extract", {"texts": ["a", 5]}, 422, "texts[1]: Input should be a valid string"),
    "many faults": ("/extract", {"texts": [None] * 30}, 422, "20 more faults"),
    "a long key": ("/extract", {"texts": [], "k" * 9999: 1}, 422, "no such key"),
    "no aspect": ("/predict", {"inputs": [{"text": "a"}]}, 422, "inputs[0].aspect: Field required"),
    "a wrong start": ("/predict", inputs([("a", "a", True)]), 422, "inputs[0].start"),
    "a long text": ("/extract", {"texts": ["a" * 20_001]}, 413, "at most 20000 characters"),
    "a long aspect": ("/predict", inputs([("a", "a" * 201, 0)]), 413, "at most 200 characters"),
    "many texts": ("/extract", {"texts": ["a"] * 257}, 413, "256 items"),
    "many inputs": ("/predict", inputs([("a", "a", 0)] * 257), 413, "256 items"),
    "a large body": ("/extract", {"texts": ["a" * 20_000] * 53}, 413, "1,048,576 bytes"),
}


@pytest.mark.parametrize(("path", "body", "status", "cause"), BAD.values(), ids=BAD)
def test_a_bad_request_is_told_its_cause(service, path, body, status, cause):
    content = body if isinstance(body, bytes) else json.dumps(body)
    response = service.post(path, content=content, headers=JSON)
    assert response.status_code == status
    assert cause in response.json()["detail"]
    assert len(response.content) < 1000


def test_results_that_are_far_larger_than_their_request_are_refused(serve):
    service = serve(result_characters=10_000)
    assert service.post("/extract", json={"texts": ["rain " * 100]}).status_code == 200
    refused = service.post("/extract", json={"texts": ["soup " * 100]})
    assert refused.status_code == 413
    assert "repeats its sentence" in refused.json()["detail"]


def test_a_request_at_the_limits_is_answered(service):
    body = json.dumps({"texts": ["😀" * 20_000] + ["a"] * 255}).ljust(Limits.body_bytes)
    assert len(service.post("/extract", content=body, headers=JSON).json()["results"]) == 256


@pytest.mark.parametrize(
    "headers", [{}, {"Content-Type": "text/plain"}, JSON | {"Content-Encoding": "gzip"}]
)
def test_a_body_must_be_declared_as_plain_json(service, headers):
    assert service.post("/extract", content='{"texts": []}', headers=headers).status_code == 415


def test_a_large_body_is_refused_before_it_has_come(service):
    assert reply(sent(service, head(10**12)))[0] == 413
    unfinished = head(None) + (b"10000\r\n" + b" " * 2**16 + b"\r\n") * 17
    assert reply(sent(service, unfinished))[0] == 413


def test_a_client_that_sends_all_of_a_large_body_first_still_learns_why(service):
    size = 20 * 2**20
    assert reply(sent(service, head(size, "Connection: close") + b" " * size))[0] == 413


def test_a_body_may_come_in_chunks(service):
    body = extract_request("soup").partition(b"\r\n\r\n")[2]
    response = service.post("/extract", content=iter([body[:5], body[5:]]), headers=JSON)
    assert response.json()["results"][0]["text"] == "soup"


def test_a_model_that_cannot_find_aspects_says_so(serve, judge):
    service = serve(judge)
    assert service.get("/health").json() == {"status": "ok", "finds_aspects": False}
    refused = service.post("/extract", json={"texts": ["soup"]})
    assert refused.status_code == 409
    assert "--find-aspects" in refused.json()["detail"]
    judged = service.post("/predict", json=inputs([("hot soup", "soup", None)]))
    assert judged.json()["results"][0]["polarity"]


def test_the_metrics_count_requests_and_hold_no_review(serve):
    service = serve()
    service.post("/extract?q=private", json={"texts": ["private", "soup"]})
    service.post("/extract", json={"private": 1})
    service.get("/private")
    assert service.head("/health").status_code == 200
    assert "private" not in service.get("/metrics").text
    for path, status in [("/extract", "200"), ("/extract", "422"), ("other", "404")]:
        assert metric(service, "absa_fl_requests_total", path=path, status=status) == 1
    assert metric(service, "absa_fl_request_seconds_count", path="/extract") == 1
    assert metric(service, "absa_fl_batch_items_sum") == 2


def test_the_description_is_whole_and_no_page_of_it_loads_from_outside(service):
    text = service.get("/openapi.json").text
    paths, schemas = json.loads(text)["paths"], json.loads(text)["components"]["schemas"]
    assert list(paths) == ["/predict", "/mentions", "/extract", "/health", "/metrics"]
    assert set(re.findall(r'"#/components/schemas/(\w+)"', text)) == set(schemas)
    assert "/ExtractRequest" in str(paths["/extract"]["post"]["requestBody"])
    assert "/ExtractResponse" in str(paths["/extract"]["post"]["responses"]["200"])
    assert schemas["ExtractRequest"]["properties"]["texts"]["maxItems"] == 256
    assert [service.get(page).status_code for page in ("/docs", "/redoc")] == [404, 404]


def test_the_manual_has_valid_examples_and_every_status_and_metric(service):
    page, commands = (ROOT / "docs/service.md").read_text(), code_blocks("docs/service.md", "sh")
    examples = re.findall(r"8000(/\w+) .*?-d '(.*?)'", "".join(commands), re.DOTALL)
    for (path, body), kind in zip(examples, (ExtractRequest, PredictRequest), strict=True):
        assert kind.model_validate_json(body).items()
        assert service.post(path, content=body, headers=JSON).status_code == 200
    answer, _, with_categories = code_blocks("docs/service.md", "json")
    ExtractResponse.model_validate_json(answer, extra="forbid")
    for body in with_categories.splitlines():
        assert ExtractRequest.model_validate_json(body).items()[0].listed.categories
    statuses = service.get("/openapi.json").json()["paths"]["/extract"]["post"]["responses"]
    assert set(re.findall(r"^\| (\d{3}) \|", page, re.MULTILINE)) == set(statuses) - {"200"}
    named = re.findall(r"TYPE (absa_fl\w+)(?<!_created) ", service.get("/metrics").text)
    assert re.findall(r"^\| `(absa_fl\w+)", page, re.MULTILINE) == named
