"""Groups terms into themes by their meaning, so that "waiter" and "staff" count together.

The commonest terms are clustered by average linkage, and a rarer one joins the nearest cluster if
that is near enough. Neither a review's group nor its date plays a part, so the grouping cannot make
a change appear. `benchmarks/insights/themes.py` measures it.

With a list of categories, only the opinions that fit none are grouped in this way. Each review then
gets one polarity in each of its themes.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.data.document import Mention
from absa_fl.insights.mentions import JudgedMention
from absa_fl.insights.theme_file import AND_OTHERS, ThemeRules, as_shown, term_key

Embed = Callable[[Sequence[Sequence[Mention]], int], Floats]  # As `reading.term_vectors`.

NEGATIVE, NEUTRAL, POSITIVE = range(3)
NO_ASPECT = "(no aspect named)"  # The theme of opinions that have neither a term nor a category.
SHOWN_THEMES = 30  # Beside those that the user has named.
SIMILARITY = 0.18  # The least mean cosine between the terms of two clusters that become one.

_LEADING_SHARE = 0.25  # A term with less of its theme's mentions would be a misleading name alone.
_CLUSTERED, _EMBEDDED = 300, 3000  # Terms. These bound the time, whatever the number of reviews.
_USES, _RARE_USES = 6, 2  # The sentences that are embedded for a clustered term, and for another.
_CONTEXT = 80  # Characters on each side of a term.
# These mean one thing in nearly every kind of review, yet a small encoder files "ambiance" under
# food. Words with a second meaning, such as "server" and "charge", are left to the encoder.
_SYNONYMS = {
    "staff": "personnel, employee, staff member, wait staff, waiter, waitress, hostess, bartender, "
    "barista, cashier, clerk, receptionist",
    "price": "pricing, priced, cost, price tag, value for money",
    "atmosphere": "ambiance, ambience, vibe",
    "delivery": "shipping, shipment",
}
_SENSES = {
    term_key(term): term_key(sense) for sense in _SYNONYMS for term in _SYNONYMS[sense].split(",")
}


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
    shown: list[Theme]  # With the most reviews first, among the categories and among the others.
    left_out: int
    categories: int = 0  # So many of the first themes are the user's categories.


def group_terms(
    mentions: Iterable[Mention], embed: Embed, similarity: float = SIMILARITY
) -> dict[str, str]:
    """Map each term's key to that of its cluster's commonest term."""
    uses: dict[str, list[Mention]] = {}
    for mention in mentions:
        uses.setdefault(sense_key(mention.aspect), []).append(mention)
    senses = sorted(uses, key=lambda sense: (-len(uses[sense]), sense))
    clusters: dict[str, Hashable] = {sense: sense for sense in senses}
    if len(senses) > 1:
        most = [_USES] * _CLUSTERED + [_RARE_USES] * (_EMBEDDED - _CLUSTERED)
        vectors = embed([*map(_sample_uses, map(uses.__getitem__, senses), most)], _CLUSTERED)
        clusters.update(zip(senses, _clusters(vectors, similarity).tolist(), strict=False))
    for sense in senses[_EMBEDDED:]:  # It follows its last word, as "corn soup" does "soup".
        last_word = (uses[sense][0].aspect.split() or [sense])[-1]
        clusters[sense] = clusters.get(sense_key(last_word), sense)

    counts = Counter((term_key(use.aspect), sense) for sense in senses for use in uses[sense])
    leaders: dict[Hashable, str] = {}
    ranked = sorted(counts, key=lambda pair: (-counts[pair], pair))
    return {key: leaders.setdefault(clusters[sense], key) for key, sense in ranked}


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
    users_themes, ignored = rules.theme_names(), set(map(term_key, rules.ignore))
    spellings = {term_key(name): name for name in reversed(named)}
    for term, _ in Counter(as_shown(mention.term) for mention in mentions).most_common():
        spellings.setdefault(term_key(term), term)
    next_in_line: dict[str, str] = {}  # It leads a cluster whose own leader is ignored.
    for key in (key for key in spellings if key not in ignored):
        next_in_line.setdefault(leaders.get(key, key), key)

    def name_of(key: str) -> str:
        leader = leaders.get(key, key)
        leader = next_in_line[leader] if leader in ignored else leader
        return users_themes.get(key) or users_themes.get(leader) or spellings[leader]

    wanted = [*rules.themes, *(name_of(k) for k in map(term_key, named) if k not in ignored)]
    members: dict[str, list[JudgedMention]] = {name: [] for name in wanted}
    for mention in mentions:
        if (key := term_key(mention.term)) not in ignored:
            members.setdefault(name_of(key), []).append(mention)
    sizes = {name: len({mention.review for mention in members[name]}) for name in members}
    ranked = sorted(members, key=lambda name: (-sizes[name], name))
    kept = {*wanted, *[name for name in ranked if name not in wanted][:SHOWN_THEMES]}
    shown = [_theme(name, members[name], name in wanted) for name in ranked if name in kept]
    return Themes(shown, len(ranked) - len(shown))


def with_other_opinions(
    of_terms: Themes, others: Sequence[JudgedMention], categories: Sequence[str]
) -> Themes:
    """Add the opinions that were not grouped by a term: each has a category, or names no aspect.

    Each of the `categories` is a theme, even if no review mentions it.
    """
    members: dict[str | None, list[JudgedMention]] = {name: [] for name in (*categories, None)}
    for mention in others:
        members[mention.category].append(mention)
    listed = [_theme(name, members[name], is_named=True) for name in categories]
    unnamed = [_theme(NO_ASPECT, members[None], is_named=True)] if members[None] else []
    taken = set(map(term_key, categories))
    rest = [
        replace(theme, name=f"{theme.name} (no category)")
        if term_key(theme.name) in taken
        else theme
        for theme in of_terms.shown + unnamed
    ]
    for themes in (listed, rest):
        themes.sort(key=lambda theme: -len(theme.stances))
    return Themes(listed + rest, of_terms.left_out, len(listed))


def sense_key(term: str) -> str:
    """Return what all spellings and listed synonyms of a term have in common."""
    key = term_key(term)
    return _SENSES.get(key, key)


def _clusters(vectors: Floats, similarity: float) -> Ints:
    """Return each term's cluster, from unit `vectors` [terms, d_h] with the commonest first."""
    common, rare = vectors[:_CLUSTERED], vectors[_CLUSTERED:]
    clusters = average_linkage(common, similarity)
    centres = np.array([common[clusters == k].mean(axis=0) for k in range(clusters.max() + 1)])
    nearness, alone = rare @ centres.T, len(centres) + np.arange(len(rare))
    joined = np.where(nearness.max(axis=1) >= similarity, nearness.argmax(axis=1), alone)
    return np.concatenate([clusters, joined])


