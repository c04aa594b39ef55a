"""Which spellings are one term: "Waiters" and "the waiter", or "touch pad" and "touchpad"."""

import re
import unicodedata
from functools import lru_cache

_DETERMINER = re.compile(r"^(?:the|an?|my|our|their|its)\s+(?=\S)")
_POSSESSIVE = re.compile(r"['\u2019]s$")
_JOINERS = re.compile(r"[\s\-_.,/'\"\u2010-\u2019]+")
# Applied in turn, these give an English noun and its plural one stem, which need not be a word.
_ENDINGS = (
    (re.compile(r"(?<=..[^s])s$"), ""),
    (re.compile(r"(?<=ch|sh|ss|.x|.o)e$"), ""),
    (re.compile(r"(?<=..)ie$"), "y"),
)


@lru_cache(maxsize=2**16)
def term_key(term: str) -> str:
    """Return what all spellings of a term have in common."""
    plain = unicodedata.normalize("NFKC", term).casefold().strip()
    key = _JOINERS.sub("", _POSSESSIVE.sub("", _DETERMINER.sub("", plain))) or plain
    for ending, replacement in _ENDINGS:
        key = ending.sub(replacement, key)
    return key


def as_shown(words: str) -> str:
    """Return a term or an opinion as the page lists it."""
    return " ".join(words.lower().split())
