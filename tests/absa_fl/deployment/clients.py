"""Real servers and nodes in the test's own process, whose messages the test sends itself."""

import time
from contextlib import contextmanager

from absa_fl.deployment.connection import http_client
from absa_fl.deployment.gate import Gate
from absa_fl.deployment.invitation import Invitation
from absa_fl.deployment.server import bind, serving
from absa_fl.deployment.wire import build_bundle
from absa_fl.federation.flower_private.superlink import SuperLink
from absa_fl.federation.flower_private.supernode import SuperNode
from tests.support.machines import PATIENCE, node_arguments
from tests.support.runs import command


@contextmanager
def listening(federation, bundle=None):
    link = SuperLink(bundle or build_bundle())
    with (
        bind(federation.address()) as port,
        serving(Gate(link, federation), port, federation.certificates),
    ):
        yield link


@contextmanager
def joined(federation, name, process="this process"):
    invitation = Invitation.read(federation.invitation(name))
    with (
        http_client(invitation, process) as http,
        SuperNode(f"https://{invitation.address}", http, invitation.key) as node,
    ):
        yield node


def refusal(federation, name="north"):
    """Return the error with which `absa-fl node` gives up at its first attempt."""
    done = command(*node_arguments(federation, name, "--wait", 0))
    assert done.returncode == 1
    return done.stderr


def eventually(ask):
    deadline = time.monotonic() + PATIENCE
    while not (answer := ask()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return answer
