from contextlib import ExitStack

import pytest

from absa_fl.deployment import wire
from absa_fl.deployment import wire as bundle
from absa_fl.deployment.gate import Gate
from absa_fl.deployment.server import bind, serving
from absa_fl.federation.flower_private.superlink import SuperLink
from tests.support.machines import new_federation


@pytest.fixture
def federation(tmp_path):
    return new_federation(tmp_path / "federation", ["north", "south"])


@pytest.fixture
def serve(federation, monkeypatch):
    monkeypatch.setattr(wire, "HOLD_SECONDS", 0.2)
    with ExitStack() as stack:

        def serve(content=None):
            link = SuperLink(
                content or bundle.build_bundle(), "absa-fl/absa-fl", bundle.BUNDLE_VERSION
            )
            port = stack.enter_context(bind(federation.address()))
            stack.enter_context(serving(Gate(link, federation), port, federation.certificates))
            return link

        yield serve
