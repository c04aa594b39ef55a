"""Secure mode, with real SecAgg+ messages between the real apps."""

import shutil

import numpy as np
import pytest
from flwr.app import Message
from safetensors.numpy import load_file

import absa_fl
from absa_fl.config.resolve import resolve_settings
from absa_fl.core.errors import AbsaError
from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import kinds, records, secagg_masks
from absa_fl.federation.flower_private import secagg_node, secagg_server
from absa_fl.federation.secure_messages import Round
from absa_fl.model.adapters import freeze_lower_layers
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.printing import printing_events
from absa_fl.tasks.base import POLARITY
from client_app.app import app
from client_app.secure.trainers import LocalTrainer
from server_app.initial_model import load_model
from server_app.nodes.transport import Deadline, NodeFailure
from server_app.secure.aggregator import Aggregator, check_messages_fit, model_spec, start_files
from server_app.secure.on_nodes import key_sharing
from tests.support.nodes import altering, failing_at
from tests.support.runs import SITES, assert_same_run, command, last_weights, metrics, simulate
from tests.support.sites import Sites, dying, serve
from tests.support.tiny import save_encoder
from topic_model.topics import Topics

FOUR = [*SITES, "more-films"]
STAGES = [kinds.KEYS, kinds.SHARES, kinds.MASKED, kinds.UNMASK]


@pytest.fixture
def sites(encoder):
    """Owners' nodes. They share their scores, which saves two secure sums, unless `pooled`."""

    def sites(*arguments, own=None, pooled=False, **options):
        def config(name):
            usual = {"mode": "secure", "encoder": str(encoder), "share-scores": not pooled}
            return usual | (own or {}).get(name, {})

        return Sites(*arguments, config=config, **options)

    return sites


@pytest.fixture
def rounds(monkeypatch):
    """For each round, the server's mean and the updates as they were on the nodes, unmasked."""
    rounds, parts, train, update = [], [], LocalTrainer.train, Aggregator.update

    def train_and_note(self, shard, job, seed):
        change, loss = train(self, shard, job, seed)
        parts.append((len(shard.inputs), change, loss))
        return change, loss

    def note_and_update(self, mean, steps):
        rounds.append((mean, parts.copy()))
        parts.clear()
        update(self, mean, steps)

    monkeypatch.setattr(LocalTrainer, "train", train_and_note)
    monkeypatch.setattr(Aggregator, "update", note_and_update)
    return rounds


def assert_plain_mean(mean, parts):
    sizes, changes, _ = zip(*parts, strict=True)
    weights = np.sqrt(np.divide(sizes, max(sizes)))
    plain = np.average(changes, axis=0, weights=weights)
    assert np.abs(plain).max() > 1e-4
    # Half a level for each node. The bound for two steps is under 0.05.
    assert np.abs(mean - plain).max() < 0.05 / secagg_masks.LEVELS / weights.mean()


@pytest.mark.parametrize("nodes", [4, 11])
def test_the_secure_sum_equals_the_plain_one(nodes, secure, rounds, tmp_path):
    """Eleven nodes stand in a ring. The shards differ in size, and the loss is by example."""
    run = simulate(secure, nodes=nodes, max_steps=2, dev_share=0, out=tmp_path)
    ((mean, parts),) = rounds
    assert len(parts) == nodes
    assert_plain_mean(mean, parts)
    (point,), (sizes, _, losses) = metrics(run)["losses"], zip(*parts, strict=True)
    assert point["loss"] == pytest.approx(np.average(losses, weights=sizes), abs=2e-5)
    assert point["loss"] != pytest.approx(np.average(losses, weights=np.sqrt(sizes)), abs=2e-5)


def test_what_leaves_a_node_is_even_noise_that_adds_up(secure, rounds, tmp_path):
    answers = []

    def tap(message, context):
        reply = app(message, context)
        answers.append((message.metadata.message_type, *records.unpack(reply.content)))
        return reply

    simulate(secure, tap, max_steps=2, out=tmp_path)
    assert_plain_mean(*rounds[0])
    assert {name for *_, arrays in answers for name in arrays} == {"masked", "confusion"}
    assert all(f["coverage"] is None for kind, f, _ in answers if kind == kinds.PREPARE)
    masked = next(arrays["masked"] for *_, arrays in answers if "masked" in arrays)
    bits = np.unpackbits(masked.view(np.uint8)).reshape(-1, 32).mean(axis=0)
    assert np.abs(bits - 0.5).max() < 4 / np.sqrt(len(masked))  # Eight standard deviations.


