"""Which texts of a training file are held out, as the dev and test data that have no file.

    by-text     a text's own hash decides, so rows that are added later move no other row
    by-count    an exact share is taken, as for the benchmarks

Models record their rule, so neither rule may change.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Literal

from absa_fl.data.document import HELD_OUT_SHARE, Document, Split

HoldOut = Literal["by-text", "by-count"]
Texts = list[list[Document]]  # Each holds the documents of one text and of its copies.
Shares = dict[Split, float]  # Of the splits that have no file.


def sentence_key(text: str) -> str:
    """Return what all copies of a sentence share, whatever their case and punctuation."""
    return "".join(filter(str.isalnum, text.casefold())) or text


def short_digest(text: str) -> str:
    """Return ten characters by which a sentence and its copies can be recognised."""
    return hashlib.sha256(sentence_key(text).encode()).hexdigest()[:10]


def group_by_text(documents: Iterable[Document]) -> Texts:
    """Group documents by text, in the order of a hash.

    So they are shuffled, and yet the same for every seed and number of nodes.
    """
    groups: dict[bytes, list[Document]] = {}
    for document in documents:
        groups.setdefault(_digest(document), []).append(document)
    return [groups[key] for key in sorted(groups)]


def group_by_person(documents: Iterable[Document]) -> Texts:
    """Do as `group_by_text`, but keep together all that one person has written."""
    groups: dict[str | bytes, list[Document]] = {}
    for document in flattened(group_by_text(documents)):
        groups.setdefault(document.person or _digest(document), []).append(document)
    return list(groups.values())


def flattened(texts: Sequence[list[Document]]) -> list[Document]:
    return [document for text in texts for document in text]


def hold_out(documents: Sequence[Document], shares: Shares, rule: HoldOut) -> dict[Split, Texts]:
    """Divide `documents` into train and the splits of `shares`. No dev share moves the test."""
    return (_by_text if rule == "by-text" else _by_count)(group_by_text(documents), shares)


def _by_text(texts: Texts, shares: Shares) -> dict[Split, Texts]:
    """Place each text between 0 and 1 by its hash, and give each split a fixed part of that range.

    Dev has 0 to 0.1 and test 0.1 to 0.2, and a larger dev split goes on from 0.2. That is about
    where the other rule draws them, so a change of rule moves few texts.
    """
    divided: dict[Split, Texts] = {"train": [], **{split: [] for split in shares}}
    for text in texts:
        place = 1 - int.from_bytes(_digest(text[0])[:6]) / 2**48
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
        spare = next((held for held in divided.values() if len(held) > 1), divided["train"])
        if (split == "train" or shares.get(split)) and not divided[split] and spare:
            divided[split].append(spare.pop(end))
    return divided


def _by_count(texts: Texts, shares: Shares) -> dict[Split, Texts]:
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


def _digest(document: Document) -> bytes:
    return hashlib.sha256(sentence_key(document.text).encode()).digest()
