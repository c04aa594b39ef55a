"""What a researcher can change in secure mode: the partition, FedProx, and the aggregation."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from absa_fl.config.resolve import resolve_settings
from absa_fl.core.errors import AbsaError
from absa_fl.data.pinned import SAMPLE
from absa_fl.model.bundle import ModelBundle
from absa_fl.training.trainer import Trainer
from server_app.nodes.transport import NodeFailure
from tests.support.nodes import failing_at
from tests.support.runs import code_blocks, distance, last_weights, metrics, simulate
from tests.support.tiny import sample_examples


def rule_file(folder, body):
    (folder / "rule.py").write_text(f"def rule(weights, update, state):\n    {body}\n")
    return f"{folder / 'rule.py'}:rule"


@pytest.fixture(scope="module")
def short(secure):
    """Two rounds of three steps on one small data set, and no dev data."""
    films = {"data": [SAMPLE / "films"], "nodes": 3}
    return secure | films | {"batch_size": 12, "round_steps": 3, "max_steps": 6, "dev_share": 0}


@pytest.fixture(scope="module")
def usual(short, tmp_path_factory):
    return last_weights(simulate(short, out=tmp_path_factory.mktemp("usual")))


def test_the_proximal_term_is_that_of_the_paper(reference, exact):
    settings, mu = resolve_settings(exact).optimizer, 0.7

    def trained(by_hand):
        bundle = ModelBundle.load(reference)
        model, examples = bundle.classifier.double(), sample_examples()[:8]
        inputs = bundle.featurizer().encode(examples)
        trainer, start = (
            Trainer(model, settings, 0, 4),
            [p.detach().clone() for p in model.parameters()],
        )
        trainer.stay_near_present_weights(0 if by_hand else mu)
        for _ in range(3):
            logits = trainer.forward(inputs)
            if by_hand:
                pairs = zip(model.parameters(), start, strict=True)
                sum(mu / 2 * ((p - first) ** 2).sum() for p, first in pairs).backward()
            trainer.backward(
                model.task.loss(logits, np.array([e.label for e in examples])).gradient
            )
        return torch.cat([p.detach().ravel() for p in model.parameters()])

    torch.testing.assert_close(trained(by_hand=False), trained(by_hand=True), rtol=0, atol=1e-7)


def test_the_usual_rule_written_out_gives_the_usual_run_and_fedprox_stays_nearer_its_start(
    short, usual, tmp_path
):
    body = "state.setdefault('start', weights); return weights + 2.5 * update"
    run = simulate(short, aggregation=rule_file(tmp_path, body), out=tmp_path / "rule")
    assert distance(last_weights(run), usual) < 1e-8

    start = load_file(run / "checkpoint.safetensors")["moments/start"]
    near = last_weights(simulate(short, proximal_mu=1, out=tmp_path / "near"))
    moved = [np.linalg.norm(weights["shared"] - start) for weights in (near, usual)]
    assert 0 < moved[0] < 0.9 * moved[1]


def test_the_manuals_rule_keeps_its_state_across_a_resume(short, usual, tmp_path):
    (tmp_path / "momentum.py").write_text(code_blocks("docs/training.md", "python")[0])
    given = short | {"aggregation": f"{tmp_path / 'momentum.py'}:momentum"}
    whole = simulate(given, out=tmp_path / "whole")
    with pytest.raises(NodeFailure):
        simulate(given, failing_at("train.keys", 4), out=tmp_path / "cut")
    resumed = simulate({"resume": True}, out=tmp_path / "cut")
    assert distance(last_weights(resumed), last_weights(whole)) < 1e-8
    assert distance(last_weights(whole), usual) > 1e-4


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("return update[:3]", "did not return an array"),
        ("return weights * float('nan')", "not finite"),
        ("state['seen'] = {}; return weights", r"state\['seen'\] cannot be saved"),
        ("return (", "Cannot load the aggregation rule"),
    ],
)
def test_a_faulty_rule_is_named(body, said, short, tmp_path):
    with pytest.raises(AbsaError, match=said):
        simulate(short, aggregation=rule_file(tmp_path, body), max_steps=1, out=tmp_path / "run")


def test_both_are_for_secure_mode_and_mu_has_a_limit():
    for given in ({"proximal_mu": 0.1}, {"aggregation": "rule.py:rule"}):
        with pytest.raises(AbsaError, match="is for secure mode"):
            resolve_settings(given)
    with pytest.raises(AbsaError, match="proximal-mu"):
        resolve_settings({"mode": "secure", "proximal_mu": 2})


def test_nodes_with_next_to_nothing_and_label_noise_train_and_score(secure, tmp_path):
    given = secure | {"label_epsilon": 2, "partition": "dirichlet:0.01", "nodes": 8, "max_steps": 2}
    result = metrics(simulate(given, out=tmp_path))
    held = [
        sum(one["test"] for one in node["examples"].values()) for node in result["nodes"].values()
    ]
    assert min(held) == 0
    assert all(one["test"] for one in result["datasets"].values())
    assert not [warning for warning in result["warnings"] if "was away" in warning]
