"""The polarity that a heading asks for. Under "Cons", a bare "The parking" is a complaint.

A heading is a column's name, a survey's question, or a word such as "Cons:" in the text itself.
"""

import re
from bisect import bisect_right
from functools import lru_cache

from absa_fl.data.columns import name_words
from absa_fl.data.rows import Row

_ASKS_FOR = {
    "negative": re.compile(
        r"\b(?:cons|negatives?|dislike[ds]?|disadvantages|drawbacks|complaints?|worst|weaknesses"
        r"|improve\w*|(?:do|done|be|been) better|least|(?:not|t|t you) like|went wrong)\b"
    ),
    "positive": re.compile(
        r"\b(?:pros|positives?|likes|liked|advantages|strengths|best|went well|(?:do|did) well"
        r"|what (?:do|did) you (?:like|love|enjoy))\b(?!.*\bleast)"
    ),
}
# A heading that asks for nothing, such as "Overall", ends a section too. So does a blank line.
_IN_TEXT = re.compile(
    r"(?im)(?:^|(?<=[.!>] )|(?<=>))\W{0,4}(pros|cons|positives|negatives|likes|dislikes|liked"
    r"|disliked|advantages|disadvantages|overall|summary|verdict|conclusion)\W{0,2}(?::|$)\s*"
    r"|\n\s*\n"
)


@lru_cache(maxsize=256)
def polarity_asked_for(heading: str) -> str:
    """Return "negative" or "positive", or "" for a heading that asks for both or for neither."""
    words = " ".join(name_words(heading))
    asked = [polarity for polarity, pattern in _ASKS_FOR.items() if pattern.search(words)]
    return asked[0] if len(asked) == 1 else ""


def polarity_at(row: Row, offset: int) -> str:
    """Return the polarity that is asked for at this place of a review, if any."""
    starts, polarities = _sections(row.text)
    part = row.part_at(offset)
    return polarities[bisect_right(starts, offset)] or (part.polarity if part else "")


@lru_cache(maxsize=16)  # A review's mentions come one after the other.
def _sections(text: str) -> tuple[list[int], list[str]]:
    headings = list(_IN_TEXT.finditer(text)) if ":" in text or "\n" in text else []
    polarities = [polarity_asked_for(one[1] or "") for one in headings]
    return [one.end() for one in headings], ["", *polarities]
