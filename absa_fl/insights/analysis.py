"""From judged mentions to themes, findings and the result."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from absa_fl.core.arrays import Ints
from absa_fl.data.aspects import Span
from absa_fl.data.document import POLARITIES, Mention
from absa_fl.data.labelled import count_lines
from absa_fl.data.prose import words_at
from absa_fl.data.rows import Row
from absa_fl.data.splits import sentence_key
from absa_fl.insights.collection import NO_GROUP, Collection
from absa_fl.insights.findings import Finding, find
from absa_fl.insights.mentions import JudgedMention
from absa_fl.insights.result import (
    FORMAT_VERSION,
    Change,
    CountedPhrase,
    Insights,
    Period,
    Quote,
    Sentiment,
    ThemeResult,
)
from absa_fl.insights.theme_file import ThemeRules, as_shown, term_key
from absa_fl.insights.themes import (
    NEGATIVE,
    POSITIVE,
    Embed,
    Theme,
    Themes,
    group_terms,
    sort_into_themes,
)

# MERGED absa_fl.insights.highlights:
# A theme's commonest praise and complaints, and the sentences that show it best.

_PHRASES, _QUOTES = 5, 2
_QUOTE_LENGTHS = range(30, 200)
_MARGIN = 120  # A longer sentence is cut so many characters from its aspect.
_LONGEST_PHRASE = 60


class Phrase(NamedTuple):
    """A term with an opinion on it, such as "waiter" and "rude", and the reviews that say so."""

    term: str
    opinion: str  # It is empty if the model gives no opinions.
    reviews: list[int]


def commonest_phrases(theme: Theme, polarity: int, rows: Sequence[Row]) -> list[Phrase]:
    """Count each phrase once in a review. Bare terms stand in only where there is no opinion."""
    reviews: dict[tuple[str, str], dict[int, None]] = {}
    spellings: dict[str, Counter[str]] = {}
    for stance in theme.stances:
        text = rows[stance.review].text
        for one in (one for one in stance.mentions if one.polarity == polarity):
            key = term_key(one.term)
            spellings.setdefault(key, Counter())[as_shown(one.term)] += 1
            for opinion in [as_shown(words_at(text, span)) for span in one.opinions] or [""]:
                if len(one.term) + len(opinion) <= _LONGEST_PHRASE:
                    reviews.setdefault((key, opinion), {})[stance.review] = None
    phrases = [phrase for phrase in reviews if phrase[1]] or list(reviews)
    phrases.sort(key=lambda phrase: (-len(reviews[phrase]), phrase))
    return [
        Phrase(spellings[key].most_common(1)[0][0], opinion, list(reviews[key, opinion]))
        for key, opinion in phrases[:_PHRASES]
    ]


def best_quotes(theme: Theme, polarity: int, rows: Sequence[Row]) -> list[JudgedMention]:
    """Choose the surest mentions, in different sentences of a readable length.

    Those of the theme's commonest terms come first, as a rare one is likelier to be misplaced.
    """
    usual = set(theme.terms[:_PHRASES])

    def rank(one: JudgedMention) -> tuple[bool, bool, bool, float]:
        readable = one.sentence[1] - one.sentence[0] in _QUOTE_LENGTHS
        return readable, bool(one.opinions), as_shown(one.term) in usual, round(one.confidence, 4)

    surest = [
        max((one for one in stance.mentions if one.polarity == polarity), key=rank)
        for stance in theme.stances
        if stance.polarity == polarity
    ]
    quotes: dict[str, JudgedMention] = {}
    for one in sorted(surest, key=rank, reverse=True):
        quotes.setdefault(sentence_key(rows[one.review].text[slice(*one.sentence)]), one)
        if len(quotes) == _QUOTES:
            break
    return list(quotes.values())


def quoted_span(mention: JudgedMention) -> Span:
    (start, end), (first, after) = mention.span, mention.sentence
    if after - first <= 2 * _MARGIN:
        return first, after
    return max(first, start - _MARGIN), min(after, end + _MARGIN)


# MERGED absa_fl.insights.analysis:
# (the docstring above is this part's)

_NAMED_TERMS = 10


@dataclass(frozen=True)
class Highlights:
    """What a page quotes of one theme. Each holds the positive ones, and then the negative."""

    phrases: tuple[list[Phrase], list[Phrase]]
    quotes: list[JudgedMention]


@dataclass(frozen=True)
class Analysis:
    """The result, and what ties each of its figures to the reviews behind it."""

    result: Insights
    collection: Collection
    themes: list[Theme]
    highlights: list[Highlights]
    tallies: Ints  # [themes, groups, periods + 1, 3]
    findings: list[Finding]


def find_themes(
    collection: Collection, mentions: Sequence[JudgedMention], embed: Embed, rules: ThemeRules
) -> Themes:
    """Group the terms that a model has found."""
    uses = (
        Mention(
            collection.rows[one.review].text[slice(*one.sentence)],
            collection.rows[one.review].text[slice(*one.span)],
            one.span[0] - one.sentence[0],
        )
        for one in mentions
    )
    return sort_into_themes(mentions, group_terms(uses, embed), rules)


def unused_terms(rules: ThemeRules, mentions: Sequence[JudgedMention]) -> list[str]:
    """Warn of the terms in the user's file that no review has, as they may be mistyped."""
    mentioned = {term_key(one.term) for one in mentions}
    unused = [term for term in rules.terms if term_key(term) not in mentioned]
    listed = ", ".join(map(repr, unused[:_NAMED_TERMS])) + ", ..." * (len(unused) > _NAMED_TERMS)
    return [f"No review has these terms of --themes as an aspect: {listed}."] if unused else []


