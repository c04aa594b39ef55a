"""What the labels of a data set mean. Numbers that could mean two things are never guessed."""

import unicodedata
from collections import Counter
from collections.abc import Mapping

from absa_fl.data.example import POLARITIES
from absa_fl.data.rows import number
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


def label_key(label: str) -> str:
    plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")
    value = number(plain)
    return plain if value is None else f"{value + 0:.15g}"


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
