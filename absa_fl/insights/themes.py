"""Sorts the mentions into themes, and gives each review one polarity in each of its themes.

A mention goes to the first of these that takes it: a theme of the user's themes file, one of the
user's categories, or a theme that is found among the rest.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from absa_fl.core.arrays import Ints
from absa_fl.data.categories import MOST_CATEGORIES, Categories
from absa_fl.data.document import NEGATIVE, NEUTRAL
from absa_fl.insights.discovery import find_themes
from absa_fl.insights.filing import OVERALL, Filer, Opinions, unit
from absa_fl.insights.mentions import JudgedMention
from absa_fl.insights.theme_file import ThemeRules, as_shown, term_key
from absa_fl.insights.vectors import in_blocks

_OTHER = " (other)"


class Stance(NamedTuple):
    """What one review says in one theme. It counts once, however many `mentions` it has."""

    review: int
    polarity: int
    mentions: list[JudgedMention]

    @property
    def complains(self) -> bool:
        """Whether it has a complaint, even beside praise."""
        return any(mention.polarity == NEGATIVE for mention in self.mentions)


@dataclass(frozen=True)
class Theme:
    name: str
    terms: list[str]  # With the commonest first.
    stances: list[Stance]  # In the order of the reviews.
    is_candidate: bool = False  # Whether it was found beside the user's categories.

    @property
    def is_overall(self) -> bool:
        """Whether it holds the verdicts that give no reason, and so are nothing to act on."""
        return self.name.replace(_OTHER, "").casefold() == OVERALL.casefold()

    @cached_property
    def complaining(self) -> Ints:
        """The reviews that have a complaint in this theme."""
        return np.array([item.review for item in self.stances if item.complains], dtype=np.int64)


class Themes(NamedTuple):
    shown: list[Theme]  # With the most reviews first, and the candidates last.
    unplaced: Sequence[JudgedMention] = ()  # They are in no theme, or the user ignores them.
    left_out: int = 0
    categories: Categories = ()  # The list that gives these themes again.
    are_named: bool = False  # Whether the model was asked only about some named aspects.


def themes_of_aspects(
    mentions: Sequence[JudgedMention], aspects: Mapping[str, Sequence[str]], rules: ThemeRules
) -> Themes:
    """Make a theme of each named aspect, with its spellings, as the user's `rules` change them."""
    of_term = {term_key(term): name for name in reversed([*aspects]) for term in aspects[name]}
    wanted = [name for name in aspects if not rules.ignores(name)]
    members: dict[str, list[JudgedMention]] = {
        name: [] for name in (*rules.themes, *(rules.theme_of(name) or name for name in wanted))
    }
    unplaced: list[JudgedMention] = []
    for mention in mentions:
        aspect = of_term.get(term_key(mention.term), as_shown(mention.term))
        name = rules.theme_of(mention.term) or rules.theme_of(aspect) or aspect
        is_ignored = rules.ignores(mention.term) or (name == aspect and rules.ignores(aspect))
        (unplaced if is_ignored else members.setdefault(name, [])).append(mention)
    themes = [_theme(name, own) for name, own in members.items()]
    return Themes(_ranked(themes), unplaced, are_named=True)


