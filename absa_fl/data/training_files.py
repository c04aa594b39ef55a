"""How a model recognises a file that it has learnt from, without holding any of its texts.

No digest is of one text, since whoever has the model could then test for that text. Each is of all
the file's texts, in any order, or of 16 in a row. So the file is still known after it has been
saved in another format, sorted, corrected here and there, or joined with new rows.
"""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from absa_fl.data.document import Example, Split
from absa_fl.data.hold_out import HoldOut, sentence_key
from absa_fl.runtime.environment import state_folder
from absa_fl.storage.versioned import read_json, write_json

FORMAT_VERSION = 1

_STRETCH, _MOST_STRETCHES = 16, 8


class TrainingFile(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    digests: tuple[str, ...] = Field(max_length=_MOST_STRETCHES + 1)
    rule: HoldOut
    held_out: Split | None  # The split of this file that was not trained on, if that can be told.

    @classmethod
    def of(cls, examples: Sequence[Example], rule: HoldOut, held_out: Split | None) -> Self:
        keys = _keys(examples)
        firsts = range(0, len(keys) - _STRETCH + 1, max(_STRETCH, len(keys) // _MOST_STRETCHES))
        stretches = [keys[first : first + _STRETCH] for first in firsts[:_MOST_STRETCHES]]
        digests = tuple(map(_digest, [sorted(keys), *stretches]))
        return cls(digests=digests, rule=rule, held_out=held_out)


class _OwnFiles(BaseModel):
    files: list[TrainingFile]


def recognised(examples: Sequence[Example], files: Iterable[TrainingFile]) -> list[TrainingFile]:
    """Return those of a model's training `files` that these examples come from."""
    if not (files := list(files)):
        return []
    keys = _keys(examples)
    stretches = (keys[first : first + _STRETCH] for first in range(len(keys) - _STRETCH + 1))
    whole = _digest(sorted(keys))
    digests = {whole, *map(_digest, stretches)}
    return [
        # A division by count holds only for the very same texts.
        one
        if one.rule == "by-text" or whole in one.digests
        else one.model_copy(update={"held_out": None})
        for one in files
        if digests.intersection(one.digests)
    ]


def remember_own_files(model_digest: str, files: Iterable[TrainingFile]) -> None:
    """Keep the record of a node's files on its machine, since a shared model holds none."""
    known = dict.fromkeys([*own_files(model_digest), *files])
    write_json(_record(model_digest), FORMAT_VERSION, _OwnFiles(files=[*known]), 0o600)


def own_files(model_digest: str) -> list[TrainingFile]:
    """Return the files with which nodes on this machine have trained a model."""
    if not (file := _record(model_digest)).is_file():
        return []
    return read_json(file, FORMAT_VERSION, _OwnFiles, "Remove it.").files


def _record(model_digest: str) -> Path:
    return state_folder() / "training-files" / f"{_digest([model_digest])}.json"


def _keys(examples: Sequence[Example]) -> list[str]:
    return [*dict.fromkeys(map(sentence_key, dict.fromkeys(one.text for one in examples)))]


def _digest(keys: Sequence[str]) -> str:
    return hashlib.sha256("\n".join(keys).encode()).hexdigest()[:16]
