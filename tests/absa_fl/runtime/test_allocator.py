import platform
import resource
from pathlib import Path

import numpy as np
import pytest

from absa_fl.config.resolve import resolve_settings
from absa_fl.runtime.allocator import tune_allocator
from absa_fl.tasks.loss import cross_entropy
from absa_fl.training.trainer import Trainer
from tests.support.models import build
from tests.support.tiny import sample_examples


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_training_keeps_freed_memory_for_twenty_steps(encoder, topic_file):
    tune_allocator()
    bundle = build(encoder, topic_file, "fp32")
    trainer = Trainer(bundle.classifier, resolve_settings({}).optimizer, seed=0, total_steps=20)
    inputs, resident = bundle.featurizer().encode(sample_examples()[:2]), []
    np.ones(400 * 2**20, dtype=np.int8)
    for _ in range(20):
        trainer.backward(cross_entropy(trainer.forward(inputs), np.array([0, 1])).gradient)
        resident.append(resident_mib())
    assert resident[-1] < min(resident[:-1]) - 300
