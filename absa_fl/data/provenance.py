"""What a model records of its training data, without holding any of the texts."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from absa_fl.core.environment import state_folder
from absa_fl.core.versioned import read_json, write_json
from absa_fl.data.document import Document, Example, Mention, Split
from absa_fl.data.sentences import is_whole_review
from absa_fl.data.splits import HoldOut, sentence_key

FORMAT_VERSION = 1

_STRETCH, _MOST_STRETCHES = 16, 8

# Below this share, absent aspects are slips of spelling and too few to learn from.
_ABSENT_SHARE = 0.05
_REVIEW_SHARE = 0.25


class TrainingFile(BaseModel):
    """The digests by which a model recognises a file that it has learnt from.

    No digest is of one text, since whoever has the model could then test for that text. Each is of
    all the file's texts, in any order, or of 16 in a row. So the file is still known after it has
    been saved in another format, sorted, corrected here and there, or joined with new rows.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    digests: tuple[str, ...] = Field(max_length=_MOST_STRETCHES + 1)
    rule: HoldOut
    held_out: Split | None  # The split of this file that was not trained on, if that can be told.

    @classmethod
    def of(
        cls, examples: Sequence[Example | Document], rule: HoldOut, held_out: Split | None
    ) -> Self:
        keys = _sentence_keys(examples)
        firsts = range(0, len(keys) - _STRETCH + 1, max(_STRETCH, len(keys) // _MOST_STRETCHES))
        stretches = [keys[first : first + _STRETCH] for first in firsts[:_MOST_STRETCHES]]
        digests = tuple(map(_digest, [sorted(keys), *stretches]))
        return cls(digests=digests, rule=rule, held_out=held_out)


def matching_files(
    examples: Sequence[Example | Document], files: Iterable[TrainingFile]
) -> list[TrainingFile]:
    """Return those of a model's training `files` that these examples come from."""
    if not (files := list(files)):
        return []
    keys = _sentence_keys(examples)
    stretches = (keys[first : first + _STRETCH] for first in range(len(keys) - _STRETCH + 1))
    whole = _digest(sorted(keys))
    digests = {whole, *map(_digest, stretches)}
    return [
        # A division by count holds only for the very same texts.
        file
        if file.rule == "by-text" or whole in file.digests
        else file.model_copy(update={"held_out": None})
        for file in files
        if digests.intersection(file.digests)
    ]


def remember_training_files(model_digest: str, files: Iterable[TrainingFile]) -> None:
    """Keep the record of a node's files on its machine, since a shared model holds none."""
    known = dict.fromkeys([*local_training_files(model_digest), *files])
    write_json(_record_path(model_digest), FORMAT_VERSION, _OwnFiles(files=[*known]), 0o600)


def local_training_files(model_digest: str) -> list[TrainingFile]:
    """Return the files with which nodes on this machine have trained a model."""
    if not (file := _record_path(model_digest)).is_file():
        return []
    return read_json(file, FORMAT_VERSION, _OwnFiles, "Remove it.").files


class TrainingTexts(BaseModel):
    """The kinds of example that a model has learnt from, and so the questions it can answer."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    absent_aspects: bool  # Aspects that their text lacks, such as the category "price".
    whole_reviews: bool

    @classmethod
    def of(cls, datasets: Collection[Sequence[Mention]]) -> Self:
        """Describe the training examples of a node's data sets."""
        absent = (sum(row.start is None for row in rows) / max(len(rows), 1) for rows in datasets)
        reviews = [is_whole_review(row.text) for rows in datasets for row in rows]
        return cls(
            absent_aspects=max(absent) >= _ABSENT_SHARE,
            whole_reviews=sum(reviews) >= _REVIEW_SHARE * max(len(reviews), 1),
        )

    @classmethod
    def pooled(cls, nodes: Sequence[tuple[Self, int]], earlier: Self | None) -> Self:
        """Describe a model from its `nodes`, each with its number of examples.

        `earlier` describes the model that it started from. One node with absent aspects is enough,
        as its owner will ask about them.
        """
        reviews = sum(examples for texts, examples in nodes if texts.whole_reviews)
        absent_aspects = any(texts.absent_aspects for texts, _ in nodes)
        whole_reviews = reviews >= _REVIEW_SHARE * sum(examples for _, examples in nodes)
        return cls(
            absent_aspects=absent_aspects or bool(earlier and earlier.absent_aspects),
            whole_reviews=whole_reviews or bool(earlier and earlier.whole_reviews),
        )


class TrainingMarks(BaseModel):
    """What a node's training texts have marked, which it reports with `--find-aspects`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    complete: bool  # Whether some text has all its aspects marked.
    opinions: bool  # Whether some text has its opinion words marked.
    implicit: bool = False  # Whether some text has the opinions that name no aspect marked too.
    categories: bool = False  # Whether some opinion is filed under a category.

    @classmethod
    def of(cls, texts: Collection[Document]) -> Self:
        return cls(
            complete=any(text.complete for text in texts),
            opinions=any(text.has_words for text in texts),
            implicit=any(text.all_opinions for text in texts),
            categories=any(opinion.category for text in texts for opinion in text.opinions),
        )


class _OwnFiles(BaseModel):
    files: list[TrainingFile]


def _record_path(model_digest: str) -> Path:
    return state_folder() / "training-files" / f"{_digest([model_digest])}.json"


def _sentence_keys(examples: Sequence[Example | Document]) -> list[str]:
    texts = dict.fromkeys(example.text for example in examples)
    return [*dict.fromkeys(map(sentence_key, texts))]


def _digest(keys: Sequence[str]) -> str:
    return hashlib.sha256("\n".join(keys).encode()).hexdigest()[:16]


ASPECTS_IN_SENTENCES = TrainingTexts(absent_aspects=False, whole_reviews=False)
