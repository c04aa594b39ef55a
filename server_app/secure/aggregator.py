"""Secure mode's model on the server: the shared weights, moved by the nodes' mean update.

It also has what the nodes are told about that model, and the checks on a researcher's own
aggregation rule, of which docs/training.md has an example.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from absa_fl.config.architecture import Architecture
from absa_fl.config.manifest import lineage_of_encoder
from absa_fl.config.own_code import load_named
from absa_fl.config.presets import secure_rank
from absa_fl.config.settings import UNROUNDED, SecureSettings, Settings
from absa_fl.core.arrays import Floats
from absa_fl.core.errors import AbsaError
from absa_fl.federation import kinds, records
from absa_fl.federation.messages import FileInfo
from absa_fl.federation.records import Arrays
from absa_fl.federation.secure_messages import HUB_NAME, ModelSpec, StartWeights, update_bound
from absa_fl.federation.vectors import Change, digest_of
from absa_fl.model.adapters import Adapters, encoder_hash, freeze_word_tables
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder_files import encoder_files, round_to_16_bits
from absa_fl.training.trainer import FROZEN_HASH
from server_app.loop import FEWER_WORDS

# It takes the shared weights, the nodes' mean update and its own state, and returns new weights.
Rule = Callable[[Floats, Floats, dict[str, Floats]], Floats]

_CONTRACT = "It takes (weights, update, state), and returns the new weights."


class Offer(NamedTuple):
    """The present weights, in each form that a node may need."""

    digest: bytes
    whole: Arrays
    shorter: Mapping[bytes, Arrays]  # By the digest of the weights that a node had last, if any.


class Aggregator:
    """Holds the shared weights as one vector, and moves it by the nodes' mean update.

    It goes `server_rate` times as far as that mean, which is shorter than any one node's update
    because their noise cancels. A researcher's own `aggregation` rule takes the place of that step.

    If updates are rounded, so is the step, which the nodes can then be sent in few bits. What the
    rounding leaves out is added to the next step.
    """

    def __init__(
        self,
        bundle: ModelBundle,
        spec: ModelSpec,
        settings: Settings,
        rule: Rule | None,
        adapt_embeddings: bool,
        encoder_digest: str,
    ) -> None:
        assert isinstance(settings.mode, SecureSettings)
        self.step = self.total_steps = 0  # The second is set once the nodes are known.
        self._rate, self._rule = settings.mode.server_rate, rule
        self._rule_state: dict[str, Floats] = {}
        self._encoder_digest = encoder_digest
        memory = _memory_as_sent(bundle, spec)
        torch.manual_seed(settings.seed + 1)  # The seed itself has made the head.
        self._adapters = Adapters(
            bundle.classifier, spec.rank, spec.frozen_layers, spec.frozen_a, adapt_embeddings
        )
        self._frozen = {name: w.numpy() for name, w in self._adapters.frozen_memory().items()}
        for name, array in self._frozen.items():
            array[...] = memory[name]  # The server's model must be the one that the nodes have.
        shared = self._adapters.shared
        is_rounded = spec.start_weights.bits == 16 and round_to_16_bits(shared.values())
        dtype = np.float16 if is_rounded else spec.dtype
        first = {
            kinds.FIRST + name: weight.detach().numpy().astype(dtype)
            for name, weight in shared.items()
            if weight.any()
        }
        self._vector = self._adapters.read()
        self._first_digest = digest_of(self._vector.astype(spec.dtype)).tobytes()
        self._unsent: Floats = np.zeros(len(self._vector))
        self._last_change: dict[bytes, Arrays] = {}  # Under the digest of the weights before it.
        self.spec = spec.model_copy(update={"shapes": self._adapters.shapes})
        self.prepare = records.pack(self.spec.model_dump(mode="json"), memory | first)

    def offer(self) -> Offer:
        """Return the weights whole, as the last change, and as a digest if a node has them."""
        weights = self._as_sent()
        digest = digest_of(weights)
        shorter = {old: change | {"digest": digest} for old, change in self._last_change.items()}
        if self.spec.rounds_updates:  # Otherwise a node keeps no weights.
            shorter[digest.tobytes()] = {"digest": digest}
        if digest.tobytes() == self._first_digest:  # They came with the model's description.
            shorter[b""] = {"digest": digest}
        return Offer(digest.tobytes(), {"weights": weights}, shorter)

    def bound(self, steps: range) -> float:
        """Return the largest change of a weight that a round of these steps can carry."""
        return update_bound(self.spec, steps, self.total_steps, self._vector)

    def update(self, mean: Floats, steps: int) -> None:
        """Move the weights by the nodes' `mean` update, which they made in so many steps."""
        exact = self._vector + self._unsent
        if self._rule:
            exact = _apply_rule(self._rule, exact, mean, self._rule_state)
        else:
            exact = exact + self._rate * mean
        self.step += steps
        if not self.spec.rounds_updates:
            self._vector = exact
            return
        sent = self._as_sent()
        change = Change.nearest(exact - sent, self.spec.change_bits)
        self._last_change = {digest_of(sent).tobytes(): change.arrays()}
        self._vector = change.applied_to(sent).astype(np.float64)
        self._unsent = exact - self._vector

    def merge(self) -> None:
        """Turn the bundle into an ordinary model with the present weights."""
        self._adapters.write(self._vector)
        self._adapters.merge()

    def weights(self) -> dict[str, Tensor]:
        unsent = {"unsent": torch.from_numpy(self._unsent)} if self.spec.rounds_updates else {}
        shared = torch.from_numpy(self._vector)
        return {"shared": shared, FROZEN_HASH: self._frozen_hash(), **unsent}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        if not weights[FROZEN_HASH].equal(self._frozen_hash()):
            raise RuntimeError("The adapters were trained on other frozen weights.")
        if weights["shared"].shape != self._vector.shape:
            raise RuntimeError("The checkpoint is of a model with other heads.")
        self._vector, self._last_change = weights["shared"].numpy(), {}
        if self.spec.rounds_updates:
            self._unsent = weights["unsent"].numpy()

    def optimizer_state(self) -> dict[str, Tensor]:
        return {name: torch.tensor(array) for name, array in self._rule_state.items()}

    def restore(self, step: int, optimizer_state: Mapping[str, Tensor]) -> None:
        self.step = step
        self._rule_state = {name: tensor.numpy() for name, tensor in optimizer_state.items()}

    def _as_sent(self) -> NDArray[Any]:
        return self._vector.astype(self.spec.dtype)

    def _frozen_hash(self) -> Tensor:
        digest = hashlib.sha256(self._encoder_digest.encode())
        for array in self._frozen.values():
            digest.update(array.tobytes())
        return torch.tensor(list(digest.digest()), dtype=torch.uint8)