def average_linkage(vectors: Floats, similarity: float) -> Ints:
    """Join clusters while the mean cosine between their members is at least `similarity`.

    That mean is the product of their centres. Two clusters that are each other's nearest would be
    joined sooner or later, so each round joins all such pairs.
    """
    clusters, sums = np.arange(len(vectors)), vectors
    while True:
        centres, own = sums / np.bincount(clusters)[:, None], np.arange(len(sums))
        np.fill_diagonal(cosines := centres @ centres.T, -np.inf)
        nearest = cosines.argmax(axis=1)
        joins = (nearest[nearest] == own) & (cosines[own, nearest] >= similarity)
        if not joins.any():
            return clusters
        kept, places = np.unique(
            np.where(joins, np.minimum(own, nearest), own), return_inverse=True
        )
        sums = sums[kept] + sums[nearest[kept]] * joins[kept, None]
        clusters = places[clusters]


def _sample_uses(uses: Sequence[Mention], most: int) -> list[Mention]:
    """Choose a few uses, whatever the file's order, and cut them to the words near the term."""
    distinct = sorted({(use.text, use.aspect, use.start or 0) for use in uses})
    chosen = []
    for text, term, start in distinct[:: -(-len(distinct) // most)]:
        first = max(start - _CONTEXT, 0)
        chosen.append(Mention(text[first : start + len(term) + _CONTEXT], term, start - first))
    return chosen


def _theme(name: str, mentions: Sequence[JudgedMention], is_named: bool) -> Theme:
    by_review: dict[int, list[JudgedMention]] = {}
    for mention in mentions:
        by_review.setdefault(mention.review, []).append(mention)
    spellings = Counter(as_shown(mention.term) for mention in mentions if mention.term)
    terms = [term for term, _ in spellings.most_common()]
    leading = sum(term_key(mention.term) == term_key(name) for mention in mentions)
    if not is_named and leading < _LEADING_SHARE * len(mentions):
        name += AND_OTHERS
    stances = [Stance(review, _polarity(part), part) for review, part in by_review.items()]
    return Theme(name, terms, stances)


def _polarity(mentions: Sequence[JudgedMention]) -> int:
    """Return the side that has more mentions. A review with as many of each is neutral."""
    lead = sum(mention.polarity - NEUTRAL for mention in mentions)
    return NEUTRAL + (lead > 0) - (lead < 0)
