"""Puts each mention into a theme, and gives each review one polarity in each of its themes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from absa_fl.insights.mentions import JudgedMention
from absa_fl.insights.spelling import as_shown, term_key
from absa_fl.insights.theme_file import AND_OTHERS, ThemeRules

NEGATIVE, NEUTRAL, POSITIVE = range(3)
SHOWN_THEMES = 30  # Beside those that the user has named.

_LEADING_SHARE = 0.25  # A term with less of its theme's mentions would be a misleading name alone.


class Stance(NamedTuple):
    """What one review says in one theme. It counts once, however many `mentions` it has."""

    review: int
    polarity: int
    mentions: list[JudgedMention]


@dataclass(frozen=True)
class Theme:
    name: str
    terms: list[str]  # With the commonest first.
    stances: list[Stance]  # In the order of the reviews.


class Themes(NamedTuple):
    shown: list[Theme]  # With the most reviews first.
    left_out: int


def sort_into_themes(
    mentions: Sequence[JudgedMention],
    leaders: Mapping[str, str],
    rules: ThemeRules,
    named: Sequence[str] = (),
) -> Themes:
    """Form the themes from the clusters that `leaders` gives, as the user's `rules` correct them.

    A listed term goes to the user's theme. If it leads a cluster, the unlisted terms of that
    cluster follow it. The `named` aspects are themes even if no review mentions them.
    """
    owners, ignored = rules.owners(), set(map(term_key, rules.ignore))
    spellings = {term_key(name): name for name in reversed(named)}
    for term, _ in Counter(as_shown(one.term) for one in mentions).most_common():
        spellings.setdefault(term_key(term), term)
    next_in_line: dict[str, str] = {}  # It leads a cluster whose own leader is ignored.
    for key in (key for key in spellings if key not in ignored):
        next_in_line.setdefault(leaders.get(key, key), key)

    def name_of(key: str) -> str:
        leader = leaders.get(key, key)
        leader = next_in_line[leader] if leader in ignored else leader
        return owners.get(key) or owners.get(leader) or spellings[leader]

    wanted = [*rules.themes, *(name_of(k) for k in map(term_key, named) if k not in ignored)]
    members: dict[str, list[JudgedMention]] = {name: [] for name in wanted}
    for mention in mentions:
        if (key := term_key(mention.term)) not in ignored:
            members.setdefault(name_of(key), []).append(mention)
    sizes = {name: len({one.review for one in own}) for name, own in members.items()}
    ranked = sorted(members, key=lambda name: (-sizes[name], name))
    kept = {*wanted, *[name for name in ranked if name not in wanted][:SHOWN_THEMES]}
    shown = [_theme(name, members[name], name in wanted) for name in ranked if name in kept]
    return Themes(shown, len(ranked) - len(shown))


def _theme(name: str, mentions: Sequence[JudgedMention], is_named: bool) -> Theme:
    by_review: dict[int, list[JudgedMention]] = {}
    for mention in mentions:
        by_review.setdefault(mention.review, []).append(mention)
    terms = [term for term, _ in Counter(as_shown(one.term) for one in mentions).most_common()]
    leading = sum(term_key(one.term) == term_key(name) for one in mentions)
    if not is_named and leading < _LEADING_SHARE * len(mentions):
        name += AND_OTHERS
    return Theme(name, terms, [Stance(i, _polarity(own), own) for i, own in by_review.items()])


def _polarity(mentions: Sequence[JudgedMention]) -> int:
    """Return the side that has more mentions. A review with as many of each is neutral."""
    lead = sum(one.polarity - NEUTRAL for one in mentions)
    return NEUTRAL + (lead > 0) - (lead < 0)
