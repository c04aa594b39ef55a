"""Secure mode's model on the server: the shared weights, moved by the nodes' mean update."""

import hashlib
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from absa_fl.arrays import Floats
from absa_fl.config.settings import SecureSettings, Settings
from absa_fl.model.adapters import Adapters, freeze_word_tables
from absa_fl.model.bundle import ModelBundle
from absa_fl.protocol import kinds, records
from absa_fl.protocol.records import Arrays
from absa_fl.protocol.secure import update_bound
from absa_fl.protocol.weights import Change, digest_of
from server_app.mode import FEWER_WORDS
from server_app.secure.model_spec import model_spec
from server_app.secure.own_rule import aggregation_rule, apply_rule
from server_app.secure.weight_feed import Offer


class Aggregator:
    """Holds the shared weights as one vector, and moves it by the nodes' mean update.

    It goes `server_rate` times as far as that mean, which is shorter than any one node's update
    because their noise cancels. A researcher's own `aggregation` rule takes the place of that step.

    If updates are rounded, so is the step, which the nodes can then be sent in few bits. What the
    rounding leaves out is added to the next step.
    """

    def __init__(
        self, bundle: ModelBundle, settings: Settings, own: SecureSettings, adapt_embeddings: bool
    ) -> None:
        self.step = self.total_steps = 0  # The second is set once the nodes are known.
        self._rate = own.server_rate
        spec = model_spec(bundle, settings, own, {})
        torch.manual_seed(settings.seed + 1)  # The seed itself has made the head.
        words = bundle.limits().words
        freeze_word_tables(bundle.classifier, words)
        self._adapters = Adapters(
            bundle.classifier, spec.rank, spec.frozen_layers, spec.frozen_a, adapt_embeddings
        )
        self._frozen = {name: w.numpy() for name, w in self._adapters.frozen_memory().items()}
        self._vector = self._start = self._adapters.read()
        self._rule = aggregation_rule(own.aggregation)
        self._rule_state: dict[str, Floats] = {}
        self.size = len(self._vector)
        self._unsent: Floats = np.zeros(self.size)
        self._last_change: dict[bytes, Arrays] = {}  # Under the digest of the weights before it.
        self.spec = spec.model_copy(update={"shapes": self._adapters.shapes})
        largest = self.with_start() if settings.model.start_from else self.arrays()
        size = sum(array.nbytes for array in largest.values())
        records.check_fits(size, "The adapters", "Lower --rank.")
        start = {"w_phi": bundle.topics.w_phi} if bundle.topics else {}
        if self.spec.rounds_updates and not settings.model.start_from:
            for name, array in self._frozen.items():
                if words in array.shape and name != "memory.w_phi" and array.dtype.kind == "f":
                    # It is large and still random, so 16 bits will do, here and on the nodes.
                    array[...] = start[name] = array.astype(np.float16)
        self.prepare = records.pack(self.spec.model_dump(mode="json"), self._frozen | start)
        records.check_fits(records.size(self.prepare), "The topic memory", FEWER_WORDS)

    def arrays(self) -> Arrays:
        return {"weights": self._vector.astype(self.spec.dtype)}

    def with_start(self) -> Arrays:
        """Return the present weights, and as their baseline those that the run began with."""
        return self.arrays() | {kinds.BASELINE + "weights": self._start.astype(self.spec.dtype)}

    def offer(self) -> Offer:
        whole = self.arrays()
        digest = digest_of(whole["weights"])
        shorter = {held: change | {"digest": digest} for held, change in self._last_change.items()}
        if self.spec.rounds_updates:  # Otherwise a node keeps no weights.
            shorter[digest.tobytes()] = {"digest": digest}
        return Offer(digest.tobytes(), whole, shorter)

    def bound(self, steps: range) -> float:
        return update_bound(self.spec, steps, self.total_steps, self._vector)

    def update(self, mean: Floats, steps: int) -> None:
        exact = self._vector + self._unsent
        if self._rule:
            exact = apply_rule(self._rule, exact, mean, self._rule_state)
        else:
            exact = exact + self._rate * mean
        self.step += steps
        if not self.spec.rounds_updates:
            self._vector = exact
            return
        held = self.arrays()["weights"]
        change = Change.nearest(exact - held, self.spec.change_bits)
        self._last_change = {digest_of(held).tobytes(): change.arrays()}
        self._vector = change.applied_to(held).astype(np.float64)
        self._unsent = exact - self._vector

    def merge(self) -> None:
        """Turn the bundle into an ordinary model with the present weights."""
        self._adapters.write(self._vector)
        self._adapters.merge()

    def discard(self) -> None:
        """Take the adapters off the bundle, before they have learnt anything."""
        self._adapters.remove()

    def weights(self) -> dict[str, Tensor]:
        unsent = {"unsent": torch.from_numpy(self._unsent)} if self.spec.rounds_updates else {}
        shared = torch.from_numpy(self._vector)
        return {"shared": shared, "frozen_sha256": self._frozen_hash(), **unsent}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        if not weights["frozen_sha256"].equal(self._frozen_hash()):
            raise RuntimeError("The adapters were trained on other frozen weights.")
        self._vector, self._last_change = weights["shared"].numpy(), {}
        if self.spec.rounds_updates:
            self._unsent = weights["unsent"].numpy()

    def optimizer_state(self) -> dict[str, Tensor]:
        return {name: torch.tensor(array) for name, array in self._rule_state.items()}

    def restore(self, step: int, optimizer_state: Mapping[str, Tensor]) -> None:
        self.step = step
        self._rule_state = {name: tensor.numpy() for name, tensor in optimizer_state.items()}

    def _frozen_hash(self) -> Tensor:
        digest = hashlib.sha256(self.spec.encoder_hash.encode())
        for array in self._frozen.values():
            digest.update(array.tobytes())
        return torch.tensor(list(digest.digest()), dtype=torch.uint8)
