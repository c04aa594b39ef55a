"""The attacks. Each reads the recorded messages and the public encoder, and nothing else.

All run in every mode, so a message that should not be there is found.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from absa_fl.arrays import Floats, Ints
from absa_fl.audit.record import Exchange, Findings, Source
from absa_fl.audit.token_states import TokenStates
from absa_fl.features.inputs import Inputs
from absa_fl.flower_private.secagg_server import combine_shares
from absa_fl.privacy import secagg_masks
from absa_fl.privacy.secagg_masks import MaskGenerator
from absa_fl.protocol import kinds
from absa_fl.protocol.masked import masked_vector, without_unsent_bits
from absa_fl.protocol.rounding import restored
from absa_fl.protocol.secure import Round, Shares
from absa_fl.tasks.extraction import Statistics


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