def test_the_model_is_an_ordinary_one_with_the_word_tables_untouched(
    secure_reference, reference, encoder, topic_file
):
    def files(run):
        return sorted(file.relative_to(run) for file in (run / "model").rglob("*"))

    assert files(secure_reference) == files(reference)
    start = load_file(encoder / "model.safetensors")
    merged = load_file(secure_reference / "model/encoder/model.safetensors")
    assert merged.keys() == load_file(reference / "model/encoder/model.safetensors").keys()
    changed = {name for name in merged if (merged[name] != start[name]).any()}
    assert changed == {name for name in merged if merged[name].ndim == 2 and ".layer." in name}
    w_phi = load_file(secure_reference / "model/head.safetensors")["memory.w_phi"]
    assert (w_phi == Topics.load(topic_file).w_phi).all()

    model = absa_fl.load(secure_reference, precision="fp32")
    for name in SITES:  # The merged model predicts what the nodes' adapters did.
        confusion = model.evaluate(SAMPLE / name)["confusion"]
        assert confusion == metrics(secure_reference)["datasets"][name]["test"]["confusion"]
    report = (secure_reference / "report.html").read_text()
    assert "text and labels stay on the nodes" in report
    assert "Token ids decode" not in report


def test_it_resumes_to_the_same_weights_unless_its_encoder_has_changed(
    secure, secure_reference, encoder, tmp_path
):
    copy, resume = shutil.copytree(encoder, tmp_path / "encoder"), {"resume": True}
    with pytest.raises(NodeFailure, match="saved after step 8"):
        simulate(
            secure, failing_at(kinds.MASKED, 14), encoder=str(copy), out=(run := tmp_path / "run")
        )
    with pytest.raises(AbsaError, match="compare-alone would show"):
        simulate(resume, compare_alone=True, out=run)

    other_weights(copy)
    with pytest.raises(AbsaError, match="does not fit the encoder"):
        simulate(resume, out=run)
    shutil.copy(encoder / "model.safetensors", copy)
    (file := copy / "tokenizer.json").write_text(file.read_text().replace('"soup"', '"broth"'))
    with pytest.raises(AbsaError, match="tokenizer has changed"):
        simulate(resume, out=run)
    shutil.copy(encoder / "tokenizer.json", copy)
    assert_same_run(simulate(resume, out=run), secure_reference)


