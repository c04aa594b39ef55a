"""Reads files of unlabelled text as distinct sentences, each a list of words.

The topic model and the nodes share `split_words`. Stored vocabularies depend on it, so a change
there is a change of the topic file's format.
"""

import html
import random
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from absa_fl.core.errors import AbsaError
from absa_fl.core.text import decode_lines

# Addresses, @names, `_num_` placeholders, negated auxiliaries and the ends of contractions.
# Treebank text ("do n't", "it 's") must give the same words as ordinary text.
NO_WORD = re.compile(r"https?://\S+|www\.\S+|@\w+|_num_|\b\w+ ?n't\b|'(?:s|m|d|re|ve|ll)\b")
WORD = re.compile(r"\b[^\W\d_][^\W_]+")

_STOP_WORDS = frozenset(
    """
    about above across actually after again against ago all almost along already also although
    always am among amp an and another any anyone anything anyway are around as at away be became
    because become becomes been before being below between both br but by came can cannot cant
    come comes could did didnt do does doesnt doing done dont down during each either else enough
    etc even ever every everyone everything few for from further get gets getting give given gives
    go goes going gone got gt had has have having he her here hers herself him himself his how
    however if im in instead into is isnt it its itself ive just least less let ll lrb lt made
    make makes making many may maybe me might more most much must my myself neither never no nor
    not nothing now of off often on once one only onto or other others otherwise our ours
    ourselves out over own per perhaps put quite rather re really rrb rt said same say says seem
    seemed seems several shall she should since so some someone something sometimes still such
    take takes than that thats the their theirs them themselves then there therefore these they
    thing things this those though through thus to too took toward towards under unless until up
    upon us ve very via was we went were what whatever when where whether which while who whom
    whose why will with within without wont would yet you your yours yourself
    """.split()
)

MAX_FILE_BYTES = 512 * 2**20

_STRUCTURED = {".csv", ".json", ".jsonl", ".xls", ".xlsx", ".xml", ".docx", ".pdf", ".parquet"}
_LABEL = re.compile(r"(?:\$LABEL\$ ?|\t)-?\d+\s*$")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[a-z][.!?])(?=[A-Z])|<br ?/?>")

Reader = Callable[[Path], Iterable[str]]  # A file's reviews.


def split_words(text: str) -> list[str]:
    """Return the content words of `text`: lower case, in order, repeats kept."""
    plain = unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")
    return [word for word in WORD.findall(NO_WORD.sub(" ", plain)) if word not in _STOP_WORDS]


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


def text_lines(file: Path) -> Iterator[str]:
    """Yield the lines of a text file, or those of every text file in a zip."""
    if file.suffix.lower() != ".zip":
        _check_plain_and_small(str(file), file.stat().st_size)
        yield from decode_lines(file.read_bytes(), str(file))
        return
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            _check_plain_and_small(str(file), sum(member.file_size for member in members))
            for member in members:
                if not member.is_dir() and _holds_reviews(Path(member.filename)):
                    name = f"{file}/{member.filename}"
                    _check_plain_and_small(name, member.file_size)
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


def _holds_reviews(path: Path) -> bool:
    hidden = any(part.startswith((".", "__MACOSX")) for part in path.parts)
    return not hidden and path.stem.upper() != "README"


def _check_plain_and_small(name: str, size: int) -> None:
    if Path(name).suffix.lower() in _STRUCTURED:
        raise AbsaError(
            f"{name} is not plain text, and its other fields would become topic words. "
            "Unpack it, or save the reviews alone in a text file, one on each line."
        )
    if size > MAX_FILE_BYTES:
        raise AbsaError(
            f"{name} holds more than {MAX_FILE_BYTES // 2**20} MiB of text. Use a part of it."
        )
