"""That the service's benchmarks run and count rightly. Nothing here depends on a time."""

import asyncio

from absa_fl.inference.predictor import Predictor
from benchmarks.service.overload import Load
from benchmarks.service.peer import Pipelines
from benchmarks.service.rate import over_http
from tests.absa_fl.service.running import running

TEXTS = ["the soup was lovely", "the wine list was long but the waiter was rude", "it rained"]


def test_the_clients_and_the_pipelines_count_the_same_aspects(lexicon_run):
    with running(Predictor.load(lexicon_run, "cpu", "fp32", None)) as service:
        turn = over_http(service.base_url.port, 2, TEXTS)
    assert (turn.aspects, len(turn.latencies)) == (3, 3)
    found = map(Pipelines(lexicon_run / "model").extract, TEXTS)
    terms = [[one["aspect"] for one in result["aspects"]] for result in found]
    assert terms == [["soup"], ["wine list", "waiter"], []]


def test_under_overload_every_request_is_answered_or_refused(lexicon_run):
    async def send(load):
        await asyncio.gather(*(load.keep_sending() for _ in range(20)))

    with running(Predictor.load(lexicon_run, "cpu", "fp32", None), queued_requests=2) as service:
        asyncio.run(send(load := Load(service.base_url.port, TEXTS, seconds=0.3)))
    assert (load.seconds.keys(), load.lost) == ({200, 503}, {})
