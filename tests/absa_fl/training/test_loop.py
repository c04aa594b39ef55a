"""The loop that trains a student."""

import numpy as np
import pytest
import torch

from absa_fl.config.settings import OptimizerSettings
from absa_fl.core import events, interrupt
from absa_fl.core.errors import Interrupted
from absa_fl.training.checkpoint import Checkpoint
from absa_fl.training.loop import Recipe, fit, label_loss
from tests.support.models import build
from tests.support.tiny import sample_examples

OPTIMIZER = OptimizerSettings(learning_rate=1e-3)


@pytest.fixture
def train(encoder, topic_file):
    """Trains a new model for two epochs of three steps, and returns its weights."""
    examples = sample_examples()[:20]

    def train(checkpoint=None, stop_at=None, error=None):
        bundle, steps = build(encoder, topic_file, dropout=0.1), []
        model, inputs = bundle.classifier, bundle.featurizer().encode(examples)

        def listen(event):
            if isinstance(event, events.Progress):
                steps.append(event.done)
                if event.done == stop_at and error:
                    raise error
                if event.done == stop_at:
                    interrupt.request()

        loss = label_loss(model, np.array([example.label for example in examples]))
        with interrupt.listening(), events.listening(listen):
            fit(model, inputs, loss, Recipe(OPTIMIZER, 3, 8, epochs=2), "Training", checkpoint)
        return model.state_dict(), steps

    return train


def test_each_epoch_is_a_new_shuffle_of_every_example():
    batches = Recipe(OPTIMIZER, seed=1, batch_size=4, epochs=2).batches(9)
    assert [*map(len, batches)] == [4, 4, 1] * 2
    first, second = np.concatenate(batches).reshape(2, 9).tolist()
    assert sorted(first) == sorted(second) == [*range(9)]
    assert first != second
    assert len(Recipe(OPTIMIZER, 1, 4, epochs=2, max_steps=5).batches(9)) == 5


def test_resumed_equals_uninterrupted(train, tmp_path):
    checkpoint = Checkpoint(tmp_path / "checkpoint", every=3600)
    with pytest.raises(Interrupted, match="saved after step 4"):
        train(checkpoint, stop_at=4)
    resumed, steps = train(checkpoint)
    assert steps == [5, 6]
    torch.testing.assert_close(resumed, train()[0], rtol=0, atol=0)


@pytest.mark.parametrize(("every", "first_step"), [(0, 3), (3600, 1)])
def test_a_crash_loses_the_steps_since_the_last_checkpoint(every, first_step, train, tmp_path):
    checkpoint = Checkpoint(tmp_path / "checkpoint", every)
    with pytest.raises(MemoryError):
        train(checkpoint, stop_at=3, error=MemoryError)
    assert train(checkpoint)[1][0] == first_step
