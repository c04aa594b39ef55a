"""A node's answers in split mode. The server can work out its text and labels from them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from flwr.app import Message, RecordDict

from absa_fl.core.arrays import Floats, Ints
from absa_fl.data.document import POLARITIES, SPLITS, Split
from absa_fl.federation import kinds, records
from absa_fl.federation.messages import Coverage, Encode, ShardSummary, SplitRequest
from absa_fl.federation.records import Arrays, ProtocolError, paired_arrays
from absa_fl.tasks.base import Task
from absa_fl.tasks.calibration import TEMPERATURES
from absa_fl.tasks.found import WHOLE_COLUMNS, Found, Whole
from client_app.config import NodeConfig
from client_app.mode import COMMON_HANDLERS, NodeMode, report_statistics
from client_app.node import Node
from client_app.shard import (
    EncodedSplit,
    ModelOutput,
    encoded_split,
    fingerprint_of_encoding,
    unknown_share,
)
from topic_model.corpus import split_words

_CONSENT = (
    "In split mode your file stays here, but the server can read all that is used from it: every "
    "sentence and aspect (dev and test too), and every label, which it can work out. It also gets "
    "your numbers of examples{and_skipped}. It gets no other column and no file name. TLS keeps "
    "all this from anyone else, the other nodes included. But any node, even one without data, can "
    "have the finished model, which is trained on your data, and which lists its words if the "
    "server sets train-word-tables."
)


@dataclass(frozen=True)
class _Request:
    """A message about some of the node's rows, once it has been checked."""

    split: Split
    data: EncodedSplit
    loss_rows: Ints
    logits: Floats  # [U, C] for the units of `loss_rows`
    input_rows: Ints
    arrays: Arrays  # All that the message brought. Only those above have been checked.

    @classmethod
    def read(cls, node: Node, message: Message, *allowed: Split) -> Self:
        split = records.parse(SplitRequest, message.content).split
        arrays = records.unpack(message.content).arrays
        if split not in allowed:
            raise ProtocolError("a `split` that this kind of message may not name")
        data = encoded_split(node.state, split)
        loss_rows, input_rows = (
            records.checked_array(arrays, name, np.int64, low=0, high=len(data.inputs) - 1)
            for name in ("loss_rows", "input_rows")
        )
        if max(len(loss_rows), len(input_rows)) > len(data.inputs):
            raise ProtocolError("more row numbers than the node has rows")
        shape = int(data.inputs.unit_counts[loss_rows].sum()), node.task.logit_width
        if message.metadata.message_type in (kinds.INPUTS, kinds.TRAIN):
            arrays.setdefault("logits", np.zeros(shape))
        logits = records.checked_array(arrays, "logits", np.float64, shape)
        return cls(split, data, loss_rows, logits, input_rows, arrays)

    def inputs(self) -> Arrays:
        return self.data.inputs.take(self.input_rows).arrays()

    def output(self, task: Task, prefix: str = "") -> ModelOutput:
        """Return a model's answers for `loss_rows`, from the arrays whose names have `prefix`."""
        names = (name for name in self.arrays if name.startswith(prefix))
        arrays = {name.removeprefix(prefix): self.arrays[name] for name in names}
        logits = records.checked_array(arrays, "logits", np.float64, self.logits.shape)
        return ModelOutput(logits, self._found(arrays) if task.finds_aspects else None)

    def _found(self, arrays: Arrays) -> Found:
        count = len(records.checked_array(arrays, "confidences", np.float64, low=0))
        records.checked_array(arrays, "polarity_logits", np.float64, (count, len(POLARITIES)))
        opinions = np.size(arrays.get("opinions", ())) // 3
        tables = ("aspects", count, len(self.loss_rows)), ("opinions", opinions, count)
        for name, size, owners in tables:
            table = records.checked_array(arrays, name, np.int64, (size, 3), low=0)
            if (table[:, 0] >= owners).any():
                raise ProtocolError(f"`{name}` with a value out of range")
        whole = len(records.checked_array(arrays, "whole_confidences", np.float64, low=0))
        table = records.checked_array(arrays, "whole", np.int64, (whole, WHOLE_COLUMNS), low=-1)
        if not np.isin(table[:, Whole.EXAMPLE], np.arange(len(self.loss_rows))).all():
            raise ProtocolError("`whole` with a value out of range")
        return Found.from_arrays(arrays)


def encode(node: Node, message: Message) -> RecordDict:
    """Encode the node's examples with the server's tokenizer, and summarise them."""
    featurizer = records.parse(Encode, message.content)
    node.take_task(featurizer.find_aspects)
    shard = node.encode(featurizer)
    train = encoded_split(node.state, "train").inputs
    coverage = Coverage(
        words=sum(len(split_words(example.text)) for example in shard.examples("train")),
        known_words=len(train.words),
        known_examples=int(np.count_nonzero(train.word_counts)),
        unknown_share=unknown_share(node.state, shard, featurizer),
    )
    fingerprint = fingerprint_of_encoding(node.state)
    summary = ShardSummary(fingerprint=fingerprint, examples=shard.counts(), coverage=coverage)
    return records.pack(summary.model_dump())


def inputs(node: Node, message: Message) -> RecordDict:
    """Send the tokens of the rows that the server names."""
    return records.pack(arrays=_Request.read(node, message, *SPLITS).inputs())


def train(node: Node, message: Message) -> RecordDict:
    """Compute the plain loss, even of noisy labels. The server allows for their noise."""
    request = _Request.read(node, message, "train")
    loss = node.task.loss(request.logits, request.data.labels_of(request.loss_rows))
    return records.pack(arrays={"loss": loss.values, "gradient": loss.gradient, **request.inputs()})


def evaluate(node: Node, message: Message) -> RecordDict:
    """Score the server's logits against the node's labels."""
    request = _Request.read(node, message, "dev", "test")
    return report_statistics(node, request.split, request.loss_rows, request.output(node.task))


def compare(node: Node, message: Message) -> RecordDict:
    """Count, text by text, how a baseline's and a model's answers differ."""
    request = _Request.read(node, message, "test")
    outputs = request.output(node.task, kinds.BASELINE), request.output(node.task)
    thresholds = records.checked_array(request.arrays, "thresholds", np.float64, (2,), 0, 1)
    paired = request.data.paired(node.task, request.loss_rows, outputs, thresholds)
    return records.pack(arrays=paired_arrays(paired))


def calibrate(node: Node, message: Message) -> RecordDict:
    """Return the dev loss at each of the server's temperatures."""
    request = _Request.read(node, message, "dev")
    temperatures = records.checked_array(
        request.arrays, "temperatures", np.float64, TEMPERATURES.shape, low=TEMPERATURES[0] / 2
    )
    losses = request.data.calibration_losses(
        node.task, request.loss_rows, request.logits, temperatures
    )
    return records.pack(arrays={"losses": losses})


def _consent(config: NodeConfig) -> dict[str, str]:
    and_skipped = "" if config.has_private_labels else " and of skipped rows"
    return {"Privacy": _CONSENT.format(and_skipped=and_skipped)}


MODE = NodeMode(
    handlers={
        **COMMON_HANDLERS,
        kinds.ENCODE: encode,
        kinds.INPUTS: inputs,
        kinds.TRAIN: train,
        kinds.EVALUATE: evaluate,
        kinds.COMPARE: compare,
        kinds.CALIBRATE: calibrate,
    },
    consent=_consent,
)
