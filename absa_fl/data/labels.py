"""What the labels of a data set mean. Numbers that could mean two things are never guessed."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from functools import lru_cache
from itertools import pairwise

from absa_fl.core.errors import AbsaError
from absa_fl.data.document import POLARITIES
from absa_fl.data.rows import NO_VALUE, number

LabelMeaning = Callable[[str], str]  # Gives a label's polarity, or the reason to skip it.

LABELS_EXAMPLE = "0=negative,1=neutral,2=positive"
ACOS_LABELS = dict(zip("012", POLARITIES, strict=True))
SKIP = "skip"
UNKNOWN, SET_TO_SKIP = "unknown label", "label set to skip"
WORDS = {
    form: polarity
    for polarity, forms in zip(POLARITIES, ("neg -", "neu neut", "pos +"), strict=True)
    for form in (polarity, *forms.split())
}

_SIGNED = dict(zip(("-1", "0", "1"), POLARITIES, strict=True))
_REASONS = {"": "no label", "conflict": "conflict"}
WITHOUT_POLARITY = tuple(_REASONS.values())  # An aspect with such a label is still an aspect.
_ABSENT = {
    *(value.casefold() for value in NO_VALUE),
    *"none nan na n/a absent unmentioned".split(),
    *(f"not{gap}{word}" for gap in " _-" for word in ("mentioned", "applicable")),
}
_RANGE = re.compile(r"(-?\d{1,9}(?:\.\d+)?)\.\.(-?\d{1,9}(?:\.\d+)?)")
# The usual scales of scores, by their ends, each with the ends of its neutral middle.
_SCALES = {
    (-1, 1): (-0.1, 0.1),
    (1, 5): (2.5, 3.5),
    (1, 9): (4.5, 5.5),
    (0, 10): (4.5, 5.5),
    (0, 100): (45, 55),
}
_LONGEST_LABEL, _SHOWN = 200, 8


def label_meanings(
    counts: Counter[str], mapping: Mapping[str, str], place: str, signed: bool
) -> LabelMeaning:
    """Decide what a data set's labels mean, or refuse them if that is ambiguous.

    Args:
        counts: The number of mentions with each `label_key`.
        mapping: The user's `--labels`.
        place: What errors call the data set.
        signed: Whether the format itself defines -1, 0 and 1.
    """
    known, numbers = _REASONS | WORDS, _numbers(counts)
    mapped = {key: SET_TO_SKIP if word == SKIP else word for key, word in mapping.items()}
    ranges = [(ends, word) for key, word in mapped.items() if (ends := _RANGE.fullmatch(key))]
    # A score at the end of two ranges is neutral, if one of them is.
    ranges.sort(key=lambda pair: pair[1] != "neutral")
    if numbers <= _SIGNED.keys() and not (ranges or _numbers(mapping)):
        # Without a -1, a 0 is negative in a two-class file and neutral in a three-class one.
        if signed or "-1" in numbers:
            known |= _SIGNED
        elif "0" not in numbers:
            known["1"] = "positive"
    known |= mapped

    def meaning(key: str) -> str:
        if key in known or (score := number(key)) is None:
            return known.get(key, UNKNOWN)
        in_range = (word for ends, word in ranges if float(ends[1]) <= score <= float(ends[2]))
        return next(in_range, UNKNOWN)

    unknown = [key for key, _ in counts.most_common() if meaning(key) == UNKNOWN]
    labelled = counts.total() - counts[""]
    mostly_numbers = 2 * sum(counts[key] for key in numbers) >= labelled
    if mostly_numbers and numbers.intersection(unknown):
        fault = (
            "has numbers as labels that --labels leaves out"
            if mapping
            else "has numbers as labels, and their meaning is ambiguous"
        )
        error = _mapping_error(f"{place} {fault}", LABELS_EXAMPLE, sorted(numbers))
        if by_ranges := _ranges_for([*map(float, numbers)]):
            error.add_note(
                f"If they are scores and the highest is best, try {_labels_flag([], by_ranges)}"
            )
        raise error
    if 2 * sum(counts[key] for key in unknown) > labelled:
        error = _mapping_error(
            f"Most labels in {place} are unknown", "bad=negative,good=positive", unknown
        )
        if all(map(_likely_polarity, unknown)) and len(unknown) <= _SHOWN:
            error.add_note(f"By their words, try {_labels_flag(unknown, mapping)}")
        raise error
    return lambda label: meaning(label_key(label))


def polarity_index(meaning: str) -> int | None:
    """Return the index in `POLARITIES` of what a label means, or None if it is no polarity."""
    return POLARITIES.index(meaning) if meaning in POLARITIES else None


@lru_cache(maxsize=256)
def label_key(label: str) -> str:
    """Return the one spelling of a label, so that "Positive." and "positive" are equal."""
    if _RANGE.fullmatch(label.strip()):
        return label.strip()
    plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")
    value = number(plain)
    return plain if value is None else f"{value + 0:.15g}"


def is_polarity(label: str, mapping: Container[str] = ()) -> bool:
    """Return whether a value is a label by its word, or by the user's `mapping`."""
    key = label_key(label) if len(label) <= _LONGEST_LABEL else ""
    return key in WORDS or key == "conflict" or key in mapping


