"""Whether what a file leaves unmarked is no aspect, or has only not been labelled.

A blank row, or an empty list in doccano's export, can mean either. So can the other words of a text
with one target. Taken for "no aspect", what nobody has labelled teaches a model to find nothing.
"""

from collections import Counter
from collections.abc import Sequence

from absa_fl.core.errors import AbsaError
from absa_fl.data.aspects import distinct_words
from absa_fl.data.document import Document

_FEWEST = 10  # Fewer can neither be judged nor do much harm.
_MOST_BLANK = 2 / 3  # A half of SemEval's laptop sentences have no aspect.
# Of the texts that SemEval and ACOS give no aspect, up to a quarter seem to have one.
_MOST_MISSED, _HARMLESS = 0.35, 0.1
# Where public files mark every aspect, up to three quarters of the long texts have exactly one.
_LONG_WORDS, _ENOUGH_LONG, _NEARLY_ALL = 15, 30, 0.95


class UnmarkedInDoubt(AbsaError):
    """What has no mark may be unlabelled, and its owner has to say."""


def check_unmarked(marked: Sequence[Document], blank: Sequence[str], place: str) -> None:
    """Refuse to learn "no aspect" from what a file has not marked, unless that is plausible."""
    _check_blank(marked, blank, place)
    long = [one for one in marked if one.complete and len(one.text.split()) >= _LONG_WORDS]
    single = sum(len(one.aspects) == 1 for one in long)
    if len(long) >= _ENOUGH_LONG and single >= _NEARLY_ALL * len(long):
        raise UnmarkedInDoubt(
            f"{place}: nearly every text has exactly one mark, however long it is. If its other "
            "aspects are not marked, add --incomplete-marks. If it has no others, add --unmarked "
            "no-aspect."
        )


def _check_blank(marked: Sequence[Document], blank: Sequence[str], place: str) -> None:
    if len(blank) < _FEWEST:
        return
    total = len(marked) + len(blank)
    if len(blank) > _MOST_BLANK * total:
        doubt = "which is more than usually have no aspect"
    elif (missed := _missed(marked, blank)) > max(_MOST_MISSED * len(blank), _HARMLESS * total):
        doubt = f"and about {min(round(missed), len(blank)):,} of those seem to have an aspect"
    else:
        return
    raise UnmarkedInDoubt(
        f"{place}: {len(blank):,} of {total:,} texts have no mark, {doubt}. If nobody has labelled "
        "them yet, add --unmarked skip. If they have no aspect, add --unmarked no-aspect."
    )


def _missed(marked: Sequence[Document], blank: Sequence[str]) -> float:
    """Estimate how many `blank` texts have an aspect, from the words that are usually marked.

    Such words show only some of the aspects. The marked texts tell how many, each being judged by
    all the others.
    """
    texts = [
        (
            distinct_words(one.text),
            distinct_words(" ".join(one.text[slice(*span)] for span, _ in one.aspects)),
        )
        for one in marked
        if one.aspects
    ]
    seen = Counter(word for all_words, _ in texts for word in all_words)
    in_aspects = Counter(word for _, own in texts for word in own)
    shown = sum(
        any(2 * (in_aspects[word] - (word in own)) > seen[word] - 1 for word in all_words)
        for all_words, own in texts
    )
    found = sum(
        any(2 * in_aspects[word] > seen[word] for word in distinct_words(text)) for text in blank
    )
    return found * len(texts) / shown if shown >= _FEWEST else 0
