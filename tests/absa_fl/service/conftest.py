"""The models and services that the tests share."""

from contextlib import ExitStack

import pytest

from absa_fl.inference.predictor import Predictor
from absa_fl.service.access import TOKEN_VARIABLE
from tests.absa_fl.service.running import running


@pytest.fixture(scope="session")
def finder(lexicon_run):
    return Predictor.load(lexicon_run, "cpu", "auto", None)


@pytest.fixture(scope="session")
def filer(opinion_run):
    """A model that finds whole opinions, and reads categories."""
    return Predictor.load(opinion_run, "cpu", "auto", None)


@pytest.fixture(scope="session")
def judge(reference):
    """A model that cannot find aspects."""
    return Predictor.load(reference, "cpu", "auto", None)


@pytest.fixture(scope="module")
def service(finder):
    with running(finder) as client:
        yield client


@pytest.fixture(scope="module")
def filing(filer):
    with running(filer) as client:
        yield client


@pytest.fixture
def serve(finder, stop_later):
    """Starts a service with other limits, another `access` or another `model`."""
    stack = ExitStack()
    yield lambda model=finder, **changes: stack.enter_context(running(model, **changes))
    stop_later(stack)


@pytest.fixture(autouse=True)
def no_token_of_the_user(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
