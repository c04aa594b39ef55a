"""What the labels of a data set mean. Numbers that could mean two things are never guessed."""

import re
import unicodedata
from collections import Counter
from collections.abc import Container, Mapping
from functools import lru_cache

from absa_fl.data.example import POLARITIES
from absa_fl.data.rows import NO_VALUE, number
from absa_fl.errors import AbsaError

LABELS_EXAMPLE = "0=negative,1=neutral,2=positive"
SKIP = "skip"
WORDS = {
    form: polarity
    for polarity, forms in zip(POLARITIES, ("neg -", "neu neut", "pos +"), strict=True)
    for form in (polarity, *forms.split())
}

_SIGNED = dict(zip(("-1", "0", "1"), POLARITIES, strict=True))
_REASONS = {"": "no label", "conflict": "conflict"}
_UNKNOWN = "unknown label"
_ABSENT = {
    *(value.casefold() for value in NO_VALUE),
    *"none nan na n/a absent unmentioned".split(),
    *(f"not{gap}{word}" for gap in " _-" for word in ("mentioned", "applicable")),
}
_LONGEST_LABEL = 200


@lru_cache(maxsize=256)
def label_key(label: str) -> str:
    plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")
    value = number(plain)
    return plain if value is None else f"{value + 0:.15g}"


def is_polarity(label: str, mapping: Container[str] = ()) -> bool:
    """Say whether a value is a label by its word, or by the user's `mapping`."""
    key = label_key(label) if len(label) <= _LONGEST_LABEL else ""
    return key in WORDS or key == "conflict" or key in mapping


def is_absent(value: str) -> bool:
    """Say whether a cell is empty, or says that its aspect is not mentioned."""
    return len(value) <= _LONGEST_LABEL and value.strip().casefold() in _ABSENT


def split_label(label: str, mapping: Container[str] = ()) -> tuple[str, str]:
    """Return the category and the polarity of a span's label, such as "FOOD#POSITIVE"."""
    if len(label) <= _LONGEST_LABEL and not is_polarity(label, mapping):
        for pattern in (r"(?P<rest>.+)[#:|/_-](?P<word>.+)", r"(?P<word>.+?)[#:|/_-](?P<rest>.+)"):
            match = re.fullmatch(pattern, label)
            if match and is_polarity(match["word"], mapping):
                return match["rest"].strip(), match["word"].strip()
    return "", label


def meanings(
    counts: Counter[str], mapping: Mapping[str, str], place: str, signed: bool
) -> dict[str, str]:
    """Return, for each key in `counts`, a polarity or the reason to skip it.

    `signed` says that the format itself defines -1, 0 and 1.
    """
    known = _REASONS | WORDS
    numbers = {key for key in counts if number(key) is not None}
    # Without a -1, a 0 is negative in a two-class file and neutral in a three-class one.
    certain = signed or "-1" in numbers or "0" not in numbers
    if numbers <= _SIGNED.keys() and certain and all(number(key) is None for key in mapping):
        known |= _SIGNED
    known |= {key: "label set to skip" if word == SKIP else word for key, word in mapping.items()}

    unknown = [key for key, _ in counts.most_common() if key not in known]
    labelled = counts.total() - counts[""]
    mostly_numbers = 2 * sum(counts[key] for key in numbers) >= labelled
    if mostly_numbers and numbers - known.keys():
        fault = (
            "has numbers as labels that --labels leaves out"
            if mapping
            else "has numbers as labels, and their meaning is ambiguous"
        )
        raise _ask(f"{place} {fault}", LABELS_EXAMPLE, sorted(numbers))
    if 2 * sum(counts[key] for key in unknown) > labelled:
        raise _ask(f"Most labels in {place} are unknown", "bad=negative,good=positive", unknown)
    return {key: known.get(key, _UNKNOWN) for key in counts}


def _ask(fault: str, example: str, found: list[str]) -> AbsaError:
    error = AbsaError(f"{fault}. Give a mapping for each, as in --labels {example}")
    more = f" and {len(found) - 8:,} more" if len(found) > 8 else ""
    error.add_note(f"It has the labels {', '.join(repr(key[:30]) for key in found[:8])}{more}.")
    return error
