"""Requests that meet in the queue."""

import threading

import pytest

from absa_fl.core import events
from absa_fl.data.rows import Row
from absa_fl.inference.results import ExtractedText
from absa_fl.service.batcher import BATCH_CHARACTERS, SMALL_REQUEST, FairQueue, ServedModel
from absa_fl.service.limits import Limits
from absa_fl.service.schema import Review
from tests.absa_fl.service.clients import (
    POISON,
    extract_request,
    held,
    metric,
    nearly,
    queued,
    reply,
    sent,
    until,
)
from tests.absa_fl.service.running import running


def test_waiting_requests_share_a_batch_and_each_gets_its_own_results(serve):
    service = serve()
    requests = [["the soup was lovely"], ["", "rude waiter", "it rained"], ["the café was cosy"]]
    alone = [service.post("/extract", json={"texts": texts}).json() for texts in requests]
    first, waiting = held(service), [queued(service, *texts) for texts in requests]
    service.model.free.set()
    assert [reply(one)[1] for one in waiting] == nearly(alone)
    assert reply(first)[0] == 200
    assert sorted(service.model.batches[-1]) == sorted(text for one in requests for text in one)


@pytest.mark.parametrize("fails", [False, True])
def test_a_request_in_two_batches_at_once_waits_for_the_earlier(fails, finder, monkeypatch):
    answer, later_done = ServedModel.answer, threading.Event()
    texts = [f"{word} {'it rained . ' * (BATCH_CHARACTERS // 20)}" for word in ("soup", "waiter")]

    def in_reverse(self, items):
        if items[0].text == texts[0]:
            assert later_done.wait(10)
            assert not fails
        results = answer(self, items)
        later_done.set()
        return results

    monkeypatch.setattr(ServedModel, "answer", in_reverse)
    with running(finder, at_once=2) as service:
        answered = service.post("/extract", json={"texts": texts})
    assert answered.status_code == (500 if fails else 200)
    assert fails or [result["text"] for result in answered.json()["results"]] == texts


def test_a_batch_may_mix_both_routes(serve):
    model, text = serve().model, "the soup was lovely"
    items = [Row(1, text, "soup"), Review(1, text), Row(2, "rude waiter", "waiter")]
    together = [result.to_json() for result in model.answer(items)]
    assert together == nearly([model.answer([item])[0].to_json() for item in items])


def test_a_fault_fails_only_its_own_request_and_is_logged_without_the_review(serve):
    service, log = serve(), []
    with events.listening(log.append), held(service):
        waiting = [queued(service, *texts) for texts in (["soup"], ["a", POISON], ["waiter"])]
        service.model.free.set()
        replies = [reply(one) for one in waiting]
    assert [status for status, _ in replies] == [200, 500, 200]
    assert replies[2][1]["results"][0]["text"] == "waiter"
    (event,) = log
    assert "ValueError" in event.text
    assert "in answer" in event.text
    assert POISON not in event.text + str(replies)


def test_a_fault_outside_the_model_is_logged_without_the_review(serve, monkeypatch, caplog):
    monkeypatch.setattr(ExtractedText, "to_json", lambda result: int(result.review.text))
    service, log = serve(), []
    with events.listening(log.append):
        assert service.post("/extract", json={"texts": ["private"]}).status_code == 500
    assert "ValueError" in log[0].text
    assert "private" not in log[0].text + caplog.text


def test_health_tells_a_broken_model_from_a_bad_request(serve):
    service = serve()
    assert service.post("/extract", json={"texts": [POISON]}).status_code == 500
    assert service.get("/health").status_code == 200
    service.model.broken = True
    assert service.post("/extract", json={"texts": ["soup"]}).status_code == 500
    assert service.get("/health").status_code == 503
    service.model.broken = False
    assert service.get("/health").status_code == 200


def test_a_full_queue_refuses_while_the_model_is_still_busy(serve):
    service = serve(queued_requests=2)
    waiting = [held(service), queued(service, "second")]
    refused = service.post("/extract", json={"texts": ["third"]})
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert "queue is full" in refused.json()["detail"]
    assert service.get("/health").status_code == 200
    service.model.free.set()
    assert [reply(one)[0] for one in waiting] == [200, 200]
    assert service.post("/extract", json={"texts": ["third"]}).status_code == 200


def test_large_requests_neither_shut_out_nor_hold_up_a_small_one(serve):
    service, long = serve(queued_characters=100_000), "it rained . " * 400
    assert len(long) > SMALL_REQUEST
    waiting = [held(service), queued(service, *[long] * 20)]
    assert reply(sent(service, extract_request(long)))[0] == 503
    waiting.append(queued(service, "soup " * 800))
    service.model.free.set()
    assert [reply(one)[0] for one in waiting] == [200, 200, 200]
    assert ["soup " * 800] in service.model.batches[1:3]


def test_a_client_that_leaves_frees_its_place_and_spares_the_model(serve):
    service = serve(queued_requests=2)
    first, leaving = held(service), queued(service, "never read")
    leaving.close()
    first.close()  # Its text is being computed.
    until(lambda: metric(service, "absa_fl_requests_total", path="/extract", status="499") == 2)
    assert metric(service, "absa_fl_queued_requests") == 0
    service.model.free.set()
    assert service.post("/extract", json={"texts": ["next"]}).status_code == 200
    assert service.model.batches == [["first"], ["next"]]


@pytest.mark.parametrize(("length", "items"), [(100, 256), (20_000, 3)])
def test_a_long_request_gets_half_of_the_model_amid_a_stream_of_short_ones(length, items):
    queue = FairQueue(Limits())
    long, short = queue.add([Row(1, "a" * length)] * items), [Row(1, "b" * 50)]
    for _ in range(8):  # Alone, it would take up to four batches.
        while len(queue) < Limits.queued_requests:
            queue.add(short)
        batch = queue.next_batch()
        sizes = [len(row.text) for rows in batch.values() for row in rows]
        assert len(sizes) == 1 or sum(sizes) <= BATCH_CHARACTERS
        for job in batch.keys() - {long}:
            queue.discard(job)
    assert long.taken == items
