"""The attacks. Each reads the recorded messages and the public encoder, and nothing else.

All run in every mode, so a message that should not be there is found.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from absa_fl.audit.token_states import TokenStates
from absa_fl.core.arrays import Floats, Ints
from absa_fl.federation import kinds, records, secagg_masks
from absa_fl.federation.flower_private.secagg_server import combine_shares
from absa_fl.federation.messages import Encode
from absa_fl.federation.secagg_masks import MaskGenerator, restored
from absa_fl.federation.secure_messages import Round, Shares
from absa_fl.federation.vectors import masked_vector, without_unsent_bits
from absa_fl.model.subspace import PrivateStart
from absa_fl.tasks.encoding import Featurizer
from absa_fl.tasks.extraction import Statistics
from absa_fl.tasks.inputs import Inputs

# MERGED absa_fl.audit.record:
# The messages of a run, as its server has them, and what an attack makes of them.

Place = tuple[int, int]  # A node, and one of its training rows.


@dataclass(frozen=True)
class Exchange:
    node: int
    kind: str
    asked: dict[str, Any]  # Fields and arrays together.
    answer: dict[str, Any]


class Recorder:
    """Stands between the server and the nodes' app."""

    def __init__(self, app: ClientAppCallable) -> None:
        self.exchanges: list[Exchange] = []
        self.contexts: dict[int, Context] = {}  # The nodes' own, and so for scoring alone.
        self.last_weights: Floats = np.zeros(0)
        self._app = app

    def __call__(self, message: Message, context: Context) -> Message:
        reply = self._app(message, context)
        self.contexts[context.node_id] = context
        if reply.has_content():
            asked, answer = (
                {**fields, **arrays}
                for fields, arrays in map(records.unpack, (message.content, reply.content))
            )
            self.last_weights = asked.pop("weights", self.last_weights)  # Too large to keep all.
            kind = message.metadata.message_type
            self.exchanges.append(Exchange(context.node_id, kind, asked, answer))
        return reply

    def featurizer(self) -> Featurizer:
        """Return the featurizer that the server sent."""
        asked = (one.asked.get("featurizer", one.asked) for one in self.exchanges)
        return Encode(**next(one for one in asked if "tokenizer_json" in one))

    def private_start(self) -> PrivateStart:
        asked = next(one.asked for one in self.exchanges if one.kind == kinds.PREPARE)
        return PrivateStart.from_arrays({name: asked[name] for name in asked if "/" in name})


@dataclass(frozen=True)
class Source:
    """The examples that a finding is about: one `row`, those of a `round`, or all of `nodes`."""

    nodes: tuple[int, ...]
    row: int | None = None
    round: Round | None = None


Claim = tuple[Source, list[int]]  # Token ids or labels, and the examples that they are said of.


@dataclass
class Findings:
    """Each list holds one attack's claims."""

    tokens: dict[str, list[Claim]] = field(default_factory=dict)
    # A claim has the label of each aspect of its row, or one label for all aspects.
    labels: dict[str, list[Claim]] = field(default_factory=dict)


# MERGED absa_fl.audit.attacks:
# (the docstring above is this part's)


@dataclass(frozen=True)
class ReadableUpdate:
    source: Source
    weights: dict[str, Floats]


def attack(
    exchanges: Sequence[Exchange], states: TokenStates, draw_masks: MaskGenerator
) -> Findings:
    """Run every attack on a run's messages. The run drew its masks with `draw_masks`."""
    updates = list(readable_updates(exchanges, draw_masks))
    total = added_up(updates)
    return Findings(
        tokens={
            "token ids": list(token_ids(exchanges)),
            "changed rows": [(one.source, changed_rows(one, states.vocabulary)) for one in updates],
            "adapter inputs": [(one.source, states.tokens_in(one.weights)) for one in updates],
            "all sums together": [(one.source, states.tokens_in(one.weights)) for one in total],
        },
        labels={
            "gradients": list(gradient_labels(exchanges)),
            "confusion counts": list(commonest_labels(exchanges)),
            # The sum comes first, so a node's own update, where it can be read, overrules it.
            "the head's bias": [
                (u.source, [int(u.weights["head.bias"].argmax())]) for u in updates
            ],
        },
    )


def sent_inputs(exchanges: Sequence[Exchange]) -> Iterator[tuple[Source, Inputs]]:
    for one in exchanges:
        if "tokens" in one.answer and one.asked["split"] == "train":
            inputs = Inputs.from_arrays(one.answer)
            for place, row in enumerate(one.asked["input_rows"].tolist()):
                yield Source((one.node,), row), inputs.take(np.array([place]))


def token_ids(exchanges: Sequence[Exchange]) -> Iterator[tuple[Source, list[int]]]:
    return ((source, inputs.tokens.tolist()) for source, inputs in sent_inputs(exchanges))


