"""A node's connection to a real SuperLink, driven by a test."""

import time
from contextlib import contextmanager

from absa_fl.deployment.connection import http_client
from absa_fl.deployment.invitation import Invitation
from absa_fl.federation.flower_private.supernode import SuperNode
from tests.support.machines import PATIENCE, node_arguments
from tests.support.runs import command


@contextmanager
def joined(federation, name):
    invitation = Invitation.read(federation.invitation(name))
    with (
        http_client(invitation, "this process") as http,
        SuperNode(f"https://{invitation.address}", http, invitation.key) as node,
    ):
        yield node


def refusal(federation, name="north"):
    done = command(*node_arguments(federation, name, "--wait", 0))
    assert done.returncode == 1
    return done.stderr


def eventually(ask):
    deadline = time.monotonic() + PATIENCE
    while not (answer := ask()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return answer
