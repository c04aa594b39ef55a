"""A node's examples: as documents, as the arrays that it keeps between messages, and as digests.

A resumed run notices changed data by the digests. Checkpoints and nodes.json store them, so a
release that gives the same data another digest must raise the versions of both.
"""

import hashlib
import hmac
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from flwr.app import ConfigRecord, RecordDict

from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.errors import ReportableError
from absa_fl.data.categories import Categories, Category, joined_lists
from absa_fl.data.datasets import DataSet, read_files
from absa_fl.data.document import SPLITS, Document, Split, polarity_examples
from absa_fl.data.labelled import count_lines
from absa_fl.federation import records
from absa_fl.federation.records import Arrays
from absa_fl.tasks.base import Task
from absa_fl.tasks.calibration import losses_by_temperature
from absa_fl.tasks.comparison import Paired, count_outcomes, matches_in, text_numbers
from absa_fl.tasks.encoding import Featurizer
from absa_fl.tasks.extraction import Statistics
from absa_fl.tasks.found import Found
from absa_fl.tasks.inputs import Inputs
from absa_fl.tasks.metrics import GoldSpans
from absa_fl.tasks.readability import OTHER_ENCODER, Readability

Part = Mapping[str, Mapping[Split, Sequence[Document]]]  # By data set.

_MOST_UNREAD = 0.5  # The share of a node's texts that its encoder may be unable to read.


@dataclass(frozen=True)
class Shard:
    """A node's examples as they were read from its files, with its protections applied."""

    name: str  # The node's.
    federation_size: int | None  # Only a simulated node knows it.
    source: str
    datasets: list[DataSet]  # Those that `part` draws on.
    part: Part

    def examples(self, split: Split) -> list[Document]:
        """Return a split's examples in the order of the node's rows, data set after data set."""
        return [example for splits in self.part.values() for example in splits[split]]

    @property
    def whole_texts(self) -> bool:
        """Whether its rows are windows of whole texts, and not single mentions."""
        return any(dataset.whole_texts for dataset in self.datasets)

    def counts(self) -> dict[Split, int]:
        return {split: len(self.examples(split)) for split in SPLITS}

    def categories(self) -> Categories:
        """Return its categories. Only dev and test rows list them all, and by their names."""
        described = {item.name: item for dataset in self.datasets for item in dataset.categories}
        rows = self.examples("dev") + self.examples("test")
        names = dict.fromkeys(name for row in rows for name in row.categories)
        return joined_lists([tuple(described.get(name) or Category(name=name) for name in names)])


@dataclass(frozen=True, kw_only=True)
class Protected(Document):
    """A document as the node uses it, with the one that its file holds."""

    original: Document

    @classmethod
    def of(cls, document: Document) -> Self:
        values = {field.name: getattr(document, field.name) for field in fields(Document)}
        return cls(**values, original=document)


def original(row: Document) -> Document:
    """Return a row as it was before redaction and label noise."""
    return row.original if isinstance(row, Protected) else row


def skipped_rows(dataset: DataSet) -> dict[str, int]:
    """Count the rows of a data set's files that were left out, by reason."""
    return count_lines([file.skipped for file in read_files(dataset).values()])


class NotEncoded(Exception):
    """The node has no encoded examples. Flower keeps its state in memory, so a restart loses it."""


class ModelOutput(NamedTuple):
    """A model's answers for some rows. Only one that finds aspects has `found` any."""

    logits: Floats
    found: Found | None


@dataclass(frozen=True)
class EncodedSplit:
    """One split of a node, with B examples and U units."""

    inputs: Inputs
    labels: Ints  # [U] as the server may learn them
    true_labels: Ints  # [U]
    owners: Ints  # [B] each example's data set, as an index into the node's own
    texts: Ints  # [B] the number of each example's text. Only the test split has them.
    datasets: int
    noise_rate: float  # The rate of the noise in `labels`.
    gold: GoldSpans | None = None  # It is None unless the task finds aspects.

    def labels_of(self, rows: Ints) -> Ints:
        return self.labels[self.inputs.units_of(rows)]

    def statistics(
        self, task: Task, rows: Ints, logits: Floats, labels: Ints, found: Found | None = None
    ) -> Ints:
        """Return the task's statistics of `rows` for each data set. `labels` are the split's."""
        counts, owners = self.inputs.unit_counts[rows], self.owners[rows]
        units = self.inputs.units_of(rows)
        labels, unit_owners = labels[units], np.repeat(owners, counts)
        parts = []
        for dataset in range(self.datasets):
            scored = (unit_owners == dataset) & self.inputs.main_units[units]
            places = np.flatnonzero(owners == dataset)
            part = task.statistics(logits[scored], labels[scored], counts[places])
            if self.gold and found:
                matches = self.gold.counts(rows[places], found.take(places, len(rows)))
                part = Statistics(len(places), part, matches).vector()
            parts.append(part)
        return np.stack(parts)

    def paired(
        self, task: Task, rows: Ints, outputs: Sequence[ModelOutput], thresholds: Floats
    ) -> list[Paired]:
        """Pair a baseline's and a model's `outputs` for `rows`, text by text, for each data set."""
        keys = np.column_stack([self.owners[rows], self.texts[rows]])
        distinct, texts = np.unique(keys, axis=0, return_inverse=True)
        main = self.inputs.main_units[self.inputs.units_of(rows)]
        unit_texts, labels = np.repeat(texts, self.inputs.unit_counts[rows]), self.labels_of(rows)
        both = []
        for (logits, found), threshold in zip(outputs, thresholds, strict=True):
            polarity = logits[main, : len(task.classes)]
            both.append(count_outcomes(len(distinct), unit_texts[main], labels[main], polarity))
            if self.gold and found:
                counts = self.gold.counts_by(texts, rows, found, np.array([threshold]))
                matches_in(both[-1])[:] = counts[:, 0]
        return [
            Paired.of(*(outcomes[distinct[:, 0] == dataset] for outcomes in both))
            for dataset in range(self.datasets)
        ]

    def calibration_losses(
        self, task: Task, rows: Ints, logits: Floats, temperatures: Floats
    ) -> Floats:
        """Return the summed loss of the main units of `rows`, at each of the `temperatures`."""
        main = self.inputs.main_units[self.inputs.units_of(rows)]
        labels = self.labels_of(rows)[main]
        return losses_by_temperature(task, logits[main], labels, temperatures, self.noise_rate)


