"""Slow, silent and greedy clients."""

import socket

import pytest

from absa_fl.service.middleware import SMALL_BODY
from tests.absa_fl.service.clients import (
    extract_request,
    head,
    held,
    metric,
    read_to_the_end,
    reply,
    sent,
    until,
)
from tests.absa_fl.service.running import running

# Its results take about 1 MB, which is more than the connection's buffers hold.
LARGE_RESULTS = extract_request("soup " * 2000)


def test_a_body_that_stalls_gets_408(serve):
    answer = read_to_the_end(sent(serve(body_seconds=0.05), head(100) + b"{"))
    assert answer.startswith(b"HTTP/1.1 408")


def test_silent_clients_are_dropped_but_not_one_that_waits_for_the_model(serve):
    service = serve(keep_alive_seconds=0.4, body_seconds=0.1)
    waiting = held(service)
    silent = [sent(service, data) for data in (b"", b"POST /extract HT", head(10**12))]
    assert [read_to_the_end(one)[:12] for one in silent] == [b"", b"", b"HTTP/1.1 413"]
    service.model.free.set()
    assert reply(waiting)[0] == 200


def test_an_endless_head_is_refused(service):
    answer = read_to_the_end(sent(service, b"GET /health HTTP/1.1\r\nX: " + b"a" * 70_000))
    assert answer.startswith(b"HTTP/1.1 400")


def test_a_new_client_displaces_the_one_that_has_been_silent_longest(serve):
    service = serve(connections=3)
    waiting = held(service)
    service.get("/health", headers={"Connection": "close"})
    oldest, newer, newest = (sent(service) for _ in range(3))
    assert reply(oldest)[0] == 503
    service.model.free.set()
    for connection in (newer, newest):
        connection.sendall(extract_request("soup"))
    assert [reply(one)[0] for one in (waiting, newer, newest)] == [200, 200, 200]


def test_unfinished_uploads_share_one_allowance_which_a_small_request_does_not_need(serve):
    service = serve(arriving_bytes=3 * SMALL_BODY)
    large = head(2 * SMALL_BODY) + b'{"texts": []}'.ljust(2 * SMALL_BODY)
    with sent(service, head(10**6) + b" " * 3 * SMALL_BODY):
        service.get("/health")  # By its answer, the service has read what came before.
        assert reply(sent(service, large))[0] == 503
        assert reply(sent(service, extract_request("soup")))[0] == 200
    until(lambda: metric(service, "absa_fl_requests_total", path="/extract", status="499"))
    assert reply(sent(service, large))[0] == 200


def test_a_client_that_does_not_read_is_dropped_when_too_much_is_unsent(serve):
    service = serve(unsent_bytes=1000)
    stalled = sent(service, LARGE_RESULTS)
    stalled.recv(1, socket.MSG_PEEK)
    status, answer = reply(sent(service, LARGE_RESULTS))
    assert (status, len(answer["results"][0]["aspects"])) == (200, 2000)
    assert not read_to_the_end(stalled).endswith(b"]}]}")


def test_a_client_that_pipelines_without_end_is_dropped(service):
    with pytest.raises(ConnectionError):
        sent(service, extract_request("soup") * 200_000)


def test_stalled_clients_do_not_keep_the_service_from_stopping(finder):
    with running(finder, stopping_seconds=0.05, body_seconds=600) as service:
        uploading, not_reading = sent(service, head(100)), sent(service, LARGE_RESULTS)
        not_reading.recv(1, socket.MSG_PEEK)
    assert read_to_the_end(uploading) == b""
    assert not read_to_the_end(not_reading).endswith(b"]}]}")
