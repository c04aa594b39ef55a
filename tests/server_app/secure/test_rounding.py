"""Secure mode with few bits on the way up, and changes of the weights on the way down."""

import numpy as np
import pytest

from absa_fl.config.resolve import resolve_settings
from absa_fl.federation import kinds, records
from absa_fl.federation import vectors as packing
from client_app.app import app
from client_app.secure.trainers import LocalTrainer
from server_app.nodes.transport import NodeFailure
from server_app.secure.aggregator import Aggregator
from tests.support.nodes import failing_at, recording
from tests.support.runs import assert_same_run, last_weights, metrics, simulate, write_config
from tests.support.sites import Sites, serve


@pytest.fixture(scope="module")
def rounded(secure):
    """Two epochs of two rounds each."""
    return {name: secure[name] for name in secure.keys() - {"update_bits"}} | {"batch_size": 72}


@pytest.fixture(scope="module")
def watched(rounded, tmp_path_factory):
    """A run, each message's kind and the arrays both ways, and each round's mean and parts."""
    seen, rounds, parts, train, update = [], [], [], LocalTrainer.train, Aggregator.update

    def tap(message, context):
        reply = app(message, context)
        both = (records.unpack(one.content).arrays for one in (message, reply))
        seen.append((message.metadata.message_type, *both))
        return reply

    def train_and_note(self, shard, job, seed):
        change, loss = train(self, shard, job, seed)
        parts.append((job, change))
        return change, loss

    def note_and_update(self, mean, steps):
        stored = self.weights()
        rounds.append(((stored["shared"] + stored["unsent"]).numpy(), mean, parts[-3:]))
        update(self, mean, steps)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalTrainer, "train", train_and_note)
        patch.setattr(Aggregator, "update", note_and_update)
        return simulate(rounded, tap, out=tmp_path_factory.mktemp("rounded")), seen, rounds


@pytest.mark.parametrize("bits", [2, 5, 11, 24])
def test_packing_keeps_every_value(bits):
    largest = 2 ** (bits - 1) - 1
    values = np.append(
        np.random.default_rng(0).integers(-largest, largest, 1001), [-largest, largest]
    )
    packed = packing.pack(values, bits)
    assert len(packed) == packing.packed_size(len(values), bits) == 126 * bits
    assert (packing.centred(packing.unpack(packed, len(values), bits), bits) == values).all()


def test_a_rounded_sum_is_right_on_average_and_within_half_a_level_for_each_node(watched):
    for _, mean, parts in watched[2]:
        jobs, changes = zip(*parts, strict=True)
        weights = [job.weight for job in jobs]
        plain, level = np.average(changes, axis=0, weights=weights), jobs[0].bound / 2
        assert np.abs(mean - plain).max() < 1.5 * level / sum(weights)
        assert mean @ plain / (plain @ plain) == pytest.approx(1, abs=0.03)


def test_the_server_carries_what_a_rounded_change_leaves_out(watched):
    run, _, rounds = watched
    stored, exact = last_weights(run), rounds[0][0] + 2.5 * sum(mean for _, mean, _ in rounds)
    np.testing.assert_allclose(stored["shared"] + stored["unsent"], exact, rtol=0, atol=1e-12)
    assert 0 < stored["unsent"].std() < 0.5 * (exact - rounds[0][0]).std()


def test_a_weight_takes_four_even_bits_up_and_one_down(watched):
    run, seen, _ = watched
    size = len(last_weights(run)["shared"])
    rounds = [(asked, answer) for kind, asked, answer in seen if "narrow" in answer]
    assert len(rounds) == 12
    assert {len(answer["narrow"]) for _, answer in rounds} == {packing.packed_size(size, 4)}
    assert not any("weights" in asked for _, asked, _ in seen)
    changes = [asked["change"] for _, asked, _ in seen if "change" in asked]
    assert [*map(len, changes)] == [packing.packed_size(size, 1)] * 12
    planes = np.unpackbits(rounds[0][1]["narrow"]).reshape(4, -1)[:, :size]
    assert np.abs(planes.mean(axis=1) - 0.5).max() < 4 / np.sqrt(size)


def test_going_back_to_the_best_epoch_sends_no_weights(rounded, tmp_path, monkeypatch):
    monkeypatch.setattr("absa_fl.runs.metrics.Epoch.beats", lambda *_: False)
    run = simulate(rounded, recording(log := []), out=tmp_path)
    assert (metrics(run)["best_epoch"], metrics(run)["training"]["repeated_sums"]) == (1, 0)
    assert not any("weights" in arrays for *_, arrays in log)


def test_it_resumes_to_the_same_weights(rounded, watched, tmp_path):
    with pytest.raises(NodeFailure, match="saved after step 6"):
        simulate(rounded, failing_at(kinds.MASKED, 11), out=tmp_path)
    assert_same_run(simulate({"resume": True}, out=tmp_path), watched[0])


def test_a_node_that_has_restarted_gets_all_weights_and_repeats_no_sum(rounded, encoder, tmp_path):
    def fault(grid, *now):
        if now in (("laptops", kinds.KEYS, 2), ("films", kinds.SCORE, 1)):
            grid.restart(now[0])

    config = {"mode": "secure", "encoder": str(encoder), "share-scores": True}
    grid = Sites(fault, config=lambda _: config)
    result = metrics(serve(grid, rounded, epochs=1, out=tmp_path))
    assert (
        grid.seen.count(("films", kinds.PREPARE))
        == grid.seen.count(("laptops", kinds.PREPARE))
        == 2
    )
    assert (result["warnings"], len(result["history"][0]["dev"])) == ([], 3)


def test_the_settings_of_an_earlier_run_repeat_it_without_rounding(tmp_path):
    config = write_config(tmp_path, {"format-version": 6, "mode": "secure"})
    assert resolve_settings({}, config).mode.update_bits == 32
    assert resolve_settings({"mode": "secure"}).mode.update_bits == 4