def themes_of_opinions(
    mentions: Sequence[JudgedMention],
    filer: Filer,
    rules: ThemeRules,
    categories: Categories = (),
    are_filed: bool = False,
) -> Themes:
    """Make themes of the `rules` and the `categories`, and find those of the other mentions.

    If the mentions `are_filed`, each has its category already.
    """
    spellings = {category.name.casefold(): category.name for category in categories}
    own = {name: spellings.get(name.casefold(), name) for name in rules.themes}
    members: dict[str, list[JudgedMention]] = {n: [] for n in (*spellings.values(), *own.values())}
    unplaced, rest = [], []
    for mention in mentions:
        if mention.term and rules.ignores(mention.term):
            unplaced.append(mention)
        elif mention.term and (name := rules.theme_of(mention.term)):
            members[own[name]].append(mention)
        else:
            rest.append(mention)
    if not rest:
        themes = [_theme(name, of_theme) for name, of_theme in members.items()]
        return Themes(_ranked(themes), unplaced, 0, categories)

    opinions, number_of = _distinct(rest, filer)
    if are_filed:
        places = {category.name: place for place, category in enumerate(categories)}
        theme_of = np.full(len(opinions.times), -1)
        theme_of[number_of] = [places.get(mention.category or "", -1) for mention in rest]
    else:
        theme_of = filer.file(opinions, categories)
    unfiled = np.flatnonzero(theme_of < 0)
    found = find_themes(filer, opinions.take(unfiled), len(mentions), categories)
    theme_of[unfiled] = np.where(found.theme_of < 0, -1, found.theme_of + len(categories))
    listed, named = _joined(categories, found.categories, members), {*members}
    typical = _typicality(opinions, theme_of)
    for mention, number in zip(rest, number_of.tolist(), strict=True):
        if (place := theme_of[number]) < 0:
            unplaced.append(mention)
        else:  # An opinion at its theme's edge may be misfiled, and is no good quote.
            sure = mention._replace(confidence=mention.confidence * typical[number])
            members.setdefault(listed[place].name, []).append(sure)
    themes = [
        _theme(name, of_theme, is_candidate=bool(categories) and name not in named)
        for name, of_theme in members.items()
    ]
    return Themes(_ranked(themes), unplaced, found.left_out, listed[:MOST_CATEGORIES])


def _joined(own: Categories, found: Categories, names: Iterable[str]) -> Categories:
    """Return both lists as one. A found theme gives way to any of the user's `names`."""
    taken, renamed = {*map(term_key, names)}, []
    for category in found:
        name = category.name
        while term_key(name) in taken:
            name += _OTHER
        taken.add(term_key(name))
        renamed.append(category.model_copy(update={"name": name}))
    return (*own, *renamed)


def _distinct(mentions: Sequence[JudgedMention], filer: Filer) -> tuple[Opinions, Ints]:
    """Return the different opinions among the `mentions`, and each mention's number among them."""
    numbers = {item: n for n, item in enumerate(dict.fromkeys(m.statement for m in mentions))}
    number_of = np.array([numbers[mention.statement] for mention in mentions])
    is_complaint = [mention.polarity == NEGATIVE for mention in mentions]
    times, complaints = np.bincount(number_of), np.bincount(number_of, is_complaint).astype(int)
    return Opinions([*numbers], filer.vectors.of([*numbers]), times, complaints), number_of


def _typicality(opinions: Opinions, theme_of: Ints) -> list[float]:
    """Return the cosine between each opinion and the mean of its theme."""
    cosines = np.zeros(len(theme_of))
    for place in np.unique(theme_of[theme_of >= 0]):
        own = opinions.vectors[theme_of == place]
        centre = unit(own.mean(axis=0, keepdims=True, dtype=np.float32))[0]
        cosines[theme_of == place] = in_blocks(unit, own) @ centre
    return [*cosines.tolist()]


def _ranked(themes: Sequence[Theme]) -> list[Theme]:
    return sorted(themes, key=lambda theme: (theme.is_candidate, -len(theme.stances), theme.name))


def _theme(name: str, mentions: Sequence[JudgedMention], is_candidate: bool = False) -> Theme:
    """Put together the opinions that differ only in their words, as in "slow and rude waiter"."""
    by_review: dict[int, dict[object, JudgedMention]] = {}
    for mention in sorted(mentions, key=lambda mention: (mention.review, mention.span)):
        of_review, key = by_review.setdefault(mention.review, {}), (mention.span, mention.polarity)
        if first := of_review.get(key):
            mention = first._replace(opinions=[*first.opinions, *mention.opinions])
        of_review[key] = mention
    stances = [_stance(review, [*own.values()]) for review, own in by_review.items()]
    terms = Counter(as_shown(m.term) for stance in stances for m in stance.mentions if m.term)
    return Theme(name, [term for term, _ in terms.most_common()], stances, is_candidate)


def _stance(review: int, mentions: list[JudgedMention]) -> Stance:
    """Take the side that has more mentions. A review with as many of each is neutral."""
    lead = sum(mention.polarity - NEUTRAL for mention in mentions)
    return Stance(review, NEUTRAL + (lead > 0) - (lead < 0), mentions)
