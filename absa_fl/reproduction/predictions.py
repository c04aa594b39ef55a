"""A finished run's answer to each test example, which pairing needs and no node reports."""

from typing import Literal, cast

import numpy as np
from pydantic import BaseModel, ConfigDict

from absa_fl.config.choices import SplitPrecision
from absa_fl.config.memory_class import class_of
from absa_fl.config.settings import Settings
from absa_fl.data.datasets import node_part
from absa_fl.data.document import Example, polarity_examples
from absa_fl.errors import AbsaError
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.hardware import choose_device, place_as_trained
from absa_fl.runs.datasets import benchmarks
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.schema import Metrics
from absa_fl.runtime import events
from absa_fl.storage.versioned import read_json, write_json

_VERSION = 1
_REMEDY = "Remove it, and it is written again from the run's model."

Tests = dict[str, list[Example]]  # By benchmark.
Polarities = dict[str, list[Literal[0, 1, 2]]]


class _Stored(BaseModel):
    model_config = ConfigDict(strict=True)

    polarities: Polarities


def held_out() -> Tests:
    """Return each benchmark's test examples, in the order in which the nodes hold them."""
    return {
        name: polarity_examples(splits["test"])
        for name, splits in node_part(benchmarks(), 0, 1).items()
    }


def predictions(settings: Settings, tests: Tests) -> Polarities:
    """Return a run's test predictions. Once they are stored in its folder, it needs no model."""
    folder = RunFolder(settings.output.out)
    if not folder.predictions.exists():
        write_json(folder.predictions, _VERSION, _predict(folder, settings, tests))
    stored = read_json(folder.predictions, _VERSION, _Stored, _REMEDY).polarities
    if any(len(stored.get(name, ())) != len(examples) for name, examples in tests.items()):
        raise AbsaError(f"{folder.predictions} does not fit the test sets. {_REMEDY}")
    return stored


def _predict(folder: RunFolder, settings: Settings, tests: Tests) -> _Stored:
    """Predict in the run's own precision and batches, so that they add up to its scores."""
    bundle = ModelBundle.load(folder.model, class_of(settings.model.memory_class))
    precision = cast(SplitPrecision, Metrics.read(folder.metrics).training.precision)
    place_as_trained(bundle.classifier, choose_device(settings.hardware.device), precision)
    events.info(f"Pairing the test predictions of {folder.path.name}")
    inputs = bundle.featurizer().encode([example for one in tests.values() for example in one])
    ends = np.cumsum([len(one) for one in tests.values()])
    parts = np.split(bundle.classifier.infer(inputs).logits.argmax(axis=1), ends[:-1])
    return _Stored(polarities={name: one.tolist() for name, one in zip(tests, parts, strict=True)})
