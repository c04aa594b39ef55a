"""A private run's model at step 0, with the directions that the bundled corpus shows in it."""

import copy
import hashlib
import json
import random
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from absa_fl.config.settings import Settings
from absa_fl.core import events
from absa_fl.core.environment import cache_folder
from absa_fl.core.versioned import TensorFormat
from absa_fl.data.base_data import corpus_sentences
from absa_fl.model.adapters import weights_hash
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.hardware import place
from absa_fl.model.subspace import PrivateStart
from absa_fl.runs.metrics import StartOrigin
from absa_fl.tasks.inputs import Inputs
from absa_fl.training.checkpoint import LACKS_HEADS, load_or_train, untaught_heads
from absa_fl.training.directions import find_directions

_RECIPE = 4  # Raise this with any change that should replace the cached starts.
_PROBES = 1200  # The directions are found from so many sentences.


class Start(NamedTuple):
    """A private run's model at step 0.

    Its `origin` is "earlier", which leaves the rest to the model's lineage. Only release 0.2
    trained starts of its own, on "public" data or the "sample".
    """

    origin: StartOrigin
    model: PrivateStart

    def save(self, file: Path) -> None:
        _FORMAT.write(file, {"origin": self.origin}, self.model.arrays())

    @classmethod
    def load(cls, file: Path, model: AspectClassifier) -> "Start":
        """Read the start that was stored for this `model`."""
        fields, arrays = _FORMAT.read(file)
        stored = PrivateStart.from_arrays(arrays)
        if fields.get(LACKS_HEADS):
            heads = {name: w.numpy() for name, w in untaught_heads(model.state_dict()).items()}
            stored = replace(stored, weights=heads | stored.weights)
        return cls(fields["origin"], stored)


def start_for(bundle: ModelBundle, settings: Settings, device: torch.device) -> Start:
    """Take the model as it is, and find its directions. No node's data has a part in that."""
    model, earlier = bundle.classifier, settings.model.start_from
    sentences = random.Random(0).sample(corpus_sentences(), _PROBES)
    probes = model.task.encode_labelled(bundle.featurizer(), sentences).inputs

    def make() -> Start:
        place(probed := copy.deepcopy(model), device, "fp32")
        with events.stage("Directions"):
            directions = find_directions(probed, probes)
        weights = {
            name: weight.numpy().copy()
            for name, weight in model.state_dict().items()
            if not name.startswith("encoder.")
        }
        return Start("earlier", PrivateStart(weights, {}, directions))

    # An earlier model may be confidential, and the key does not cover a memory's code.
    if earlier or settings.model.memory_class:
        return make()
    cached = cache_folder() / "private-starts" / f"{_key(model, probes)}.safetensors"
    return load_or_train(cached, lambda file: Start.load(file, model), make, "directions")


def _key(model: AspectClassifier, probes: Inputs) -> str:
    """Digest all that a start depends on."""
    facts = _RECIPE, type(model.task).__name__, model.pooling, weights_hash(model.state_dict())
    digest = hashlib.sha256(json.dumps(facts).encode())
    for array in probes.arrays().values():
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def _migrate(fields: dict[str, Any], version: int) -> None:
    fields[LACKS_HEADS] = version < 2


_FORMAT = TensorFormat("private start", 2, "Restore it from a copy, or start a new run.", _migrate)
