"""`absa-fl serve` from its start to its end."""

import json
import os
import re
import signal
import socket

import httpx
import pytest

from absa_fl.inference.predictor import Predictor
from absa_fl.service.access import TOKEN_VARIABLE
from tests.absa_fl.service.clients import PATIENCE, TOKEN, head, metric, nearly, reply, sent, until
from tests.support.runs import command, json_of


@pytest.fixture
def never_loads(monkeypatch):
    monkeypatch.setattr(Predictor, "load", lambda *_: pytest.fail("The model was loaded."))


@pytest.mark.parametrize(
    ("flags", "token", "cause"),
    [
        ("--host 0.0.0.0", None, "set ABSA_FL_TOKEN"),
        ("--host ::", None, "give --no-token"),
        ("--host 0.0.0.0", "", "16 or more"),
        ("", "short", "16 or more"),
        ("--no-token", TOKEN, "Unset it"),
        ("--host my-machine", None, "not an IP address"),
        ("--threshold 7", None, "from 0.01 to 1"),
        ("--threshold 0.5", None, "cannot find any"),
    ],
)
def test_a_bad_start_names_its_fix(flags, token, cause, reference, never_loads, monkeypatch):
    if token is not None:
        monkeypatch.setenv(TOKEN_VARIABLE, token)
    done = command("serve", reference, "--port", 0, *flags.split())
    assert done.returncode == 1
    assert cause in done.stderr


def test_a_busy_port_shows_before_the_model_loads(reference, never_loads):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = command("serve", reference, "--port", port := taken.getsockname()[1])
    assert done.returncode == 1
    assert f"127.0.0.1:{port}: the port is taken" in done.stderr


@pytest.mark.slow
def test_sigterm_finishes_what_is_in_flight_and_no_review_is_logged(opinion_run, start):
    flags = ["--precision", "int8", "--threshold", "0.01", "--categories", "FOOD"]
    review = "my private soup was lovely"
    server = start(
        "serve", opinion_run, "--port=0", *flags, env=os.environ | {TOKEN_VARIABLE: TOKEN}
    )
    server.until("Serving")
    url, bearer = re.search(r"http://127\.0\.0\.1:\d+", server.said)[0], f"Bearer {TOKEN}"
    options = {"headers": {"Authorization": bearer}, "timeout": PATIENCE, "trust_env": False}
    with httpx.Client(base_url=url, **options) as service:
        assert server.listens_on() == {service.base_url.port}
        assert service.get("/metrics", headers={"Authorization": ""}).status_code == 401
        service.get(f"/{review}?text={review}")
        service.post("/extract", json={review: review})
        sent(service, review.encode() + b"\r\n\r\n").close()

        body = json.dumps({"texts": [review] + ["the waiter was rude . " * 50] * 255}).encode()
        request = head(len(body), f"Authorization: {bearer}") + body
        arriving, computing = sent(service, request[:-1]), sent(service, request)
        until(lambda: metric(service, "absa_fl_batch_items_count"))
    server.signal(signal.SIGTERM)
    server.until("Stopping")
    arriving.sendall(request[-1:])
    for status, answer in map(reply, (computing, arriving)):
        assert (status, len(answer["results"])) == (200, 256)
    said = server.ends(0)
    assert "private" not in said
    assert TOKEN not in said
    assert answer["results"][:1] == nearly(
        json_of("extract", opinion_run, "--text", review, *flags)
    )
