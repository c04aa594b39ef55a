"""Reads files of unlabelled text as distinct sentences, each a list of words."""

import html
import random
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from absa_fl.errors import AbsaError
from absa_fl.storage.text import decode_lines
from topic_model.words import split_words

MAX_FILE_BYTES = 512 * 2**20

_STRUCTURED = {".csv", ".json", ".jsonl", ".xls", ".xlsx", ".xml", ".docx", ".pdf", ".parquet"}
_LABEL = re.compile(r"(?:\$LABEL\$ ?|\t)-?\d+\s*$")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[a-z][.!?])(?=[A-Z])|<br ?/?>")

Reader = Callable[[Path], Iterable[str]]  # A file's reviews.


def domain_files(domain: Path) -> list[Path]:
    """List the files of a domain, which is one file or a folder of them."""
    if domain.is_file():
        return [domain]
    if not domain.is_dir():
        raise AbsaError(f"{domain} does not exist. Name a text file, a zip or a folder of them.")
    return sorted(
        path
        for path in domain.rglob("*")
        if path.is_file() and _holds_reviews(path.relative_to(domain))
    )


def _holds_reviews(path: Path) -> bool:
    hidden = any(part.startswith((".", "__MACOSX")) for part in path.parts)
    return not hidden and path.stem.upper() != "README"


def text_lines(file: Path) -> Iterator[str]:
    if file.suffix.lower() != ".zip":
        _check(str(file), file.stat().st_size)
        yield from decode_lines(file.read_bytes(), str(file))
        return
    try:
        with zipfile.ZipFile(file) as archive:
            _check(str(file), sum(member.file_size for member in archive.infolist()))
            for member in archive.infolist():
                if not member.is_dir() and _holds_reviews(Path(member.filename)):
                    name = f"{file}/{member.filename}"
                    _check(name, member.file_size)
                    yield from decode_lines(archive.read(member), name)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise AbsaError(f"{file} cannot be unpacked ({error}). Zip the text again.") from error


def read_corpus(
    domains: Sequence[Sequence[Path]], per_domain: int, seed: int, read: Reader = text_lines
) -> list[list[str]]:
    """Draw up to `per_domain` random sentences from each domain's files, none of them twice.

    A sentence needs two content words: one alone says nothing about which words go together.
    """
    seen: set[str] = set()
    corpus: list[list[str]] = []
    for files in domains:
        sentences = []
        for line in (line for file in files for line in read(file)):
            for sentence in _SENTENCE_END.split(review_of(line)):
                words = split_words(sentence)
                if len(words) >= 2 and (key := " ".join(words)) not in seen:
                    seen.add(key)
                    sentences.append(key)
        random.Random(seed).shuffle(sentences)
        corpus += [sentence.split() for sentence in sentences[:per_domain]]
    return corpus


def review_of(line: str) -> str:
    """Return a line without the label that public corpora put after it, and without entities."""
    return html.unescape(_LABEL.sub("", line))


def _check(name: str, size: int) -> None:
    if Path(name).suffix.lower() in _STRUCTURED:
        raise AbsaError(
            f"{name} is not plain text, and its other fields would become topic words. "
            "Unpack it, or save the reviews alone in a text file, one on each line."
        )
    if size > MAX_FILE_BYTES:
        raise AbsaError(
            f"{name} holds more than {MAX_FILE_BYTES // 2**20} MiB of text. Use a part of it."
        )