class StartFiles(NamedTuple):
    """The encoder at step 0, as the nodes get it."""

    weights: StartWeights
    contents: dict[str, bytes]
    unrounded_hash: str  # By this a checkpoint knows its encoder.


def start_files(bundle: ModelBundle, settings: Settings, secure: SecureSettings) -> StartFiles:
    """Round the server's own encoder to 16 bits, unless the run is exact, and return its files."""
    encoder = bundle.classifier.encoder
    unrounded = encoder_hash(encoder)
    exact = settings.hardware.precision == "fp64" or secure.update_bits == UNROUNDED
    bits: Literal[16, 32] = 32 if exact or not round_to_16_bits(encoder.parameters()) else 16
    contents = dict(encoder_files(encoder, bits))
    weights = StartWeights(
        architecture=Architecture.of(encoder.config.to_dict()),
        bits=bits,
        files={file: FileInfo.of(content) for file, content in contents.items()},
    )
    return StartFiles(weights, contents, unrounded)


def model_spec(
    bundle: ModelBundle, settings: Settings, secure: SecureSettings, start: StartWeights
) -> ModelSpec:
    """Describe the `bundle` at step 0. An aggregator adds the `shapes`."""
    model, precision = settings.model, settings.hardware.precision
    assert precision != "int8"
    name, revision = model.encoder, model.encoder_revision
    if model.start_from and bundle.base_encoder:
        name, revision = bundle.base_encoder.name, bundle.base_encoder.revision
    on_hub = re.match(HUB_NAME, name) and not Path(name).is_dir()
    return ModelSpec(
        featurizer=bundle.featurizer(),
        find_aspects=model.find_aspects,
        encoder=name if on_hub else None,
        encoder_revision=revision,
        start_weights=start,
        pooling=model.pooling,
        rank=secure.rank or secure_rank(examples=0),
        frozen_layers=secure.frozen_layers or 0,
        frozen_a=secure.frozen_a,
        start=bundle.lineage or lineage_of_encoder(model.encoder),
        proximal_mu=secure.proximal_mu or 0,
        update_bits=secure.update_bits,
        shapes={},
        precision=precision,
        dropout=model.dropout,
        **settings.optimizer.model_dump(exclude={"layer_decay"}),
    )


def check_messages_fit(bundle: ModelBundle, spec: ModelSpec) -> None:
    """Refuse a model that is too large for its messages.

    It needs no adapters, whose rank may depend on nodes that have not joined yet.
    """
    model, memory = bundle.classifier, _memory_as_sent(bundle, spec)
    shared = sum(
        weight.numel()
        for name, weight in model.named_parameters()
        if weight.requires_grad and not name.startswith("encoder.")
    )
    for layer in model.encoder.modules():
        if isinstance(layer, nn.Linear) and layer.weight.requires_grad:  # It will get an adapter.
            shared += spec.rank * (layer.out_features + (0 if spec.frozen_a else layer.in_features))
    size = shared * np.dtype(spec.dtype).itemsize
    records.check_fits(size, "The adapters", "Lower --rank.")
    size = records.size(records.pack(spec.model_dump(mode="json"), memory))
    records.check_fits(size, "The topic memory", FEWER_WORDS)


def aggregation_rule(name: str | None) -> Rule | None:
    """Load the rule that the setting `aggregation` names, if it names one."""
    if not name:
        return None
    rule = load_named(name, "aggregation rule", "Name it as FILE.py:FUNCTION or MODULE:FUNCTION.")
    if isinstance(rule, type) or not callable(rule):
        raise AbsaError(f"The aggregation rule {name} is not a function. {_CONTRACT}")
    return cast(Rule, rule)


def _apply_rule(rule: Rule, weights: Floats, update: Floats, state: dict[str, Floats]) -> Floats:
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


def _memory_as_sent(bundle: ModelBundle, spec: ModelSpec) -> Arrays:
    """Freeze the word tables, and return the topics and the memory's weights that nobody trains."""
    model, words = bundle.classifier, bundle.limits().words
    freeze_word_tables(model, words)
    arrays: Arrays = {"w_phi": bundle.topics.w_phi} if bundle.topics else {}
    may_round = spec.rounds_updates and not bundle.lineage
    trained = {name for name, weight in model.named_parameters() if weight.requires_grad}
    for name, weight in model.state_dict().items():
        if name.startswith("memory.") and name not in trained:
            arrays[name] = weight.numpy()
            is_table = words in weight.shape and weight.is_floating_point()
            if may_round and is_table and name != "memory.w_phi":
                arrays[name] = arrays[name].astype(np.float16)  # It is large, and still random.
    return arrays
