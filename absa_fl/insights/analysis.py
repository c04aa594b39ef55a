"""Turns the mentions in each theme into the result: its scores, phrases, quotes and findings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from absa_fl.core.arrays import Ints
from absa_fl.data.document import POLARITIES, Mention
from absa_fl.data.labelled import count_lines
from absa_fl.data.prose import words_at
from absa_fl.data.rows import Row
from absa_fl.data.splits import sentence_key
from absa_fl.insights.collection import NO_GROUP, Collection
from absa_fl.insights.findings import Finding, significant_findings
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
    with_other_opinions,
)

_PHRASES, _QUOTES = 5, 2
_QUOTE_LENGTHS = range(30, 200)
_MARGIN = 120  # A longer sentence is cut so many characters from its aspect.
_LONGEST_PHRASE = 60
_SIDES = POSITIVE, NEGATIVE


class Phrase(NamedTuple):
    """A term with an opinion on it, such as "waiter" and "rude", and the reviews that say so."""

    term: str  # It is empty if the opinion names no aspect.
    opinion: str  # It is empty if the model gives no opinions.
    reviews: list[int]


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
    categories: int  # So many of the first themes are the user's categories.


def analyse(collection: Collection, themes: Themes, warnings: Sequence[str]) -> Analysis:
    """Work out every figure of the page. `warnings` join those of the `collection`."""
    rows, shown, periods = collection.rows, themes.shown, collection.periods
    tallies = tally(collection, shown)
    findings = significant_findings(tallies)
    highlights = [_highlights(theme, rows) for theme in shown]
    in_group = np.bincount(collection.group_of, minlength=len(collection.groups)).tolist()
    in_period = np.bincount(collection.period_of, minlength=len(periods)).tolist()
    in_a_theme = {stance.review for theme in shown for stance in theme.stances}
    result = Insights(
        version=FORMAT_VERSION,
        reviews=len(rows),
        changes=[_change(finding, shown, collection) for finding in findings],
        themes=[
            _theme_result(*parts, collection)
            for parts in zip(shown, tallies, highlights, strict=True)
        ],
        themes_left_out=themes.left_out,
        without_theme=len(rows) - len(in_a_theme),
        by=collection.choices.by,
        groups=dict(zip(collection.groups, in_group, strict=False)),
        date=collection.choices.date,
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
    return Analysis(result, collection, shown, highlights, tallies, findings, themes.categories)


def find_themes(
    collection: Collection,
    mentions: Sequence[JudgedMention],
    embed: Embed,
    rules: ThemeRules,
    categories: Sequence[str] = (),
) -> Themes:
    """Make themes of the `categories`, and group the other terms by their use in sentences."""

    def in_sentence(mention: JudgedMention) -> Mention:
        text, (start, end) = collection.rows[mention.review].text, mention.span
        return Mention(text[slice(*mention.sentence)], text[start:end], start - mention.sentence[0])

    by_term, others = [], []
    for mention in mentions:
        if mention.category in categories:
            others.append(mention)
        elif mention.term:
            by_term.append(mention)
        else:
            others.append(mention._replace(category=None))
    of_terms = sort_into_themes(by_term, group_terms(map(in_sentence, by_term), embed), rules)
    return with_other_opinions(of_terms, others, categories)


def tally(collection: Collection, themes: Sequence[Theme]) -> Ints:
    """Count the reviews by theme, group, period and polarity. The undated ones come last."""
    shape = len(themes), max(len(collection.groups), 1), len(collection.periods) + 1, 3
    tallies = np.zeros(shape, dtype=np.int64)
    for counts, theme in zip(tallies, themes, strict=True):
        reviews = [stance.review for stance in theme.stances]
        polarities = np.array([stance.polarity for stance in theme.stances], dtype=np.int64)
        groups, periods = collection.group_of[reviews], collection.period_of[reviews]
        np.add.at(counts, (groups, periods, polarities), 1)
    return tallies


def _highlights(theme: Theme, rows: Sequence[Row]) -> Highlights:
    praise, complaints = (_commonest_phrases(theme, side, rows) for side in _SIDES)
    quotes = [mention for side in _SIDES for mention in _best_quotes(theme, side, rows)]
    return Highlights((praise, complaints), quotes)


def _commonest_phrases(theme: Theme, polarity: int, rows: Sequence[Row]) -> list[Phrase]:
    """Count each phrase once in a review. Bare terms stand in only where there is no opinion."""
    reviews: dict[tuple[str, str], dict[int, None]] = {}
    spellings: dict[str, Counter[str]] = {}
    for stance in theme.stances:
        text = rows[stance.review].text
        for mention in stance.mentions:
            if mention.polarity != polarity:
                continue
            key = term_key(mention.term)
            spellings.setdefault(key, Counter())[as_shown(mention.term)] += 1
            for opinion in [as_shown(words_at(text, span)) for span in mention.opinions] or [""]:
                if 0 < len(mention.term) + len(opinion) <= _LONGEST_PHRASE:
                    reviews.setdefault((key, opinion), {})[stance.review] = None
    phrases = [phrase for phrase in reviews if phrase[1]] or list(reviews)
    phrases.sort(key=lambda phrase: (-len(reviews[phrase]), phrase))
    return [
        Phrase(spellings[key].most_common(1)[0][0], opinion, list(reviews[key, opinion]))
        for key, opinion in phrases[:_PHRASES]
    ]


def _best_quotes(theme: Theme, polarity: int, rows: Sequence[Row]) -> list[JudgedMention]:
    """Choose the surest mentions, in different sentences of a readable length.

    Those of the theme's commonest terms come first, as a rare term is likelier to be misplaced.
    """
    usual = set(theme.terms[:_PHRASES])

    def rank(mention: JudgedMention) -> tuple[bool, bool, bool, float]:
        readable = mention.sentence[1] - mention.sentence[0] in _QUOTE_LENGTHS
        is_usual = not mention.term or as_shown(mention.term) in usual
        return readable, bool(mention.opinions), is_usual, round(mention.confidence, 4)

    surest = [
        max((mention for mention in stance.mentions if mention.polarity == polarity), key=rank)
        for stance in theme.stances
        if stance.polarity == polarity
    ]
    quotes: dict[str, JudgedMention] = {}
    for mention in sorted(surest, key=rank, reverse=True):
        sentence = rows[mention.review].text[slice(*mention.sentence)]
        quotes.setdefault(sentence_key(sentence), mention)
        if len(quotes) == _QUOTES:
            break
    return list(quotes.values())


def _theme_result(
    theme: Theme, tallies: Ints, highlights: Highlights, collection: Collection
) -> ThemeResult:
    def by_name(names: Sequence[str], parts: Ints) -> dict[str, Sentiment]:
        pairs = zip(names, parts, strict=False)
        return {name: Sentiment.of(counts) for name, counts in pairs if counts.any()}

    def counted(phrase: Phrase) -> CountedPhrase:
        return CountedPhrase(term=phrase.term, opinion=phrase.opinion, reviews=len(phrase.reviews))

    praise, complaints = (list(map(counted, side)) for side in highlights.phrases)
    return ThemeResult.of(
        tallies.sum(axis=(0, 1)),
        name=theme.name,
        terms=theme.terms,
        share=round(len(theme.stances) / len(collection.rows), 4),
        praise=praise,
        complaints=complaints,
        quotes=[_quote(mention, collection) for mention in highlights.quotes],
        groups=by_name(collection.groups, tallies.sum(axis=1)),
        periods=by_name(collection.periods.names, tallies.sum(axis=0)),
    )


def _quote(mention: JudgedMention, collection: Collection) -> Quote:
    row, (first, after) = collection.rows[mention.review], mention.sentence
    if after - first > 2 * _MARGIN:
        first, after = max(first, mention.span[0] - _MARGIN), min(after, mention.span[1] + _MARGIN)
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
    who = f"Reviews with no {collection.choices.by}" if group == NO_GROUP else group
    statement = f"\u201c{theme}\u201d {verb} rated {how}{when}"
    return f"{who}: {statement}" if who else statement
