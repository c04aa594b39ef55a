"""Turns the themes into the result: the ranked complaints, the findings and each theme's sums."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from absa_fl.core.arrays import Ints
from absa_fl.data.document import NEGATIVE, NEUTRAL
from absa_fl.data.labelled import count_lines
from absa_fl.insights.causes import Cause, causes_of, headline
from absa_fl.insights.collection import Collection
from absa_fl.insights.distributions import log_normal_tail
from absa_fl.insights.findings import Finding, significant_findings
from absa_fl.insights.highlights import Highlights, Phrase, highlights_of, quote_of
from absa_fl.insights.result import (
    FORMAT_VERSION,
    Change,
    Complaint,
    CountedPhrase,
    Insights,
    Period,
    Rate,
    Sentiment,
    Stars,
    ThemeResult,
)
from absa_fl.insights.stars import LEAST_AGREEMENT, Cost, agreement, complaint_costs
from absa_fl.insights.tallies import Excess, complaint_tally, exact_p
from absa_fl.insights.themes import Theme, Themes

_BY_CHANCE = 0.01  # At most so often is an evenly spread complaint called concentrated.


@dataclass(frozen=True)
class Analysis:
    """The themes of a collection. Every figure follows from them, and is worked out on request.

    Arrays count reviews by group and by period, where the undated ones come last.
    """

    collection: Collection
    sorted_mentions: Themes
    warnings: Sequence[str] = ()  # They join those of the collection.

    @property
    def themes(self) -> list[Theme]:
        return self.sorted_mentions.shown

    @cached_property
    def reviews(self) -> Ints:
        """All reviews, [groups, periods + 1]."""
        return self._counted(np.arange(len(self.collection.rows)))

    @cached_property
    def complaints(self) -> Ints:
        """The reviews with a complaint, [themes, groups, periods + 1]."""
        counts = [self._counted(theme.complaining) for theme in self.themes]
        return np.array(counts, dtype=np.int64).reshape(-1, *self.reviews.shape)

    @cached_property
    def tallies(self) -> Ints:
        """The reviews of each polarity, [themes, groups, periods + 1, 3]."""
        tallies = np.zeros((len(self.themes), *self.reviews.shape, 3), dtype=np.int64)
        for counts, theme in zip(tallies, self.themes, strict=True):
            for polarity in range(3):
                reviews = [item.review for item in theme.stances if item.polarity == polarity]
                counts[..., polarity] = self._counted(np.array(reviews, dtype=np.int64))
        return tallies

    @cached_property
    def findings(self) -> list[Finding]:
        return significant_findings(self.tallies, self.complaints, self.reviews)

    @cached_property
    def causes(self) -> list[Cause]:
        return causes_of(self.findings, self.themes, self.collection)

    @cached_property
    def ranked(self) -> list[int]:
        """The themes that are complaints, with the most reviews first."""
        sizes = [len(theme.complaining) * (not theme.is_overall) for theme in self.themes]
        return sorted(np.flatnonzero(sizes).tolist(), key=lambda theme: -sizes[theme])

    @cached_property
    def concentrated_in(self) -> dict[int, int | None]:
        """For each complaint, the group in which it is clearly commoner than in the others."""
        return {theme: self._clearest_group(theme) for theme in self.ranked}

    @cached_property
    def highlights(self) -> list[Highlights]:
        return [highlights_of(theme, self.collection) for theme in self.themes]

    @cached_property
    def result(self) -> Insights:
        collection, periods = self.collection, self.collection.periods
        in_a_theme = {stance.review for theme in self.themes for stance in theme.stances}
        in_period, columns = self.reviews.sum(axis=0).tolist(), collection.text_columns
        themes, stars = [*map(self._theme_result, range(len(self.themes)))], self._stars()
        unplaced = [m.review for m in self.sorted_mentions.unplaced if m.polarity == NEGATIVE]
        complaining = [*(theme.complaining for theme in self.themes), np.array(unplaced, int)]
        costs = complaint_costs(collection.stars, complaining)
        return Insights(
            version=FORMAT_VERSION,
            reviews=len(collection.rows),
            with_complaint=len(np.unique(np.concatenate(complaining))),
            complaints=[self._complaint(n, themes[n], costs[n]) for n in self.ranked],
            changes=[*map(self._change, self.causes)],
            themes=themes,
            themes_left_out=self.sorted_mentions.left_out,
            without_theme=len(collection.rows) - len(in_a_theme),
            stars=stars,
            by=collection.choices.by,
            groups=dict(zip(collection.groups, self.reviews.sum(axis=1).tolist(), strict=False)),
            date=collection.choices.date,
            unit=periods.unit if periods else None,
            periods=[
                Period(name=name, start=start.isoformat(), reviews=count)
                for name, start, count in zip(
                    periods.names, periods.starts, in_period, strict=False
                )
            ],
            text_columns=[*columns.read] if columns else [],
            unread_columns=[*columns.unread] if columns else [],
            skipped=count_lines([collection.skipped]),
            warnings=[*_distrust(stars), *collection.warnings, *self.warnings],
        )

    def _counted(self, reviews: Ints) -> Ints:
        collection = self.collection
        shape = max(len(collection.groups), 1), len(collection.periods) + 1
        cells = collection.group_of[reviews] * shape[1] + collection.period_of[reviews]
        return np.bincount(cells, minlength=math.prod(shape)).reshape(shape)

    def _stars(self) -> Stars | None:
        if not (column := self.collection.choices.stars):
            return None
        stars = self.collection.stars
        placed = (m for theme in self.themes for s in theme.stances for m in s.mentions)
        mentions = [*chain(placed, self.sorted_mentions.unplaced)]
        owners = np.array([mention.review for mention in mentions], dtype=np.int64)
        lead = np.bincount(owners, [m.polarity - NEUTRAL for m in mentions], len(stars))
        counts = np.bincount(owners, minlength=len(stars))
        # With a few named aspects, most reviews have no mention, and say nothing about the model.
        judged = counts > 0 if self.sorted_mentions.are_named else slice(None)
        agrees = agreement(stars[judged], (lead / counts.clip(min=1))[judged])
        rated = stars[~np.isnan(stars)]
        return Stars(
            column=column,
            reviews=len(rated),
            mean=round(float(rated.mean()), 2) if len(rated) else None,
            agreement=None if agrees is None else round(agrees, 4),
            trusted=None if agrees is None else agrees >= LEAST_AGREEMENT,
        )

    def _complaint(self, number: int, theme: ThemeResult, cost: Cost | None) -> Complaint:
        collection, counts = self.collection, self.complaints[number]

        def by_name(names: Sequence[str], axis: int) -> dict[str, Rate]:
            parts = zip(names, counts.sum(axis), self.reviews.sum(axis), strict=False)
            return {name: Rate.of(own, total) for name, own, total in parts if total}

        trend, group = self.trend_of(number), self.concentrated_in[number]
        return Complaint.of(
            counts.sum(),
            self.reviews.sum(),
            theme=theme.name,
            candidate=theme.candidate,
            stars_lost=cost and round(cost.stars, 3),
            stars_lost_interval=cost and [round(cost.low, 3), round(cost.high, 3)],
            trend=trend and headline(Cause(trend, []), self.themes, collection),
            concentrated_in=None if group is None else collection.groups[group],
            quotes=[quote for quote in theme.quotes if quote.polarity == "negative"],
            groups=by_name(collection.groups, axis=1),
            periods=by_name(collection.periods.names, axis=0),
        )

    def trend_of(self, theme: int) -> Finding | None:
        """Return the clearest change in how often a complaint is made. A rise comes first."""
        own = [f for f in self.findings if f.theme == theme and f.counts_complaints]
        return max(own, key=lambda finding: (finding.is_bad, finding.strength), default=None)

    def _clearest_group(self, theme: int) -> int | None:
        tally = complaint_tally(self.complaints[theme].sum(axis=1), self.reviews.sum(axis=1))
        z = Excess.of(tally, whole := tally.sum(axis=0)).z
        group, least = int(z.argmin()), _BY_CHANCE / len(tally)
        is_clear = np.exp(log_normal_tail(-z[group])) <= least
        return group if is_clear and exact_p(tally[group], whole, lower=True) <= least else None

    def _theme_result(self, number: int) -> ThemeResult:
        def by_name(names: Sequence[str], parts: Ints) -> dict[str, Sentiment]:
            pairs = zip(names, parts, strict=False)
            return {name: Sentiment.of(counts) for name, counts in pairs if counts.any()}

        def counted(phrases: Sequence[Phrase]) -> list[CountedPhrase]:
            return [CountedPhrase(term=t, opinion=o, reviews=len(r)) for t, o, r in phrases]

        theme, tallies, collection = self.themes[number], self.tallies[number], self.collection
        highlights = self.highlights[number]
        return ThemeResult.of(
            tallies.sum(axis=(0, 1)),
            name=theme.name,
            candidate=theme.is_candidate,
            terms=theme.terms,
            share=round(len(theme.stances) / len(collection.rows), 4),
            praise=counted(highlights.praise),
            complaints=counted(highlights.complaints),
            quotes=[quote_of(mention, collection.rows) for mention in highlights.quotes],
            groups=by_name(collection.groups, tallies.sum(axis=1)),
            periods=by_name(collection.periods.names, tallies.sum(axis=0)),
        )

    def _change(self, cause: Cause) -> Change:
        finding, collection, window = cause.finding, self.collection, cause.finding.periods
        own, baseline = finding.sides(self.tallies[finding.theme])
        rate, baseline_rate = map(
            Rate.of, finding.sides(self.complaints[finding.theme]), finding.sides(self.reviews)
        )
        return Change.of(
            own,
            text=headline(cause, self.themes, collection),
            kind=finding.kind,
            theme=self.themes[finding.theme].name,
            also=[self.themes[theme].name for theme in cause.also],
            group=None if finding.group is None else collection.groups[finding.group],
            periods=collection.periods.names[window.start : window.stop] if window else None,
            baseline=Sentiment.of(baseline),
            complaints=rate,
            baseline_complaints=baseline_rate,
            p=float(f"{finding.p:.2g}"),
        )


def _distrust(stars: Stars | None) -> list[str]:
    if not stars or stars.trusted is not False:
        return []
    return [
        f"The model cannot be trusted on this file. It finds a high-rated review more positive "
        f"than a low-rated one only {stars.agreement:.0%} of the time, where guessing gives 50%. "
        f"Check that more is better in {stars.column}, or train a model on reviews like these."
    ]
