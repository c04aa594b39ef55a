"""How texts are divided: into train, dev and test, and among simulated nodes."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.errors import AbsaError
from absa_fl.data.document import (
    HELD_OUT_SHARE,
    POLARITIES,
    SPLITS,
    Document,
    Split,
    polarity_examples,
)

HoldOut = Literal["by-text", "by-count"]
Texts = list[list[Document]]  # Each holds the documents of one text and of its copies.
Shares = dict[Split, float]  # Of the splits that have no file.

_LOWEST_ALPHA, _HIGHEST_ALPHA = 0.001, 1e6
_NO_POLARITY = len(POLARITIES)  # The class of a text without an aspect.

FRAMES = ".absa-fl-frames"  # In a run's folder, it holds the data frames that `train` was given.

_SPLIT_NAMES: dict[Split, set[str]] = {
    "train": {"train", "training"},
    "dev": {"dev", "val", "valid", "validation"},
    "test": {"test", "testing"},
}
_HIDDEN = (".", "~$")  # Hidden files begin so, and the lock files of open workbooks.
# PyABSA keeps copies of a split for its other tasks, and a mark on files that it should not read.
_COPIES = (".ignore", ".inference", ".graph", ".tree", ".atepc")


def split_files(path: Path) -> dict[Split, Path]:
    """Return each split's file, without opening any.

    In a folder, a word of a file's name gives its split, as in Hotels_Test.xml.
    """
    if path.parent.name == FRAMES and not path.exists():
        raise AbsaError(
            f"The site {path.name!r} was a data frame, and a run keeps no copy of one. In Python, "
            "pass the same frames again: absa_fl.train(data=..., resume=True, out=...)."
        )
    if not path.is_dir():
        return {"train": path}
    visible = [file for file in sorted(path.iterdir()) if not file.name.startswith(_HIDDEN)]
    visible = [file for file in visible if file.is_file()]
    files: dict[Split, Path] = {}
    for split, names in _SPLIT_NAMES.items():
        matches = [file for file in visible if names & set(re.findall("[a-z]+", file.name.lower()))]
        matches = [file for file in matches if file.stem.lower() in names] or matches
        for suffix in _COPIES:
            matches = [file for file in matches if file.suffix.lower() != suffix] or matches
        if len(matches) > 1 or (split == "train" and not matches):
            listed = f": {', '.join(file.name for file in matches)}" if matches else ""
            raise AbsaError(
                f"{path} has {len(matches)} files called {split}{listed}. A data folder needs one "
                "train file, such as train.csv, and may have one dev and one test file."
            )
        if matches and matches[0] in files.values():
            raise AbsaError(f"{matches[0]} is named after two splits. Rename it.")
        if matches:
            files[split] = matches[0]
    return files


def hold_out(documents: Sequence[Document], shares: Shares, rule: HoldOut) -> dict[Split, Texts]:
    """Divide `documents` into train and the splits of `shares`, under one of two rules.

        by-text     a text's hash decides, so rows that are added later move no other row
        by-count    an exact share is taken, as for the benchmarks

    The test split is the same for every dev share. Models record their rule, so neither may change.
    """
    divide = _hold_out_by_text if rule == "by-text" else _hold_out_by_count
    return divide(group_by_text(documents), shares)


@dataclass(frozen=True)
class Partition:
    """Spreads the pooled texts of all data sets over a simulation's nodes.

        iid              every node gets an equal share of each data set
        dirichlet:0.5    each polarity's texts go to the nodes in shares drawn from Dirichlet(0.5)

    The second is the usual label skew (Hsu, Qi and Brown 2019): the lower alpha, the fewer
    polarities a node has. A text stays whole and in its split, and counts under its commonest
    polarity.
    """

    name: str  # As `checked_partition` returns it.
    seed: int

    def part(
        self, datasets: Mapping[str, Mapping[Split, Texts]], node: int, nodes: int
    ) -> dict[str, dict[Split, list[Document]]]:
        """Return one node's rows by data set. Every node works out the same partition."""
        generator = np.random.default_rng(self.seed)
        shares = self._shares(generator, nodes)
        part: dict[str, dict[Split, Texts]] = {}
        for split in SPLITS:
            pooled = [(name, text) for name, splits in datasets.items() for text in splits[split]]
            holders: Ints = np.arange(len(pooled)) % nodes
            if shares is not None:
                classes = np.array([_class_of(text) for _, text in pooled])
                holders = _nodes_by_class(classes, shares, generator)
            if split == "train":
                _fill_empty_nodes(holders, nodes)
            for index in np.flatnonzero(holders == node):
                name, text = pooled[index]
                part.setdefault(name, {key: [] for key in SPLITS})[split].append(text)
        return {
            name: {split: flattened(texts) for split, texts in part[name].items()}
            for name in datasets
            if name in part
        }

    def _shares(self, generator: np.random.Generator, nodes: int) -> Floats | None:
        """Return the nodes' shares of each class, [classes, nodes], or None for equal ones."""
        if not (alpha := self.name.partition(":")[2]):
            return None
        return generator.dirichlet(np.full(nodes, float(alpha)), _NO_POLARITY + 1)


