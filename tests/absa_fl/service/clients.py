"""Clients that send and read only when a test tells them to."""

import json
import socket
import time
from contextlib import suppress
from http.client import HTTPResponse

import pytest
from prometheus_client.parser import text_string_to_metric_families

PATIENCE = 60
POISON = "a private review that breaks the model"
TOKEN = "a-token-for-the-tests"
JSON = {"Content-Type": "application/json"}


def head(length, *more):
    lines = ["POST /extract HTTP/1.1", "Host: localhost", "Content-Type: application/json", *more]
    lines.append("Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}")
    return "\r\n".join([*lines, "\r\n"]).encode()


def extract_request(*texts):
    body = json.dumps({"texts": texts}).encode()
    return head(len(body)) + body


def sent(service, data=b""):
    """Open a connection that has sent `data`. It takes in little until it is read."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    connection.settimeout(PATIENCE)
    connection.connect(("127.0.0.1", service.base_url.port))
    connection.sendall(data)
    return connection


def queued(service, *texts):
    """Send a request, and return its connection once it is in the queue."""
    before = metric(service, "absa_fl_queued_requests")
    connection = sent(service, extract_request(*texts))
    until(lambda: metric(service, "absa_fl_queued_requests") == before + 1)
    return connection


def held(service):
    """Make the model busy with a first request, until `service.model.free` is set."""
    service.model.free.clear()
    connection = queued(service, "first")
    until(lambda: service.model.batches[-1:] == [["first"]])
    return connection


def reply(connection):
    """Read a response's status and JSON, and close its connection."""
    with connection, HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.load(response)


def read_to_the_end(connection):
    """Return all that comes before the service closes the connection."""
    received = bytearray()
    with connection, suppress(ConnectionResetError):
        while chunk := connection.recv(2**20):
            received += chunk
    return bytes(received)


def metric(service, name, **labels):
    families = text_string_to_metric_families(service.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(sample.value for sample in samples if (sample.name, sample.labels) == (name, labels))


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def nearly(value):
    """The last digits of a probability depend on the other texts of its batch."""
    return json.loads(json.dumps(value), parse_float=lambda x: pytest.approx(float(x), abs=1e-4))
