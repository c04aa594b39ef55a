"""The file in which a user makes themes of lists of terms, and how its terms are matched.

    ignore = ["thing"]

    [themes]
    Service = ["waiter", "service"]

All spellings of a term are one, such as "Waiters" and "the waiter", or "touch pad" and "touchpad".
"""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path

from absa_fl.core.errors import AbsaError
from absa_fl.core.text import decode_lines
from absa_fl.core.versioned import check_version

FORMAT_VERSION = 1
MOST_THEMES = 50  # That a user may name.

_DETERMINER = re.compile(r"^(?:the|an?|my|our|their|its)\s+(?=\S)")
_POSSESSIVE = re.compile(r"['\u2019]s$")
_JOINERS = re.compile(r"[\s\-_.,/'\"\u2010-\u2019]+")
# Applied in turn, these give an English noun and its plural one stem, which need not be a word.
_ENDINGS = (
    (re.compile(r"(?<=..[^s])s$"), ""),
    (re.compile(r"(?<=ch|sh|ss|.x|.o)e$"), ""),
    (re.compile(r"(?<=..)ie$"), "y"),
)


_LONGEST_NAME = 100
_NAMED_TERMS = 10  # In a warning.
_EXAMPLE = 'Under a line [themes], write each as in Service = ["waiter", "staff"].'


@dataclass(frozen=True)
class ThemeRules:
    themes: Mapping[str, list[str]] = field(default_factory=dict)  # The terms under each name.
    ignore: list[str] = field(default_factory=list)

    def theme_of(self, term: str) -> str | None:
        """Return the theme that lists this term, in any spelling. A theme's name is a term too."""
        return self._theme_names.get(term_key(term))

    def ignores(self, term: str) -> bool:
        return term_key(term) in self._ignored

    @cached_property
    def _ignored(self) -> set[str]:
        return {*map(term_key, self.ignore)}

    @cached_property
    def _theme_names(self) -> dict[str, str]:
        named = {term_key(name): name for name in self.themes}
        return named | {term_key(term): name for name in self.themes for term in self.themes[name]}

    def unused_terms(self, mentioned: Iterable[str]) -> list[str]:
        """Return a warning if the file has terms that no review has, as they may be mistyped."""
        keys, terms = set(map(term_key, mentioned)), chain(*self.themes.values(), self.ignore)
        unused = [repr(term) for term in terms if term_key(term) not in keys]
        listed = ", ".join(unused[:_NAMED_TERMS]) + ", ..." * (len(unused) > _NAMED_TERMS)
        return [f"No review has these terms of --themes as an aspect: {listed}."] if unused else []


def read_theme_file(file: Path) -> ThemeRules:
    if not file.is_file():
        raise AbsaError(f"{file} is no file. Give --themes a TOML file. {_EXAMPLE}")
    try:
        stored = tomllib.loads("\n".join(decode_lines(file.read_bytes(), str(file))))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise AbsaError(
            f"{file} is not valid TOML: {error}. {_EXAMPLE} A name with a space needs quotes."
        ) from None
    values = {key.lower(): value for key, value in stored.items()}
    check_version(file, values.pop("version", FORMAT_VERSION), FORMAT_VERSION)
    themes, ignore = values.pop("themes", {}), values.pop("ignore", [])
    if values or not isinstance(themes, dict):
        raise AbsaError(
            f"{file} has the unknown setting {next(iter(values), 'themes')}. {_EXAMPLE}"
        )
    if any(name.lower() == "ignore" for name in themes):
        raise AbsaError(f"{file}: ignore stands among the themes. Move it above the line [themes].")
    names_fit = all(0 < len(name.strip()) <= _LONGEST_NAME for name in themes)
    if len(themes) > MOST_THEMES or not names_fit:
        raise AbsaError(
            f"{file} may name {MOST_THEMES} themes, each in 1 to {_LONGEST_NAME} characters. "
            "Shorten it."
        )
    lists = {
        name: _terms(file, name, value) for name, value in (themes | {"ignore": ignore}).items()
    }
    places: dict[str, str] = {}
    for name, terms in lists.items():
        for term in terms:
            if (other := places.setdefault(term_key(term), name)) != name:
                raise AbsaError(f"{file} lists {term!r} under {other} and {name}. Remove one.")
    ignored = lists.pop("ignore")
    return ThemeRules(lists, ignored)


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


def _terms(file: Path, name: str, value: object) -> list[str]:
    listed = value.split(",") if isinstance(value, str) else value
    if not isinstance(listed, list) or not all(isinstance(term, str) for term in listed):
        raise AbsaError(f'{file}: {name} should be a list of terms, such as ["waiter", "staff"].')
    # Files from 0.2.0 may list a term as its page named a theme.
    return [term.strip().removesuffix(" and others") for term in listed if term.strip()]
