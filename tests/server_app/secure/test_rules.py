"""Who may be in a sum: two partners with an epsilon, and nodes that share their noise."""

from copy import deepcopy

import numpy as np
import pytest
from flwr.app import Message

from absa_fl.core.errors import AbsaError
from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import kinds, records
from absa_fl.federation.messages import NodeInfo
from absa_fl.federation.secure_messages import COUNT_SHARE
from absa_fl.privacy.ledger import Entries
from absa_fl.privacy.options import SHARED_NOISE_TRUST, PrivacyLimit
from absa_fl.privacy.spending import Person, Plan
from client_app.app import app
from client_app.secure.trainers import PrivateTrainer
from server_app.nodes.transport import NodeFailure
from server_app.secure.private_training import PrivateAggregator
from server_app.secure.rules import SecureRules
from server_app.secure.shared_noise import deviation_of_sum
from tests.support.machines import new_federation
from tests.support.runs import SITES, command, metrics, simulate
from tests.support.sites import Sites, dying, serve

pytestmark = pytest.mark.usefixtures("own_state")

TWO, FOUR = SITES[:2], [*SITES, "more-films"]
SHARING = {"epsilon": 3, "shared-noise": True}


@pytest.fixture
def sites(encoder, tmp_path):
    """Takes each node's own config by its name."""

    def sites(own, *arguments, **options):
        def config(name):
            return {"mode": "secure", "encoder": str(encoder)} | own[name]

        return Sites(*arguments, names=[*own], config=config, homes=tmp_path / "homes", **options)

    return sites


def info(epsilon=None, shared_noise=False, min_peers=2):
    limit = epsilon and PrivacyLimit(
        epsilon=epsilon, delta=1e-5, unit="text", shared_noise=shared_noise
    )
    return NodeInfo.model_construct(privacy=limit, min_peers=min_peers)


def test_two_data_sets_train_only_with_all_their_own_noise(private, tmp_path):
    two = private | {"data": [SAMPLE / name for name in TWO], "out": tmp_path}
    for weaker in ({"epsilon": None}, {"shared_noise": True}):
        with pytest.raises(AbsaError, match="takes 3 to 100 nodes, not 2"):
            simulate(two | weaker)
    result = metrics(simulate(two))
    assert [node["steps"] for node in result["privacy"]["nodes"].values()] == [3, 3]
    assert "shared_noise" not in result["privacy"]["nodes"]["node-1"]


@pytest.mark.parametrize(
    ("own", "fault"),
    [
        ({}, "has no epsilon, and this run takes only nodes with one of at most 3"),
        ({"epsilon": 4}, "has an epsilon of 4"),
        ({"epsilon": 3, "min-peers": 2}, "joins only sums with 2 other nodes"),
        (SHARING, "joins only sums with 2 other nodes"),
    ],
)
def test_a_private_server_of_two_refuses_other_nodes(own, fault, private, sites, tmp_path, capsys):
    grid = sites({"films": own, "laptops": {"epsilon": 3}})
    with pytest.raises(NodeFailure, match="films to join"):
        serve(grid, private, wait=0.2, out=tmp_path / "run")
    assert f"films {fault}" in " ".join(capsys.readouterr().out.split())


def test_only_a_run_that_begins_with_two_has_sums_of_two():
    partner = info(3, min_peers=1)
    assert [SecureRules(3).fewest([partner] * count) for count in (2, 3, 9)] == [2, 3, 3]


def test_shared_noise_adds_up_to_the_whole_even_when_a_node_is_lost(
    private, sites, tmp_path, monkeypatch
):
    parts, steps, moments = [], [], {}
    clip, update = PrivateTrainer.clipped_sum, PrivateAggregator.update

    def clip_and_note(self, *arguments):
        parts.append(clip(self, *arguments))
        return parts[-1]

    def note_and_update(self, total, noise):
        steps.append((parts[-3 if steps else -4 :], total, noise))
        update(self, total, noise)

    def tap(message, context):
        moments.setdefault(message.metadata.message_type, (message, deepcopy(context)))
        return app(message, context)

    monkeypatch.setattr(PrivateTrainer, "clipped_sum", clip_and_note)
    monkeypatch.setattr(PrivateAggregator, "update", note_and_update)
    lost = dying("laptops", kinds.MASKED, 2)
    grid = sites(dict.fromkeys(FOUR, SHARING), lost, apps={"films": tap})
    run = serve(grid, private, out=tmp_path / "run")

    result = metrics(run)
    stated = result["privacy"]["nodes"]["films"]
    assert len(steps) == 2  # The sum that lacked a part stayed masked, and has cost a step.
    assert grid.seen.count(("films", kinds.UNMASK)) == 2
    for gradients, total, deviation in steps:
        noise = total[:-1] - sum(gradients) * np.sqrt(1 - COUNT_SHARE**2)
        assert deviation == pytest.approx(stated["noise_multiplier"])
        assert noise.std() == pytest.approx(deviation, rel=0.08)
    assert stated["shared_noise"]
    assert SHARED_NOISE_TRUST in result["server_sees"]
    assert SHARED_NOISE_TRUST in (run / "model/README.md").read_text()

    # The node itself refuses a sum that could do without one of the four.
    message, context = moments[kinds.MASKED]
    context.state["secaggplus_state"]["threshold"] = 3
    reply = app(Message(records.pack(*records.unpack(message.content)), 100, kinds.MASKED), context)
    assert "can be unmasked without some of its nodes" in reply.error.reason

    invitation = new_federation(tmp_path / "federation").invitation("films")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "homes/films"))
    node = "node", invitation, "--data", SAMPLE / "films", "--wait=0", "--epsilon=8"
    assert "have taken steps with shared noise" in command(*node).stderr
    consent = " ".join(command(*node, "--shared-noise").stdout.split())
    assert (SHARED_NOISE_TRUST in consent, "even if they break" in consent) == (True, False)


def test_a_sum_with_too_little_noise_is_never_asked_for(planned, sites, tmp_path):
    grid = sites({"films": SHARING, "laptops": SHARING, "restaurants": {}})
    with pytest.raises(NodeFailure, match="for films, laptops, as restaurants would add none"):
        serve(grid, planned, out=tmp_path / "run")
    assert ("films", kinds.KEYS) not in grid.seen


def test_unequal_noise_must_be_evened_out_by_the_weights():
    nodes, noise = dict.fromkeys("abc", info(3, shared_noise=True)), {"a": 1, "b": 1, "c": 2}
    assert deviation_of_sum(nodes, {"a": 1, "b": 1, "c": 0.5}, noise) == pytest.approx(1)
    with pytest.raises(NodeFailure, match="for c, as the epsilons differ too much"):
        deviation_of_sum(nodes, {"a": 1, "b": 1, "c": 0.6}, noise)
    whole = deviation_of_sum(nodes | {"c": info(3)}, {"a": 1, "b": 1, "c": 0.5}, noise)
    assert whole == pytest.approx(np.sqrt(1 / 3 + 1 / 3 + 1))


def test_a_few_texts_with_shared_steps_sit_out_where_the_limit_rests_on_nobody():
    persons, entries = [Person(str(number), frozenset()) for number in range(40)], Entries()
    alone, shared = (info(3, shared_noise).privacy for shared_noise in (False, True))
    Plan.make(entries, persons[:1], shared, 1, 0.25, 3).spend(entries, persons[:1])
    Plan.make(entries, persons[1:], alone, 1, 0.25, 3).spend(entries, persons[1:])
    may_take_part = Plan.make(entries, persons, alone, 1, 0.25, 3).spend(entries, persons)
    assert may_take_part == [False] + [True] * 39
