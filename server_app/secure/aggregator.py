"""Secure mode's model on the server: the shared weights, moved by the nodes' mean update."""

import hashlib
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
from flwr.app import Message, RecordDict
from pydantic import BaseModel
from torch import Tensor

from absa_fl.config.manifest import lineage_of
from absa_fl.config.own_code import load_named
from absa_fl.config.presets import secure_rank
from absa_fl.config.settings import SecureSettings, Settings
from absa_fl.core.arrays import Floats
from absa_fl.core.errors import AbsaError
from absa_fl.federation import kinds, records
from absa_fl.federation.records import Arrays, Parsed
from absa_fl.federation.secure_messages import HUB_NAME, ModelSpec, update_bound
from absa_fl.federation.vectors import Change, digest_of
from absa_fl.model.adapters import Adapters, encoder_hash, freeze_word_tables
from absa_fl.model.bundle import ModelBundle
from server_app.loop import FEWER_WORDS
from server_app.nodes.manager import NodeManager

# MERGED server_app.secure.model_spec:
# How the server describes its model to secure nodes.


def model_spec(
    bundle: ModelBundle, settings: Settings, own: SecureSettings, shapes: dict[str, list[int]]
) -> ModelSpec:
    """Describe a `bundle` whose encoder is still the pretrained one."""
    model, precision = settings.model, settings.hardware.precision
    assert precision != "int8"
    on_hub = re.match(HUB_NAME, model.encoder) and not Path(model.encoder).is_dir()
    return ModelSpec(
        featurizer=bundle.featurizer(),
        find_aspects=model.find_aspects,
        encoder=model.encoder if on_hub else None,
        encoder_revision=model.encoder_revision,
        encoder_hash=encoder_hash(bundle.classifier.encoder),
        pooling=model.pooling,
        rank=own.rank or secure_rank(examples=0),
        frozen_layers=own.frozen_layers or 0,
        frozen_a=own.frozen_a,
        start=lineage_of(model.encoder),
        proximal_mu=own.proximal_mu or 0,
        update_bits=own.update_bits,
        shapes=shapes,
        precision=precision,
        dropout=model.dropout,
        **settings.optimizer.model_dump(exclude={"layer_decay"}),
    )


# MERGED server_app.secure.own_rule:
# A researcher's own aggregation rule. docs/training.md has an example.

# It takes the shared weights, the nodes' mean update and its own state, and returns new weights.
Rule = Callable[[Floats, Floats, dict[str, Floats]], Floats]

_CONTRACT = "It takes (weights, update, state), and returns the new weights."


def aggregation_rule(name: str | None) -> Rule | None:
    if not name:
        return None
    rule = load_named(name, "aggregation rule", "Name it as FILE.py:FUNCTION or MODULE:FUNCTION.")
    if isinstance(rule, type) or not callable(rule):
        raise AbsaError(f"The aggregation rule {name} is not a function. {_CONTRACT}")
    return cast(Rule, rule)


def apply_rule(rule: Rule, weights: Floats, update: Floats, state: dict[str, Floats]) -> Floats:
    """Return the rule's new weights, once they and its `state` are fit for a checkpoint."""
    result = rule(weights.copy(), update, state)
    if not isinstance(result, np.ndarray) or result.shape != weights.shape:
        raise AbsaError(
            f"The aggregation rule did not return an array of {len(weights):,} weights. {_CONTRACT}"
        )
    if not np.isfinite(result).all():
        raise AbsaError(
            "The aggregation rule returned weights that are not finite. Correct it, and add "
            "--resume."
        )
    for key, value in state.items():
        if not isinstance(key, str) or np.asarray(value).dtype.kind not in "iuf":
            raise AbsaError(
                f"The aggregation rule's state[{key!r}] cannot be saved. Keep only numbers and "
                "arrays of numbers there, each under a string."
            )
    return result.astype(np.float64)


# MERGED server_app.secure.weight_feed:
# Sends each node as little of the shared weights as it needs. See protocol/weights.py.


class Offer(NamedTuple):
    """The present weights, in each form that a node may need."""

    digest: bytes
    whole: Arrays
    shorter: Mapping[bytes, Arrays]  # By the digest of the weights that a node must hold.


class WeightFeed:
    """Remembers which weights each node held when it last answered, unless it has restarted."""

    def __init__(self, manager: NodeManager, offer: Callable[[], Offer]) -> None:
        self.manager, self._offer = manager, offer
        self._held: dict[tuple[str, int], bytes] = {}

    def ask(
        self,
        kind: str,
        requests: Mapping[str, BaseModel],
        read: Callable[[str, RecordDict], Parsed],
    ) -> dict[str, Parsed]:
        """Do as `ask_all`, with the weights. A node that fails gets all of them the next time."""
        offer, contents = self._offer(), {}
        for name, request in requests.items():
            arrays = offer.shorter.get(self._held.pop(self._key(name), b""), offer.whole)
            contents[name] = records.pack(request.model_dump(mode="json"), arrays)
        answers = ask_all(self.manager, kind, contents, read)
        self._held |= dict.fromkeys(map(self._key, answers), offer.digest)
        return answers

    def _key(self, name: str) -> tuple[str, int]:
        return name, self.manager.encodings[name]


def ask_all(
    manager: NodeManager,
    kind: str,
    contents: Mapping[str, RecordDict],
    read: Callable[[str, RecordDict], Parsed],
) -> dict[str, Parsed]:
    """Send each present node its content, and return what `read` makes of the valid replies."""
    present = [name for name in contents if name in manager.present]
    manager.push(Message(contents[name], manager.ids[name], kind) for name in present)
    return manager.read_replies(manager.pull(), read)


# MERGED server_app.secure.aggregator:
# (the docstring above is this part's)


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
