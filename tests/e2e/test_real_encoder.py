"""A pretrained encoder, which no tiny random one can stand in for, learns in both modes."""

import numpy as np
import pytest
from scipy.stats import binomtest

from tests.support.runs import absa_fl, metrics

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("mode", ["split", "secure"])
def test_minilm_beats_chance_on_held_out_data(mode, real_data, topic_file, with_the_hub, tmp_path):
    flags = ["--preset", "quick", "--mode", mode, "--benchmark", "REST14", "--nodes", 3]
    flags += ["--topics", topic_file, "--max-steps", 64, "--batch-size", 16, "--dev-share", 0]
    flags += ["--precision", "fp32", "--no-aspect-segment", "--out", tmp_path]
    done = absa_fl("simulate", *flags, env=with_the_hub | {"ABSA_FL_DATA": str(real_data)})
    assert done.returncode == 0, done.stderr
    confusion = np.array(metrics(tmp_path)["datasets"]["REST14"]["test"]["confusion"])
    commonest = confusion.sum(axis=1).max() / confusion.sum()  # No guess is right more often.
    assert binomtest(confusion.trace(), confusion.sum(), commonest, "greater").pvalue < 1e-3
