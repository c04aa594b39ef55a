"""Records the messages of a run, and attacks them as its server could.

An attack reads the recorded messages and the public encoder, and nothing else. All attacks run in
every mode, so a message that should not be there is found.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, cycle, pairwise
from typing import Any, NamedTuple

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from absa_fl.audit.token_states import TokenStates
from absa_fl.core.arrays import Floats, Ints
from absa_fl.data.categories import Category
from absa_fl.data.document import NEGATIVE, POSITIVE
from absa_fl.federation import kinds, records, secagg_masks
from absa_fl.federation.flower_private.secagg_server import combine_shares
from absa_fl.federation.messages import Encode
from absa_fl.federation.secagg_masks import MaskGenerator, restore_sum
from absa_fl.federation.secure_messages import Round, Shares
from absa_fl.federation.vectors import masked_vector, without_unsent_bits
from absa_fl.model.subspace import PrivateStart
from absa_fl.tasks.encoding import Featurizer
from absa_fl.tasks.extraction import Statistics
from absa_fl.tasks.found import YES
from absa_fl.tasks.inputs import HeadNumber, Inputs


@dataclass(frozen=True)
class Exchange:
    """A message to a node and the node's reply, each with its fields and arrays together."""

    node: int
    kind: str
    request: dict[str, Any]
    reply: dict[str, Any]


class Recorder:
    """Wraps the nodes' app, and keeps every exchange."""

    def __init__(self, app: ClientAppCallable) -> None:
        self.exchanges: list[Exchange] = []
        self.contexts: dict[int, Context] = {}  # No server has these, so no attack reads them.
        self.last_weights: Floats = np.zeros(0)
        self._app = app

    def __call__(self, message: Message, context: Context) -> Message:
        reply = self._app(message, context)
        self.contexts[context.node_id] = context
        if reply.has_content():
            request, answer = (
                {**fields, **arrays}
                for fields, arrays in map(records.unpack, (message.content, reply.content))
            )
            self.last_weights = request.pop("weights", self.last_weights)  # Too large to keep all.
            kind = message.metadata.message_type
            self.exchanges.append(Exchange(context.node_id, kind, request, answer))
        return reply

    def featurizer(self) -> Featurizer:
        """Return the featurizer that the server sent."""
        sent = (exchange.request.get("featurizer", exchange.request) for exchange in self.exchanges)
        return Encode(**next(fields for fields in sent if "tokenizer_json" in fields))

    def private_start(self) -> PrivateStart:
        """Return the subspace that the server sent for a private run."""
        sent = next(item.request for item in self.exchanges if item.kind == kinds.PREPARE)
        return PrivateStart.from_arrays({name: sent[name] for name in sent if "/" in name})


@dataclass(frozen=True)
class Source:
    """The examples that a claim is about: one `row`, those of a `round`, or all of `nodes`."""

    nodes: tuple[int, ...]
    row: int | None = None
    round: Round | None = None


Claim = tuple[Source, list[int]]  # Token ids or labels, and the examples that they are said of.
Name = tuple[int, ...]  # The token ids of a category's name, synonym or description.
_SENTENCE_HEADS = {NEGATIVE: HeadNumber.COMPLAINT, POSITIVE: HeadNumber.PRAISE}


class Findings(NamedTuple):
    """Each attack's claims, under its name."""

    tokens: dict[str, list[Claim]]
    # A claim has a label for each aspect of its row, or one for all. For a row without aspects, it
    # has the polarities of the row's opinions.
    labels: dict[str, list[Claim]]
    names: set[Name]  # Those that come with the inputs,
    listed: list[Category]  # and the lists that nodes tell when they join.
    filed: dict[Source, set[Name]]  # The categories of a row's opinions.


class _Update(NamedTuple):
    """A change of the weights that the server can read."""

    source: Source
    weights: dict[str, Floats]


