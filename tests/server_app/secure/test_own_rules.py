"""What a researcher can change in secure mode: the partition, FedProx, and the aggregation."""

import numpy as np
import pytest
import torch

from absa_fl.config.resolve import resolve_settings
from absa_fl.core.errors import AbsaError
from absa_fl.model.bundle import ModelBundle
from absa_fl.training.trainer import Trainer
from server_app.nodes.transport import NodeFailure
from tests.support.nodes import failing_at
from tests.support.runs import code_blocks, distance, last_weights, metrics, simulate
from tests.support.tiny import sample_examples


def rule_file(folder, body):
    (folder / "rule.py").write_text(f"def rule(weights, update, state):\n    {body}\n")
    return f"{folder / 'rule.py'}:rule"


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


def test_fedprox_keeps_a_round_nearer_to_its_start(secure, tmp_path):
    def after(name, **changes):
        run = simulate(secure | {"round_steps": 6, "epochs": 1}, out=tmp_path / name, **changes)
        return last_weights(run)["shared"]

    start = after("start", aggregation=rule_file(tmp_path, "return weights"))
    plain, near = (np.linalg.norm(after(f"{mu}", proximal_mu=mu) - start) for mu in (0, 1))
    assert 0 < near < 0.8 * plain


def test_the_usual_rule_written_out_gives_the_usual_run(secure, secure_reference, tmp_path):
    rule = rule_file(tmp_path, "return weights + 2.5 * update")
    run = simulate(secure, aggregation=rule, out=tmp_path / "run")
    assert distance(last_weights(run), last_weights(secure_reference)) < 1e-8


def test_the_manuals_rule_keeps_its_state_across_a_resume(secure, secure_reference, tmp_path):
    (tmp_path / "momentum.py").write_text(code_blocks("docs/training.md", "python")[0])
    given = secure | {"aggregation": f"{tmp_path / 'momentum.py'}:momentum"}
    whole = simulate(given, out=tmp_path / "whole")
    with pytest.raises(NodeFailure):
        simulate(given, failing_at("train.keys", 10), out=tmp_path / "cut")
    resumed = simulate({"resume": True}, out=tmp_path / "cut")
    assert distance(last_weights(resumed), last_weights(whole)) < 1e-8
    assert distance(last_weights(whole), last_weights(secure_reference)) > 1e-4


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("return update[:3]", "did not return an array"),
        ("return weights * float('nan')", "not finite"),
        ("state['seen'] = {}; return weights", r"state\['seen'\] cannot be saved"),
        ("return (", "Cannot load the aggregation rule"),
    ],
)
def test_a_faulty_rule_is_named(body, said, secure, tmp_path):
    with pytest.raises(AbsaError, match=said):
        simulate(secure, aggregation=rule_file(tmp_path, body), out=tmp_path / "run")


def test_both_are_for_secure_mode_and_mu_has_a_limit():
    for given in ({"proximal_mu": 0.1}, {"aggregation": "rule.py:rule"}):
        with pytest.raises(AbsaError, match="is for secure mode"):
            resolve_settings(given)
    with pytest.raises(AbsaError, match="proximal-mu"):
        resolve_settings({"mode": "secure", "proximal_mu": 2})


@pytest.mark.parametrize("changes", [{}, {"find_aspects": True}, {"label_epsilon": 2}], ids=str)
def test_nodes_with_next_to_nothing_train_and_score(changes, secure, tmp_path):
    given = secure | changes | {"partition": "dirichlet:0.01", "nodes": 8, "epochs": 1}
    result = metrics(simulate(given, out=tmp_path))
    held = [
        sum(one["test"] for one in node["examples"].values()) for node in result["nodes"].values()
    ]
    assert min(held) == 0
    assert all(one["test"] for one in result["datasets"].values())
    assert not [warning for warning in result["warnings"] if "was away" in warning]
