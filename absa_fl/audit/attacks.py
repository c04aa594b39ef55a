"""The attacks. Each reads the recorded messages and the public encoder, and nothing else.

All run in every mode, so a message that should not be there is found.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy.special import softmax

from absa_fl import masks, protocol
from absa_fl.audit.record import Exchange, Findings, Source
from absa_fl.flower_private.secagg_server import combine_shares
from absa_fl.inputs import Floats, Inputs, Ints
from absa_fl.secure_protocol import Round, Shares

_STANDS_OUT = 6  # Standard deviations above the vocabulary's mean. Chance reaches about four.


@dataclass(frozen=True)
class Update:
    source: Source
    weights: dict[str, Floats]


def attack(exchanges: Sequence[Exchange], encoder: Any) -> Findings:
    updates = list(readable_updates(exchanges))
    table = encoder.get_input_embeddings().weight.detach()
    whitened = _whitened(table) if updates else table
    return Findings(
        tokens={
            "token ids": list(token_ids(exchanges)),
            "changed rows": [(one.source, changed_rows(one, len(table))) for one in updates],
            "adapter inputs": [(one.source, adapter_inputs(one, whitened)) for one in updates],
        },
        labels={
            "gradients": list(gradient_labels(exchanges)),
            "confusion counts": list(commonest_labels(exchanges)),
            # The sum comes first, so a node's own update, where it can be read, overrules it.
            "the head's bias": [(u.source, int(u.weights["head.bias"].argmax())) for u in updates],
        },
    )


def sent_inputs(exchanges: Sequence[Exchange]) -> Iterator[tuple[Source, Inputs]]:
    for one in exchanges:
        if "tokens" in one.answer and one.asked["split"] == "train":
            inputs = Inputs.from_arrays(one.answer)
            for place, row in enumerate(one.asked["wanted"].tolist()):
                yield Source((one.node,), row), inputs.take(np.array([place]))


def token_ids(exchanges: Sequence[Exchange]) -> Iterator[tuple[Source, list[int]]]:
    return ((source, inputs.tokens.tolist()) for source, inputs in sent_inputs(exchanges))


def gradient_labels(exchanges: Sequence[Exchange]) -> Iterator[tuple[Source, int]]:
    """softmax(o) - g is the label."""
    for one in exchanges:
        if len(one.answer.get("gradient", ())):
            labels = (softmax(one.asked["logits"], axis=1) - one.answer["gradient"]).argmax(axis=1)
            for row, label in zip(one.asked["graded"].tolist(), labels.tolist(), strict=True):
                yield Source((one.node,), row), label


def commonest_labels(exchanges: Sequence[Exchange]) -> Iterator[tuple[Source, int]]:
    """The label that is commonest in a node's dev and test data, for all of its examples."""
    counts: dict[int, Ints] = {}
    for one in exchanges:
        if "confusion" in one.answer:
            counts[one.node] = counts.get(one.node, 0) + one.answer["confusion"].sum(axis=(0, 2))
    return ((Source((node,)), int(total.argmax())) for node, total in counts.items())


def changed_rows(update: Update, vocabulary: int) -> list[int]:
    """In a table with a row for each token, only those of the tokens that were read change."""
    for weight in update.weights.values():
        if weight.ndim == 2 and vocabulary in weight.shape:
            changed = weight.any(axis=1 - weight.shape.index(vocabulary))
            return np.flatnonzero(changed).tolist()
    return []


def adapter_inputs(update: Update, whitened: torch.Tensor) -> list[int]:
    """The gradient of a first-layer A is a mixture of the embeddings that it read. These are the
    tokens whose embeddings stand out along the update's main directions."""
    layer = next(name for name in update.weights if "lora_A" in name).split(".lora_A")[0]
    siblings = layer.rpartition(".")[0]  # Query, key and value read the same rows.
    rows = np.concatenate(
        [
            weight
            for name, weight in update.weights.items()
            if name.split(".lora_A")[0].rpartition(".")[0] == siblings
            and "lora_A" in name
            and weight.shape[1] == whitened.shape[1]
        ]
    )
    if not rows.any():
        return []
    score = (whitened @ torch.from_numpy(rows).to(whitened.dtype).T).norm(dim=1)
    return torch.nonzero(score > score.mean() + _STANDS_OUT * score.std()).ravel().tolist()


def _whitened(table: torch.Tensor) -> torch.Tensor:
    """Row w answers to w's own embedding, and as little as can be to the others."""
    rows = torch.nn.functional.layer_norm(table.double(), table.shape[1:])
    inverse = torch.linalg.pinv(rows.T @ rows / len(rows), rtol=1e-6, hermitian=True)
    filters = rows @ inverse
    return filters / (filters * rows).sum(dim=1, keepdim=True).sqrt().clamp(min=1e-9)


def readable_updates(exchanges: Sequence[Exchange]) -> Iterator[Update]:
    """Each round's sum, and any single node's part that its peers' masks do not cover.

    The server is given the seed of each node's own mask, so that one is taken off first.
    """
    shapes = next((one.asked["shapes"] for one in exchanges if "shapes" in one.asked), {})
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    for masked, unmasked in _sums(exchanges):
        if "first_step" not in (task := masked[0].asked["task"]):
            continue
        shares: dict[int, list[bytes]] = {}
        for answer in (Shares(**one.answer) for one in unmasked):
            for node, share in zip(answer.nids, answer.shares, strict=True):
                shares.setdefault(node, []).append(share)
        parts = {}
        for one in masked:
            vector = one.answer["masked"].astype(np.int64)
            (own,) = masks.draw(combine_shares(shares[one.node]), masks.MODULUS, [vector.shape])
            parts[(one.node,)] = vector - own
        everyone = tuple(one.node for one in masked)
        for nodes, vector in {everyone: np.sum([*parts.values()], axis=0), **parts}.items():
            levels = vector[1:] % masks.MODULUS - len(nodes) * masks.LEVELS // 2
            if not levels[-masks.CHECK_VALUES :].any():  # Otherwise it is still noise.
                pieces = zip(shapes.items(), np.split(levels / masks.LEVELS, ends), strict=False)
                weights = {name: piece.reshape(shape) for (name, shape), piece in pieces}
                yield Update(Source(nodes, round=Round(**task)), weights)


def _sums(exchanges: Sequence[Exchange]) -> list[tuple[list[Exchange], list[Exchange]]]:
    sums: list[tuple[list[Exchange], list[Exchange]]] = []
    for before, one in pairwise(exchanges):
        if one.kind == protocol.MASKED:
            if before.kind != protocol.MASKED:
                sums.append(([], []))
            sums[-1][0].append(one)
        elif one.kind == protocol.UNMASK:
            sums[-1][1].append(one)
    return sums