def attack(
    exchanges: Sequence[Exchange], states: TokenStates, draw_masks: MaskGenerator
) -> Findings:
    """Run every attack on a run's messages. The run drew its masks with `draw_masks`."""
    updates = list(_readable_updates(exchanges, draw_masks))
    vocabulary, total = states.vocabulary, _total_update(updates)
    labelled = list(_labelled_inputs(exchanges))
    lists = (exchange.reply.get("categories", ()) for exchange in exchanges)
    return Findings(
        tokens={
            "token ids": [(source, row.tokens.tolist()) for source, row in sent_inputs(exchanges)],
            "changed rows": [(source, _changed_rows(step, vocabulary)) for source, step in updates],
            "adapter inputs": [(source, states.tokens_in(step)) for source, step in updates],
            "all sums together": [(total.source, states.tokens_in(total.weights))] if total else [],
        },
        labels={
            "gradients": [(source, _polarities(row, labels)) for source, row, labels in labelled],
            "confusion counts": _commonest_labels(exchanges),
            # The sum comes first, so a node's own update, where it can be read, overrules it.
            "the head's bias": [
                (source, [int(step["head.bias"].argmax())]) for source, step in updates
            ],
        },
        names={name for _, row in sent_inputs(exchanges) for name in names_in(row)},
        listed=[Category(**item) for item in chain.from_iterable(lists)],
        filed={source: _categories(row, labels) for source, row, labels in labelled},
    )


def sent_inputs(exchanges: Sequence[Exchange]) -> Iterator[tuple[Source, Inputs]]:
    """Yield each training row whose inputs a node has sent, as in split mode."""
    for exchange in exchanges:
        if "tokens" in exchange.reply and exchange.request["split"] == "train":
            inputs = Inputs.from_arrays(exchange.reply)
            for index, row in enumerate(exchange.request["input_rows"].tolist()):
                yield Source((exchange.node,), row), inputs.take(np.array([index]))


def names_in(inputs: Inputs) -> list[Name]:
    """Return the category names that come with some inputs."""
    if inputs.name_tokens is None or inputs.name_lengths is None:
        return []
    names = np.split(inputs.name_tokens, np.cumsum(inputs.name_lengths))[:-1]
    return [tuple(name.tolist()) for name in names]


def _labelled_inputs(exchanges: Sequence[Exchange]) -> Iterator[tuple[Source, Inputs, Ints]]:
    """Read each unit's label from its gradient, softmax(o) - one-hot, which is lowest there."""
    sent = dict(sent_inputs(exchanges))
    for exchange in exchanges:
        if len(exchange.reply.get("gradient", ())):
            labels = exchange.reply["gradient"].argmin(axis=1)
            for row in exchange.request["loss_rows"].tolist():
                source = Source((exchange.node,), row)
                row_labels, labels = np.split(labels, [sent[source].units])
                yield source, sent[source], row_labels


def _polarities(row: Inputs, labels: Ints) -> list[int]:
    """Return the labels of a row's aspects, or without any, whether it complains and praises."""
    of_aspects: list[int] = labels[row.main_units].tolist()
    return of_aspects or [
        polarity for polarity, head in _SENTENCE_HEADS.items() if YES in labels[row.heads == head]
    ]


def _categories(row: Inputs, labels: Ints) -> set[Name]:
    """Return the names that a row's opinions are filed under. Each has a unit for every name."""
    if not (names := names_in(row)):
        return set()
    answers = labels[row.heads == HeadNumber.CATEGORY].tolist()
    return {name for name, answer in zip(cycle(names), answers) if answer == YES}


def _commonest_labels(exchanges: Sequence[Exchange]) -> list[Claim]:
    """Guess, for all of a node's examples, the commonest label in its dev and test data."""
    counts: dict[int, Ints] = {}
    for exchange in exchanges:
        if "confusion" in exchange.reply:
            reported = exchange.reply["confusion"].sum(axis=0)
            confusion = Statistics.of(reported).confusion if reported.ndim == 1 else reported
            counts[exchange.node] = counts.get(exchange.node, 0) + confusion.sum(axis=1)
    return [(Source((node,)), [int(total.argmax())]) for node, total in counts.items()]