def is_absent(value: str) -> bool:
    """Return whether a cell is empty, or says that its aspect is not mentioned."""
    return len(value) <= _LONGEST_LABEL and value.strip().casefold() in _ABSENT


def split_label(label: str, mapping: Container[str] = ()) -> tuple[str, str]:
    """Return the category and the polarity of a span's label, such as "FOOD#POSITIVE"."""
    if len(label) <= _LONGEST_LABEL and not is_polarity(label, mapping):
        for pattern in (r"(?P<rest>.+)[#:|/_-](?P<word>.+)", r"(?P<word>.+?)[#:|/_-](?P<rest>.+)"):
            match = re.fullmatch(pattern, label)
            if match and is_polarity(match["word"], mapping):
                return match["rest"].strip(), match["word"].strip()
    return "", label


def unknown_labels_warning(place: str, unknown: Counter[str], mapping: Mapping[str, str]) -> str:
    """Return the warning for rows that were skipped for their labels. It quotes those labels."""
    if not unknown:
        return ""
    labels, count = [key for key, _ in unknown.most_common()], unknown.total()
    flag = _labels_flag(labels[:_SHOWN], mapping)
    return (
        f"{place} loses {count:,} example{'s' * (count > 1)} to the unknown labels "
        f"{_listed(labels)}. Give each a polarity, or skip it, as in {flag}"
    )


def _numbers(keys: Iterable[str]) -> set[str]:
    return {key for key in keys if number(key) is not None}


def _ranges_for(scores: list[float]) -> dict[str, str]:
    """Divide the usual scale that holds these scores. A few whole numbers are no scores."""
    if len(scores) > _SHOWN or not all(score.is_integer() for score in scores):
        for (lowest, highest), middle in _SCALES.items():
            if lowest <= min(scores) and max(scores) <= highest:
                ranges = (f"{low}..{high}" for low, high in pairwise([lowest, *middle, highest]))
                return dict(zip(ranges, POLARITIES, strict=True))
    return {}


def _labels_flag(labels: list[str], mapping: Mapping[str, str]) -> str:
    """Write the flag that adds these labels to `mapping`, safe to paste into a shell."""
    pairs = {**mapping, **{key: _likely_polarity(key) or SKIP for key in labels}}
    usable = [key for key in pairs if key.isprintable() and len(key) < 60 and not {*",="} & {*key}]
    written = ",".join(f"{key}={pairs[key]}" for key in usable) or "bad=negative,good=positive"
    return f"--labels{'=' if written.startswith('-') else ' '}{shlex.quote(written)}"


def _likely_polarity(label: str) -> str:
    """Return the polarity that a label such as "very positive" names, if it names just one."""
    words = re.findall("[a-z]+", label[:_LONGEST_LABEL])
    named = {WORDS[word] for word in words if word in WORDS}
    return named.pop() if len(named) == 1 and not {"not", "non", "no"} & {*words} else ""


def _mapping_error(fault: str, example: str, labels: list[str]) -> AbsaError:
    error = AbsaError(f"{fault}. Give a mapping for each, as in --labels {example}")
    error.add_note(f"It has the labels {_listed(labels)}.")
    return error


def _listed(labels: list[str]) -> str:
    more = f" and {len(labels) - _SHOWN:,} more" if len(labels) > _SHOWN else ""
    return ", ".join(repr(key[:30]) for key in labels[:_SHOWN]) + more