def other_weights(folder):
    stored = bytearray((folder / "model.safetensors").read_bytes())
    stored[len(stored) // 2] ^= 1
    (folder / "model.safetensors").write_bytes(stored)


@pytest.mark.parametrize("stage", STAGES)
def test_four_nodes_survive_losing_one(stage, secure, sites, rounds, tmp_path):
    grid = sites(dying("laptops", stage, 1), names=FOUR)
    result = metrics(serve(grid, secure, max_steps=4, node_timeout=0.1, out=tmp_path))
    assert [len(parts) for _, parts in rounds] == [4 if stage == kinds.UNMASK else 3, 3]
    for mean, parts in rounds:
        assert_plain_mean(mean, parts)
    # Only a loss before any training makes them exchange keys again.
    assert result["training"]["repeated_sums"] == (stage in STAGES[:2])
    assert result["nodes"]["laptops"]["missed"]["train_examples"] > 0
    assert "laptops was away" in result["warnings"][0]


@pytest.mark.parametrize("stage", STAGES[1:])
def test_three_nodes_repeat_the_round(stage, secure, sites, rounds, tmp_path, capsys):
    def fault(grid, *now):
        if now == ("laptops", stage, 1):
            grid.restart("laptops")

    result = metrics(serve(sites(fault), secure, max_steps=2, out=tmp_path))
    assert "The round from step 1 failed" in capsys.readouterr().out
    assert "A secure sum failed and was repeated 1 time." in result["warnings"]
    assert (len(rounds), result["training"]["steps"]) == (1, 2)
    assert not any(node["missed"]["train_examples"] for node in result["nodes"].values())
    mean, parts = rounds[0]
    assert_plain_mean(mean, parts[-3:])
    if stage == kinds.UNMASK:  # Or the two sums could be subtracted.
        assert not np.allclose(parts[0][1], parts[3][1])


def test_three_nodes_never_go_on_as_two(secure, sites, tmp_path):
    grid = sites(dying("films", kinds.MASKED, 2))
    with pytest.raises(NodeFailure, match=r"(?s)Too few nodes.*needs 3.*saved after step 2"):
        serve(grid, secure, max_steps=4, wait=0.2, min_nodes=1, out=tmp_path)
    assert grid.seen.count(("laptops", kinds.UNMASK)) == 1
    serve(sites(), {"resume": True, "out": tmp_path})
    assert metrics(tmp_path)["training"]["steps"] == 4


def test_the_server_keeps_to_a_nodes_own_minimum(secure, sites, tmp_path, capsys):
    own = {"films": {"min-peers": 3}}
    grid = sites(dying("laptops", kinds.MASKED, 1), names=FOUR, own=own)
    with pytest.raises(NodeFailure, match="needs 4"):
        serve(grid, secure, wait=0.2, out=tmp_path / "four")
    with pytest.raises(NodeFailure, match="films to join"):
        serve(sites(own=own), secure, wait=0.2, out=tmp_path / "three")
    assert "films joins only sums with 3 other nodes" in capsys.readouterr().out


def test_a_sum_that_keeps_failing_is_reported(secure, tmp_path):
    tap = altering("masked", lambda masked: masked + np.uint32(1))
    with pytest.raises(NodeFailure, match=r"step 1 failed: the masks did not cancel.*attempt 5"):
        simulate(secure, tap, max_steps=1, out=tmp_path)
    assert not (tmp_path / "metrics.json").exists()


@pytest.mark.parametrize(
    ("field", "value", "fault"),
    [
        ("pk1", "AAAA", "public keys that its peers cannot use"),
        ("dsts", [1, 2], "key shares for others than its peers"),
        ("nids", [], "other key shares than it was asked for"),
        ("shares", ["AAAA"] * 3, "do not fit together"),
    ],
)
def test_a_wrong_answer_is_named(field, value, fault, secure, tmp_path):
    def tap(message, context):
        fields, arrays = records.unpack(app(message, context).content)
        fields |= {field: value} if field in fields else {}
        return Message(records.pack(fields, arrays), reply_to=message)

    with pytest.raises(NodeFailure, match=fault):
        simulate(secure, tap, max_steps=1, out=tmp_path)


@pytest.mark.parametrize("side", [secagg_node, secagg_server])
def test_one_side_with_flowers_own_masks_is_noticed(side, secure, monkeypatch, tmp_path):
    monkeypatch.setattr(side, "strong_masks", lambda *_: np.errstate())
    with pytest.raises(NodeFailure, match="other masks than this node draws"):
        simulate(secure, out=tmp_path)


def test_masks_depend_on_the_whole_seed():
    """Flower's generator takes these two seeds for the same."""
    seeds = bytes(32), bytes([1, 0, 0, 0, 1]) + bytes(27)
    flowers = [
        secagg_node.MOD.pseudo_rand_gen(seed, secagg_masks.MODULUS, [(99,)]) for seed in seeds
    ]
    ours = [secagg_masks.draw(seed, secagg_masks.MODULUS, [(99,)]) for seed in seeds]
    assert np.equal(*flowers).all()
    assert not np.equal(*ours).any()


def test_every_number_of_nodes_gets_terms_that_its_nodes_accept():
    for nodes in range(3, 101):
        for least in range(3, nodes + 1):
            shares, threshold = key_sharing(nodes, least)
            assert max(least, shares // 2 + 1) <= threshold <= shares <= nodes
            assert shares == nodes or (shares % 2 and threshold > shares // 2 + 1)


def test_the_modes_do_not_mix(exact, secure, sites, tmp_path, capsys):
    for grid, base in ((sites(), exact), (Sites(), secure)):
        with pytest.raises(NodeFailure, match="Too few nodes"):
            serve(grid, base, wait=0.2, out=tmp_path)
        assert {kind for _, kind in grid.seen} == {kinds.MARKS, kinds.HELLO, kinds.SHUTDOWN}
    said = capsys.readouterr().out
    assert "films has agreed to secure mode only, and this run is in split mode" in said
    assert "films has agreed to split mode only" in said


def test_a_node_with_another_encoder_takes_the_servers(secure, sites, encoder, tmp_path, capsys):
    other_weights(copy := shutil.copytree(encoder, tmp_path / "encoder"))
    other_kind = save_encoder(tmp_path / "roberta", "roberta")
    own = {"films": {"encoder": str(copy)}, "laptops": {"encoder": str(other_kind)}}
    serve(sites(own=own), secure, max_steps=1, out=tmp_path / "run")
    said = " ".join(capsys.readouterr().out.split())
    assert f"{other_kind} is not the run's encoder" in said
    assert f"{copy} is not" not in said
    assert not metrics(tmp_path / "run")["warnings"]


@pytest.mark.parametrize(("kind", "memory"), [("roberta", "off"), ("distilbert", "pretrained")])
def test_other_encoders_learn_and_go_on_learning(kind, memory, secure, tmp_path):
    given = secure | {"precision": "fp32", "max_steps": 2, "memory": memory, "dev_share": 0}
    if memory == "off":
        del given["topics"]
    folder = save_encoder(tmp_path / kind, kind)
    first = simulate(given, encoder=str(folder), out=tmp_path / "first")
    given = {name: given[name] for name in given.keys() - {"encoder", "topics"}}
    second = simulate(given, start_from=first, out=tmp_path / "second")
    assert metrics(second)["losses"][0]["loss"] < metrics(first)["losses"][0]["loss"]
    assert last_weights(second)["shared"].any()


def test_a_node_that_outweighs_the_rest_is_named(secure, tmp_path):
    for name in "ab":
        lines = "".join(f"$T$ number {name} {n}\nsoup\n{n % 3 - 1}\n" for n in range(6))
        (tmp_path / f"{name}.txt").write_text(lines)
    data = [tmp_path / "a.txt", tmp_path / "b.txt", SAMPLE / "films"]
    run = simulate(secure, data=data, batch_size=4, max_steps=2, out=tmp_path / "run")
    assert "node-3 holds 93% of the training examples" in metrics(run)["warnings"][-1]
    # The small nodes have no turn in the first two steps, yet each adds an example to the sum.
    training = metrics(run)["training"]
    assert training["examples_per_second"] * training["seconds"] == pytest.approx(7 + 2)


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        (["--mode", "secure", "--nodes", 2], "takes 3 to 100 nodes, not 2"),
        (["--mode", "secure", "--nodes", 101], "takes 3 to 100 nodes, not 101"),
        (["--mode", "secure", "--window", 4], "window is for split mode"),
        (["--mode", "secure", "--compare-alone"], "one node's update"),
        (["--round-steps", 4], "round-steps is for secure mode"),
        (["--label-epsilon", 0], "label-epsilon: Input should be greater"),
        (["--label-epsilon", "nan"], "label-epsilon:"),
        (["--redact-terms", "nowhere.txt"], "nowhere.txt is missing"),
    ],
)
def test_settings_that_cannot_work_are_refused(arguments, fault, tmp_path):
    done = command("simulate", *arguments, "--out", tmp_path)
    assert (done.returncode, fault in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize(
    ("changes", "room", "fault"),
    [
        ({"rank": 256}, 10**6, "adapters would not fit.*--rank"),
        ({}, 200_000, "topic memory would not fit.*--vocab-size"),
        (
            {"mode": "split", "rank": None, "round_steps": None, "update_bits": None},
            1000,
            "vocabulary would not fit",
        ),
    ],
)
def test_a_message_too_large_is_found_before_any_node_is_asked(
    changes, room, fault, secure, sites, monkeypatch, tmp_path
):
    monkeypatch.setattr(records, "MAX_BYTES", 2**20 + room)
    with pytest.raises(AbsaError, match=fault):
        serve(grid := sites(), secure | changes, find_aspects=False, out=tmp_path)
    assert not grid.seen


@pytest.mark.parametrize("frozen_a", [True, False])
def test_the_size_of_the_adapters_is_known_before_they_exist(
    frozen_a, secure, monkeypatch, tmp_path
):
    settings = resolve_settings(secure | {"frozen_a": frozen_a, "frozen_layers": 1})
    bundle, settings, _ = load_model(settings, RunFolder(tmp_path), POLARITY)
    freeze_lower_layers(bundle.classifier.encoder, 1)
    start, sizes = start_files(bundle, settings, settings.mode).weights, []
    spec = model_spec(bundle, settings, settings.mode, start)
    monkeypatch.setattr(records, "check_fits", lambda size, *_: sizes.append(size))
    check_messages_fit(bundle, spec)
    assert (
        sizes[0]
        == Aggregator(bundle, spec, settings, None, False, "").offer().whole["weights"].nbytes
    )


def test_a_healthy_run_does_not_say_that_it_will_stop(monkeypatch, capsys):
    monkeypatch.setattr("server_app.nodes.transport._FIRST_REMINDER_SECONDS", 0)
    deadline = Deadline(600, 3600, "to answer", "")
    with printing_events():
        assert deadline.keep_waiting(["north"], enough=False, working=True)
        assert not capsys.readouterr().out
        assert deadline.keep_waiting(["north"], enough=False, working=False)
    assert "Then the run stops" in capsys.readouterr().out


def test_a_small_node_gets_its_floors_and_a_large_one_is_warned(
    secure, sites, rounds, tmp_path, capsys, monkeypatch
):
    lines = "".join(f"$T$ number {n}\nsoup\n{n % 3 - 1}\n" for n in range(12))
    (file := tmp_path / "small.txt").write_text(lines)
    taken, batches = [], Round.batches
    monkeypatch.setattr(Round, "batches", lambda *given: taken.append(batches(*given)) or taken[-1])
    own = {"laptops": {"min-weight": 0.9, "min-round-examples": 5}}
    grid = sites(data={"laptops": file, "restaurants": file}, own=own)
    serve(grid, secure, batch_size=4, max_steps=2, out=tmp_path / "run")
    assert [len(set(np.concatenate(one))) for one in taken] == [8, 5, 8]
    ((mean, parts),) = rounds
    (large, _, small), changes, _ = zip(*parts, strict=True)
    expected = np.average(changes, axis=0, weights=[1, 0.9, (small / large) ** 0.5])
    np.testing.assert_allclose(mean, expected, rtol=0, atol=1e-7)
    said = capsys.readouterr().out
    assert "and 5 of this node's examples" in said
    assert "has the weight 0.90" in said
    assert said.count(f"This node holds {large / (large + 2 * small):.0%} of the training") == 1


@pytest.mark.parametrize(
    ("stopped_at", "calibrated"), [((kinds.UNMASK, 3), False), ((kinds.KEYS, 4), True)]
)
def test_a_calibration_is_never_summed_over_other_nodes(
    stopped_at, calibrated, secure, sites, tmp_path
):
    def stop(grid, *now):  # The sums are a round, the dev counts, the calibration and the test's.
        if now == ("restaurants", *stopped_at):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        serve(sites(stop, names=FOUR, pooled=True), secure, max_steps=1, out=tmp_path)
    grid = sites(names=FOUR, down=["laptops"], pooled=True)
    result = metrics(serve(grid, {"resume": True}, out=tmp_path))
    assert grid.seen.count(("films", kinds.UNMASK)) == 1  # That is for the test's counts.
    assert bool(result["calibration"]) == calibrated
    assert any("not calibrated" in one for one in result["warnings"]) != bool(result["calibration"])
    assert "had the best mean dev F1" in (tmp_path / "report.html").read_text()


def test_a_node_that_returns_stays_out_of_a_calibration_that_began_without_it(
    secure, sites, tmp_path
):
    def fault(grid, *now):
        if now == ("laptops", kinds.MASKED, 1):
            grid.down.add("laptops")
        if now == ("restaurants", kinds.UNMASK, 2):  # That is the calibration's.
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        serve(sites(fault, names=FOUR), secure, max_steps=1, out=tmp_path)
    assert metrics(serve(grid := sites(names=FOUR), {"resume": True}, out=tmp_path))["calibration"]
    assert {name for name, kind in grid.seen if kind in STAGES} == {*FOUR} - {"laptops"}


@pytest.mark.parametrize("nodes", [10, 20, 50, 100])
def test_the_ring_survives_the_loss_of_a_fifth_of_its_nodes(nodes):
    shares, threshold = key_sharing(nodes, 3)
    stay = np.random.default_rng(0).permuted(
        np.tile(np.arange(nodes) >= nodes // 5, (2000, 1)), axis=1
    )
    left = sum(np.roll(stay, shift, axis=1) for shift in range(shares))
    assert np.mean((left < threshold).any(axis=1)) <= 0.01
    assert shares <= 31


def test_a_run_that_diverges_is_not_told_to_resume(secure, tmp_path):
    with pytest.raises(AbsaError, match=r"not finite.*--overwrite") as failure:
        simulate(secure, learning_rate=1e30, precision="fp32", out=tmp_path)
    assert "--resume" not in str(failure.value)