def _changed_rows(update: Mapping[str, Floats], vocabulary: int) -> list[int]:
    """Return the changed rows of a table with a row for each token: the tokens that were read."""
    for weight in update.values():
        if weight.ndim == 2 and vocabulary in weight.shape:
            changed = weight.any(axis=1 - weight.shape.index(vocabulary))
            return np.flatnonzero(changed).tolist()
    return []


def _total_update(updates: Sequence[_Update]) -> _Update | None:
    """Add the sums of a run, in which the rounds' noise cancels. The finished model shows this."""
    if not updates:
        return None
    everyone = max((source.nodes for source, _ in updates), key=len)
    sums = [weights for source, weights in updates if source.nodes == everyone]
    total = {name: np.sum([weights[name] for weights in sums], axis=0) for name in sums[0]}
    return _Update(Source(everyone), total)


def _readable_updates(
    exchanges: Sequence[Exchange], draw_masks: MaskGenerator
) -> Iterator[_Update]:
    """Yield each round's sum, and any single node's part that its peers' masks do not cover.

    The server is given the seed of each node's own mask, so that mask is taken off first.
    """
    spec = next((exchange.request for exchange in exchanges if "shapes" in exchange.request), {})
    shapes: dict[str, list[int]] = spec.get("shapes", {})
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    for masked, unmasking in _secure_sums(exchanges):
        jobs = {exchange.node: exchange.request["job"] for exchange in masked}
        if "first_step" not in (job := jobs[masked[0].node]):
            continue
        seeds = _mask_seeds(unmasking)
        parts: dict[tuple[int, ...], Ints] = {}
        for exchange in masked:
            vector = masked_vector(exchange.reply, ends[-1] + 1, job["sum_bits"])
            (mask,) = draw_masks(seeds[exchange.node], secagg_masks.MODULUS, [vector.shape])
            parts[(exchange.node,)] = vector - mask
        for nodes, vector in {tuple(jobs): np.sum([*parts.values()], axis=0), **parts}.items():
            levels = vector[1:] % secagg_masks.MODULUS - len(nodes) * secagg_masks.LEVELS // 2
            levels = without_unsent_bits(levels, job["sum_bits"])
            if levels[-secagg_masks.CHECK_VALUES :].any():
                continue  # The masks still cover it.
            values = levels[: ends[-1]].astype(np.float64) * secagg_masks.UNIT
            if job["sum_bits"]:
                dithers = [jobs[node]["dither"] for node in nodes]
                values = restore_sum(values, spec["update_bits"], dithers)
            pieces = zip(shapes.items(), np.split(values, ends), strict=False)
            weights = {name: piece.reshape(shape) for (name, shape), piece in pieces}
            yield _Update(Source(nodes, round=Round(**job)), weights)


def _mask_seeds(unmasking: Sequence[Exchange]) -> dict[int, bytes]:
    """Combine the shares that the nodes have sent into the seed of each node's own mask."""
    shares: dict[int, list[bytes]] = {}
    for exchange in unmasking:
        reply = Shares(**exchange.reply)
        for node, share in zip(reply.nids, reply.shares, strict=True):
            shares.setdefault(node, []).append(share)
    return {node: combine_shares(parts) for node, parts in shares.items()}


def _secure_sums(exchanges: Sequence[Exchange]) -> list[tuple[list[Exchange], list[Exchange]]]:
    """Return, for each sum, the exchanges with the masked vectors and those that unmask it."""
    sums: list[tuple[list[Exchange], list[Exchange]]] = []
    for before, exchange in pairwise(exchanges):
        if exchange.kind == kinds.MASKED:
            if before.kind != kinds.MASKED:
                sums.append(([], []))
            sums[-1][0].append(exchange)
        elif exchange.kind == kinds.UNMASK:
            sums[-1][1].append(exchange)
    return sums
