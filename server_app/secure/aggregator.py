"""Secure mode's model on the server: the shared weights, moved by the nodes' mean update."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from flwr.app import RecordDict
from torch import Tensor

from absa_fl.arrays import Floats
from absa_fl.config.settings import Settings
from absa_fl.model.adapters import Adapters, encoder_hash
from absa_fl.model.bundle import ModelBundle
from absa_fl.protocol import records
from absa_fl.protocol.records import Arrays
from absa_fl.protocol.secure import HUB_NAME, ModelSpec, update_bound
from server_app.federation import FEWER_WORDS


class Aggregator:
    """Goes `server_rate` times as far as the mean update, which is shorter than any node's own
    because their noise cancels."""

    def __init__(self, bundle: ModelBundle, settings: Settings) -> None:
        assert settings.rank
        assert settings.server_rate
        self.step = self.total_steps = 0  # The second is set once the nodes are known.
        self._bundle, self._settings, self._rate = bundle, settings, settings.server_rate
        self._encoder_hash = encoder_hash(bundle.classifier.encoder)
        torch.manual_seed(settings.seed + 1)  # The seed itself has made the head.
        self._adapters = Adapters(bundle.classifier, settings.rank, bundle.limits().words)
        self._frozen = {name: w.numpy() for name, w in self._adapters.frozen_memory().items()}
        self._vector = self._adapters.read()
        self._dtype = np.float64 if settings.precision == "fp64" else np.float32
        self.size = len(self._vector)
        records.check_fits(self.arrays()["weights"].nbytes, "The adapters", "Lower --rank.")
        self.blueprint, self.vocabulary = self._blueprint(), bundle.featurizer().vocabulary_digest
        records.check_fits(records.size(self.blueprint), "The topic memory", FEWER_WORDS)

    def _blueprint(self) -> RecordDict:
        settings, topics = self._settings, self._bundle.topics
        on_hub = re.match(HUB_NAME, settings.encoder) and not Path(settings.encoder).is_dir()
        plan = ModelSpec(
            featurizer=self._bundle.featurizer(),
            encoder=settings.encoder if on_hub else None,
            encoder_hash=self._encoder_hash,
            shapes=self._adapters.shapes,
            **settings.model_dump(include=ModelSpec.model_fields.keys() - {"encoder"}),
        )
        start = {"w_phi": topics.w_phi} if topics else {}
        return records.pack(plan.model_dump(mode="json"), self._frozen | start)

    def arrays(self) -> Arrays:
        return {"weights": self._vector.astype(self._dtype)}

    def bound(self, steps: int) -> float:
        settings = self._settings
        return update_bound(steps, settings.learning_rate, settings.weight_decay, self._vector)

    def update(self, mean: Floats, steps: int) -> None:
        self._vector = self._vector + self._rate * mean
        self.step += steps

    def merge(self) -> None:
        """The bundle becomes an ordinary model, with the present weights."""
        self._adapters.write(self._vector)
        self._adapters.merge()

    def weights(self) -> dict[str, Tensor]:
        return {"shared": torch.from_numpy(self._vector), "frozen_sha256": self._frozen_hash()}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        if not weights["frozen_sha256"].equal(self._frozen_hash()):
            raise RuntimeError("The adapters were trained on other frozen weights.")
        self._vector = weights["shared"].numpy()

    def moments(self) -> dict[str, Tensor]:
        return {}

    def restore(self, step: int, moments: Mapping[str, Tensor]) -> None:
        self.step = step

    def _frozen_hash(self) -> Tensor:
        digest = hashlib.sha256(self._encoder_hash.encode())
        for array in self._frozen.values():
            digest.update(array.tobytes())
        return torch.tensor(list(digest.digest()), dtype=torch.uint8)