def encode_shard(
    state: RecordDict, shard: Shard, featurizer: Featurizer, task: Task, noise_rate: float
) -> None:
    """Encode every split, unless nothing has changed since the last time, as after `--resume`."""
    key = hashlib.sha256(repr((featurizer, shard.part, noise_rate)).encode()).hexdigest()
    if state.config_records.get("encoded") == ConfigRecord({"key": key}):
        return
    state.pop("encoded", None)
    for split in SPLITS:
        examples = shard.examples(split)
        sizes = [len(splits[split]) for splits in shard.part.values()]
        encode = task.encode_labelled if split == "train" else task.encode_to_score
        inputs, labels, gold = encode(featurizer, examples)
        true = labels
        if noise_rate:
            true = task.labels(polarity_examples(map(original, examples)), inputs)
        arrays: Arrays = {
            **inputs.arrays(),
            **(gold.arrays() if gold else {}),
            "labels": labels.astype(np.int16),
            "true_labels": true.astype(np.int16),
            "owners": np.repeat(np.arange(len(sizes), dtype=np.int32), sizes),
            "texts": text_numbers(examples if split == "test" else ()),
        }
        state[split] = records.to_record({"datasets": len(sizes), "noise_rate": noise_rate}, arrays)
    state["encoded"] = ConfigRecord({"key": key})


def encoded_split(state: RecordDict, split: Split) -> EncodedSplit:
    """Return a split that `encode_shard` has put into the node's `state`."""
    if split not in state:
        raise NotEncoded
    record: dict[str, Any] = dict(state.config_records[split])
    return _parsed(tuple(record.items()))


def unknown_share(state: RecordDict, shard: Shard, featurizer: Featurizer) -> float:
    """Return the share of the node's training data that the encoder cannot read.

    That is of its tokens or of its texts, whichever is more, as some have no unknown token.
    """
    texts = [example.text for example in shard.examples("train")]
    of_texts, _ = Readability(featurizer).share_unread(texts)
    of_tokens = np.mean(encoded_split(state, "train").inputs.tokens == featurizer.unknown_token)
    return float(max(of_texts, of_tokens))


def fingerprint_of_encoding(state: RecordDict) -> str:
    """Digest the encoded splits, so that another tokenizer or vocabulary is noticed too."""
    digest = _new_digest(state, b"")
    for split in SPLITS:
        data = encoded_split(state, split)
        arrays = data.inputs.arrays() | {
            "labels": data.labels.astype(np.int8),
            "owners": data.owners,
            **(data.gold.arrays() if data.gold else {}),
        }
        for name in sorted(arrays.keys() - {"unit_counts"}):  # `spans` already covers the units.
            digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def fingerprint_of_examples(state: RecordDict, shard: Shard, key: bytes) -> str:
    """Digest the examples themselves, under a secret `key`, for a server that must not see them.

    A plain hash would confirm a guess of the data. A digest of the encoding could be steered: a
    change with the server's topic vocabulary would show that the node holds a word.
    """
    digest = _new_digest(state, key)
    for split in SPLITS:
        fields = [
            [_fingerprinted_fields(row, shard.whole_texts) for row in splits[split]]
            for splits in shard.part.values()
        ]
        digest.update(json.dumps(fields).encode())
    return digest.hexdigest()


def check_language(shard: Shard, featurizer: Featurizer) -> None:
    """Refuse a data set of which the encoder cannot read most texts."""
    readability = Readability(featurizer)
    for name, splits in shard.part.items():
        share, reason = readability.share_unread([row.text for row in splits["train"]])
        if share > _MOST_UNREAD:
            raise ReportableError(
                f"Most texts of {name} are {reason}. Start a new run with {OTHER_ENCODER}."
            )


@lru_cache(maxsize=8)  # Otherwise each step's message would cost as much as the whole split.
def _parsed(record: tuple[tuple[str, Any], ...]) -> EncodedSplit:
    fields, arrays = records.from_record(dict(record))
    labels = arrays["labels"], arrays["true_labels"]
    inputs, gold = Inputs.from_arrays(arrays), GoldSpans.from_arrays(arrays)
    return EncodedSplit(inputs, *labels, arrays["owners"], arrays["texts"], **fields, gold=gold)


def _fingerprinted_fields(row: Document, whole_text: bool) -> tuple[object, ...]:
    if whole_text:
        marks = row.complete, row.has_words, row.all_opinions
        return row.text, row.opinions, row.categories, *marks, row.own
    (example,) = row.examples()
    return example.text, example.aspect, example.start, example.label


def _new_digest(state: RecordDict, key: bytes) -> hmac.HMAC:
    return hmac.new(key, f"{encoded_split(state, 'train').noise_rate:.9f}".encode(), "sha256")
