import ctypes
import platform
import resource
from pathlib import Path

import numpy as np
import pytest

from absa_fl.config.resolve import resolve_settings
from absa_fl.core import environment
from absa_fl.tasks.base import cross_entropy
from absa_fl.training.trainer import Trainer
from tests.support.models import build
from tests.support.tiny import sample_examples


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_training_keeps_freed_memory_until_the_process_has_grown(encoder, topic_file, monkeypatch):
    environment.tune_allocator()
    monkeypatch.setattr(environment, "_needed_pages", None)
    bundle = build(encoder, topic_file, "fp32")
    trainer = Trainer(bundle.classifier, resolve_settings({}).optimizer, seed=0, total_steps=60)
    inputs = bundle.featurizer().encode(sample_examples()[:2])

    def released_by_twenty_steps():
        before = resident_mib()
        for _ in range(20):
            trainer.backward(cross_entropy(trainer.forward(inputs), np.array([0, 1])).gradient)
        return before - resident_mib()

    ctypes.CDLL(None).malloc_trim(0)  # Earlier tests may have left much free memory.
    np.ones(300 * 2**20, dtype=np.int8)
    assert released_by_twenty_steps() < 100
    assert released_by_twenty_steps() < 100
    np.ones(int(500 + resident_mib() / 8) * 2**20, dtype=np.int8)
    assert released_by_twenty_steps() > 300


def test_mlflows_telemetry_is_switched_off_by_the_product(monkeypatch):
    from mlflow.telemetry import utils

    monkeypatch.setattr(utils, "_IS_IN_CI_ENV_OR_TESTING", False)
    for name in ("MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK"):
        monkeypatch.delenv(name, raising=False)
    assert not utils.is_telemetry_disabled()
    environment.switch_off_outside_contact()
    assert utils.is_telemetry_disabled()