def checked_partition(name: str) -> str:
    """Return a partition's name in its one spelling, or raise `ValueError`."""
    kind, colon, alpha = (part.strip() for part in name.lower().partition(":"))
    if kind == "iid" and not colon:
        return kind
    with suppress(ValueError):
        if kind == "dirichlet" and _LOWEST_ALPHA <= float(alpha) <= _HIGHEST_ALPHA:
            return f"{kind}:{float(alpha):g}"
    raise ValueError(
        f"Input should be iid or dirichlet:ALPHA, with an alpha from {_LOWEST_ALPHA} to "
        f"{_HIGHEST_ALPHA:,.0f} as in dirichlet:0.5"
    )


def sentence_key(text: str) -> str:
    """Return what all copies of a sentence share, whatever their case and punctuation."""
    return "".join(filter(str.isalnum, text.casefold())) or text


def short_digest(text: str) -> str:
    """Return ten characters by which a sentence and its copies can be recognised."""
    return _digest(text).hex()[:10]


def group_by_text(documents: Iterable[Document]) -> Texts:
    """Group documents by text, in the order of a hash.

    So they are shuffled, and yet the same for every seed and number of nodes.
    """
    groups: dict[bytes, list[Document]] = {}
    for document in documents:
        groups.setdefault(_digest(document.text), []).append(document)
    return [groups[key] for key in sorted(groups)]


def group_by_person(documents: Iterable[Document]) -> Texts:
    """Group documents by text, but keep together all that one person has written."""
    groups: dict[str | bytes, list[Document]] = {}
    for document in flattened(group_by_text(documents)):
        groups.setdefault(document.person or _digest(document.text), []).append(document)
    return list(groups.values())


def flattened(texts: Sequence[list[Document]]) -> list[Document]:
    return [document for text in texts for document in text]


def _hold_out_by_text(texts: Texts, shares: Shares) -> dict[Split, Texts]:
    """Place each text between 0 and 1 by its hash, and give each split a fixed part of that range.

    Dev has 0 to 0.1 and test 0.1 to 0.2, and a larger dev split goes on from 0.2. That is about
    where the other rule draws them, so a change of rule moves few texts.
    """
    divided: dict[Split, Texts] = {"train": [], **{split: [] for split in shares}}
    for text in texts:
        place = 1 - int.from_bytes(_digest(text[0].text)[:6]) / 2**48
        split: Split = "train"
        if HELD_OUT_SHARE <= place < 2 * HELD_OUT_SHARE:
            split = "test" if "test" in shares else "train"
        elif place - HELD_OUT_SHARE * (place >= HELD_OUT_SHARE) < shares.get("dev", 0):
            split = "dev"
        divided[split].append(text)

    # In a small file a split can be empty. Test then takes the first training text, and dev the
    # last. Only a new row can become the first or the last, so no trained-on text is ever taken.
    ends: dict[Split, int] = {"test": 0, "dev": -1, "train": 0}
    for split, end in ends.items():
        spare = next((part for part in divided.values() if len(part) > 1), divided["train"])
        if (split == "train" or shares.get(split)) and not divided[split] and spare:
            divided[split].append(spare.pop(end))
    return divided


def _hold_out_by_count(texts: Texts, shares: Shares) -> dict[Split, Texts]:
    total = sum(map(len, texts))

    def draw(share: float) -> Texts:
        drawn, wanted = [], share * total
        while texts and wanted > 0:
            drawn.append(texts.pop())
            wanted -= len(drawn[-1])
        return drawn

    divided: dict[Split, Texts] = {}
    if "test" in shares:
        spared = draw(HELD_OUT_SHARE) if "dev" in shares else []
        divided["test"] = draw(shares["test"])
        texts += reversed(spared)
    if "dev" in shares:
        divided["dev"] = draw(shares["dev"])
    return divided | {"train": texts}


def _digest(text: str) -> bytes:
    return hashlib.sha256(sentence_key(text).encode()).digest()


def _class_of(text: list[Document]) -> int:
    labels = Counter(example.label for example in polarity_examples(text))
    return max(sorted(labels), key=labels.__getitem__, default=_NO_POLARITY)


def _nodes_by_class(classes: Ints, shares: Floats, generator: np.random.Generator) -> Ints:
    """Return each text's node."""
    holders = np.zeros(len(classes), dtype=np.int64)
    for label, node_shares in enumerate(shares):
        texts = generator.permutation(np.flatnonzero(classes == label))
        places = (np.arange(len(texts)) + 0.5) / max(len(texts), 1)
        holders[texts] = np.searchsorted(np.cumsum(node_shares)[:-1], places)
    return holders


def _fill_empty_nodes(holders: Ints, nodes: int) -> None:
    """Move a training text from the largest node to each that has none."""
    if len(holders) < nodes:
        raise AbsaError(
            f"There are {len(holders):,} training texts for {nodes:,} nodes. Use fewer nodes."
        )
    for empty in np.setdiff1d(np.arange(nodes), holders):
        holders[np.argmax(holders == np.bincount(holders).argmax())] = empty