def tally(collection: Collection, themes: Sequence[Theme]) -> Ints:
    """Count the reviews by theme, group, period and polarity."""
    shape = len(themes), max(len(collection.groups), 1), len(collection.periods) + 1, 3
    tallies = np.zeros(shape, dtype=np.int64)
    for own, theme in zip(tallies, themes, strict=True):
        reviews = [one.review for one in theme.stances]
        polarities = np.array([one.polarity for one in theme.stances], dtype=np.int64)
        np.add.at(own, (collection.group_of[reviews], collection.period_of[reviews], polarities), 1)
    return tallies


def analyse(collection: Collection, themes: Themes, warnings: Sequence[str] = ()) -> Analysis:
    rows, shown, periods = collection.rows, themes.shown, collection.periods
    tallies = tally(collection, shown)
    findings = find(tallies)
    chosen = [_highlights(theme, collection) for theme in shown]
    in_group = np.bincount(collection.group_of, minlength=len(collection.groups)).tolist()
    in_period = np.bincount(collection.period_of, minlength=len(periods)).tolist()
    result = Insights(
        version=FORMAT_VERSION,
        reviews=len(rows),
        changes=[_change(one, shown, collection) for one in findings],
        themes=[_theme(*parts, collection) for parts in zip(shown, tallies, chosen, strict=True)],
        themes_left_out=themes.left_out,
        without_theme=len(rows) - len({one.review for theme in shown for one in theme.stances}),
        by=collection.request.by,
        groups=dict(zip(collection.groups, in_group, strict=False)),
        date=collection.request.date,
        unit=periods.unit if periods else None,
        periods=[
            Period(name=name, start=start.isoformat(), reviews=count)
            for name, start, count in zip(periods.names, periods.starts, in_period, strict=False)
        ],
        text_columns=[*columns.read] if (columns := collection.text_columns) else [],
        unread_columns=[*columns.unread] if columns else [],
        skipped=count_lines([collection.skipped]),
        warnings=[*collection.warnings, *warnings],
    )
    return Analysis(result, collection, shown, chosen, tallies, findings)


def _highlights(theme: Theme, collection: Collection) -> Highlights:
    sides, rows = (POSITIVE, NEGATIVE), collection.rows
    praise, complaints = (commonest_phrases(theme, side, rows) for side in sides)
    quotes = [one for side in sides for one in best_quotes(theme, side, rows)]
    return Highlights((praise, complaints), quotes)


def _theme(theme: Theme, tallies: Ints, chosen: Highlights, collection: Collection) -> ThemeResult:
    def by_name(names: Sequence[str], parts: Ints) -> dict[str, Sentiment]:
        return {n: Sentiment.of(one) for n, one in zip(names, parts, strict=False) if one.any()}

    praise, complaints = (
        [CountedPhrase(term=one.term, opinion=one.opinion, reviews=len(one.reviews)) for one in own]
        for own in chosen.phrases
    )
    return ThemeResult.of(
        tallies.sum(axis=(0, 1)),
        name=theme.name,
        terms=theme.terms,
        share=round(len(theme.stances) / len(collection.rows), 4),
        praise=praise,
        complaints=complaints,
        quotes=[_quote(one, collection) for one in chosen.quotes],
        groups=by_name(collection.groups, tallies.sum(axis=1)),
        periods=by_name(collection.periods.names, tallies.sum(axis=0)),
    )


def _quote(mention: JudgedMention, collection: Collection) -> Quote:
    row, (first, after) = collection.rows[mention.review], quoted_span(mention)
    return Quote(
        text=row.text[first:after],
        polarity=POLARITIES[mention.polarity],
        aspect=[edge - first for edge in mention.span],
        opinions=[
            [start - first, end - first]
            for start, end in mention.opinions
            if first <= start and end <= after
        ],
        column=part.column if (part := row.part_at(mention.span[0])) else None,
        row=row.row,
        line=row.line,
    )


def _change(finding: Finding, themes: Sequence[Theme], collection: Collection) -> Change:
    names, window = collection.periods.names, finding.periods
    theme = themes[finding.theme].name
    group = None if finding.group is None else collection.groups[finding.group]
    return Change.of(
        finding.tally,
        text=_headline(finding, theme, group, collection),
        kind=finding.kind,
        theme=theme,
        group=group,
        periods=names[window.start : window.stop] if window else None,
        baseline=Sentiment.of(finding.baseline),
        p=float(f"{finding.p:.2g}"),
    )


def _headline(finding: Finding, theme: str, group: str | None, collection: Collection) -> str:
    """Word a finding, as in "Leeds: service has been rated worse since Mar 2026"."""
    window, periods = finding.periods, collection.periods
    names = [f"the {name}" if periods.unit == "week" else name for name in periods.names]
    if not window:
        verb, when = "is", ""
    elif window.stop == len(periods):
        verb, when = "has been", f" since {names[window.start]}"
    elif len(window) == 1:
        verb, when = "was", f" {'on' if periods.unit == 'day' else 'in'} {names[window.start]}"
    else:
        verb, when = "was", f" from {names[window.start]} to {names[window.stop - 1]}"
    how = ("worse" if finding.is_bad else "better") + " than the rest" * (not finding.is_change)
    who = f"Reviews with no {collection.request.by}" if group == NO_GROUP else group
    said = f"\u201c{theme}\u201d {verb} rated {how}{when}"
    return f"{who}: {said}" if who else said
