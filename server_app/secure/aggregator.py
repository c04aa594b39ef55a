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
from absa_fl.config.settings import SecureSettings, Settings
from absa_fl.model.adapters import Adapters, encoder_hash
from absa_fl.model.bundle import ModelBundle
from absa_fl.protocol import kinds, records
from absa_fl.protocol.records import Arrays
from absa_fl.protocol.secure import HUB_NAME, ModelSpec, update_bound
from server_app.mode import FEWER_WORDS
from server_app.secure.own_rule import aggregation_rule, apply_rule


class Aggregator:
    """Holds the shared weights as one vector, and moves it by the nodes' mean update.

    It goes `server_rate` times as far as that mean, which is shorter than any one node's update
    because their noise cancels. A researcher's own `aggregation` rule takes the place of that step.
    """

    def __init__(
        self, bundle: ModelBundle, settings: Settings, own: SecureSettings, adapt_embeddings: bool
    ) -> None:
        self.step = self.total_steps = 0  # The second is set once the nodes are known.
        self._optimizer, self._rate = settings.optimizer, own.server_rate
        self._encoder_hash = encoder_hash(bundle.classifier.encoder)
        torch.manual_seed(settings.seed + 1)  # The seed itself has made the head.
        words = bundle.limits().words
        self._adapters = Adapters(bundle.classifier, own.rank, words, adapt_embeddings)
        self._frozen = {name: w.numpy() for name, w in self._adapters.frozen_memory().items()}
        self._vector = self._start = self._adapters.read()
        self._rule = aggregation_rule(own.aggregation)
        self._rule_state: dict[str, Floats] = {}
        self._dtype = np.float64 if settings.hardware.precision == "fp64" else np.float32
        self.size = len(self._vector)
        largest = self.with_start() if settings.model.start_from else self.arrays()
        size = sum(array.nbytes for array in largest.values())
        records.check_fits(size, "The adapters", "Lower --rank.")
        self.spec = self._spec(bundle, settings, own)  # The content of a `PREPARE` message.
        records.check_fits(records.size(self.spec), "The topic memory", FEWER_WORDS)

    def _spec(self, bundle: ModelBundle, settings: Settings, own: SecureSettings) -> RecordDict:
        model = settings.model
        on_hub = re.match(HUB_NAME, model.encoder) and not Path(model.encoder).is_dir()
        spec = ModelSpec(
            featurizer=bundle.featurizer(),
            hold_out=settings.federation.hold_out,
            find_aspects=model.find_aspects,
            encoder=model.encoder if on_hub else None,
            encoder_revision=model.encoder_revision,
            encoder_hash=self._encoder_hash,
            pooling=model.pooling,
            rank=own.rank,
            proximal_mu=own.proximal_mu or 0,
            shapes=self._adapters.shapes,
            precision=settings.hardware.precision,
            dropout=model.dropout,
            **settings.optimizer.model_dump(exclude={"layer_decay"}),
        )
        start = {"w_phi": bundle.topics.w_phi} if bundle.topics else {}
        return records.pack(spec.model_dump(mode="json"), self._frozen | start)

    def arrays(self) -> Arrays:
        return {"weights": self._vector.astype(self._dtype)}

    def with_start(self) -> Arrays:
        """Return the present weights, and as their baseline those that the run began with."""
        return self.arrays() | {kinds.BASELINE + "weights": self._start.astype(self._dtype)}

    def bound(self, steps: int) -> float:
        return update_bound(steps, self._optimizer, self._vector)

    def update(self, mean: Floats, steps: int) -> None:
        if self._rule:
            self._vector = apply_rule(self._rule, self._vector, mean, self._rule_state)
        else:
            self._vector = self._vector + self._rate * mean
        self.step += steps

    def merge(self) -> None:
        """Turn the bundle into an ordinary model with the present weights."""
        self._adapters.write(self._vector)
        self._adapters.merge()

    def weights(self) -> dict[str, Tensor]:
        return {"shared": torch.from_numpy(self._vector), "frozen_sha256": self._frozen_hash()}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        if not weights["frozen_sha256"].equal(self._frozen_hash()):
            raise RuntimeError("The adapters were trained on other frozen weights.")
        self._vector = weights["shared"].numpy()

    def optimizer_state(self) -> dict[str, Tensor]:
        return {name: torch.tensor(array) for name, array in self._rule_state.items()}

    def restore(self, step: int, optimizer_state: Mapping[str, Tensor]) -> None:
        self.step = step
        self._rule_state = {name: tensor.numpy() for name, tensor in optimizer_state.items()}

    def _frozen_hash(self) -> Tensor:
        digest = hashlib.sha256(self._encoder_hash.encode())
        for array in self._frozen.values():
            digest.update(array.tobytes())
        return torch.tensor(list(digest.digest()), dtype=torch.uint8)