def gradient_labels(exchanges: Sequence[Exchange]) -> Iterator[tuple[Source, list[int]]]:
    """Read each label from its gradient, softmax(o) - one-hot, which is lowest at the label.

    A row's inputs say which of its units are aspects.
    """
    main_units = {source: inputs.main_units for source, inputs in sent_inputs(exchanges)}
    for one in exchanges:
        if len(one.answer.get("gradient", ())):
            labels = one.answer["gradient"].argmin(axis=1)
            for row in one.asked["loss_rows"].tolist():
                main = main_units[source := Source((one.node,), row)]
                own, labels = np.split(labels, [len(main)])
                yield source, own[main].tolist()


def commonest_labels(exchanges: Sequence[Exchange]) -> Iterator[tuple[Source, list[int]]]:
    """Guess, for all of a node's examples, the commonest label in its dev and test data."""
    counts: dict[int, Ints] = {}
    for one in exchanges:
        if "confusion" in one.answer:
            told = one.answer["confusion"].sum(axis=0)
            confusion = Statistics.of(told).confusion if told.ndim == 1 else told
            counts[one.node] = counts.get(one.node, 0) + confusion.sum(axis=1)
    return ((Source((node,)), [int(total.argmax())]) for node, total in counts.items())


def changed_rows(update: ReadableUpdate, vocabulary: int) -> list[int]:
    """Return the changed rows of a table with a row for each token: the tokens that were read."""
    for weight in update.weights.values():
        if weight.ndim == 2 and vocabulary in weight.shape:
            changed = weight.any(axis=1 - weight.shape.index(vocabulary))
            return np.flatnonzero(changed).tolist()
    return []


def added_up(updates: Sequence[ReadableUpdate]) -> list[ReadableUpdate]:
    """Add the sums of a run, in which the rounds' noise cancels. The finished model shows this."""
    everyone = max((one.source.nodes for one in updates), key=len, default=())
    if not (sums := [one.weights for one in updates if one.source.nodes == everyone]):
        return []
    total = {name: np.sum([one[name] for one in sums], axis=0) for name in sums[0]}
    return [ReadableUpdate(Source(everyone), total)]


def readable_updates(
    exchanges: Sequence[Exchange], draw_masks: MaskGenerator
) -> Iterator[ReadableUpdate]:
    """Yield each round's sum, and any single node's part that its peers' masks do not cover.

    The server is given the seed of each node's own mask, so that one is taken off first.
    """
    spec = next((one.asked for one in exchanges if "shapes" in one.asked), {})
    shapes: dict[str, list[int]] = spec.get("shapes", {})
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    for masked, unmasked in _sums(exchanges):
        if "first_step" not in (job := masked[0].asked["job"]):
            continue
        shares: dict[int, list[bytes]] = {}
        for answer in (Shares(**one.answer) for one in unmasked):
            for node, share in zip(answer.nids, answer.shares, strict=True):
                shares.setdefault(node, []).append(share)
        parts: dict[tuple[int, ...], Ints] = {}
        for one in masked:
            vector = masked_vector(one.answer, ends[-1] + 1, job["sum_bits"])
            (own,) = draw_masks(
                combine_shares(shares[one.node]), secagg_masks.MODULUS, [vector.shape]
            )
            parts[(one.node,)] = vector - own
        everyone = tuple(one.node for one in masked)
        for nodes, vector in {everyone: np.sum([*parts.values()], axis=0), **parts}.items():
            levels = vector[1:] % secagg_masks.MODULUS - len(nodes) * secagg_masks.LEVELS // 2
            levels = without_unsent_bits(levels, job["sum_bits"])
            if not levels[-secagg_masks.CHECK_VALUES :].any():  # Otherwise it is still noise.
                values = levels[: ends[-1]].astype(np.float64) * secagg_masks.UNIT
                if job["sum_bits"]:
                    own_jobs = (one.asked["job"] for one in masked if one.node in nodes)
                    values = restored(values, spec["update_bits"], [j["dither"] for j in own_jobs])
                pieces = zip(shapes.items(), np.split(values, ends), strict=False)
                weights = {name: piece.reshape(shape) for (name, shape), piece in pieces}
                yield ReadableUpdate(Source(nodes, round=Round(**job)), weights)


def _sums(exchanges: Sequence[Exchange]) -> list[tuple[list[Exchange], list[Exchange]]]:
    sums: list[tuple[list[Exchange], list[Exchange]]] = []
    for before, one in pairwise(exchanges):
        if one.kind == kinds.MASKED:
            if before.kind != kinds.MASKED:
                sums.append(([], []))
            sums[-1][0].append(one)
        elif one.kind == kinds.UNMASK:
            sums[-1][1].append(one)
    return sums
