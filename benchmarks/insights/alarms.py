"""How often does `absa-fl insights` report what is not there, and how often what is?

    python -m benchmarks.insights.alarms runs/finder

The model reads real texts once. Each seed then deals them at random to five branches and twelve
months, so that any finding is false. To plant a fall, the theme "service" is thinned to as many
mentions at each branch, and Leeds's since July are drawn from the real ones in another mix.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from absa_fl.data.rows import Row
from absa_fl.inference.finder import AspectFinder
from absa_fl.insights.analysis import find_themes, tally
from absa_fl.insights.collection import Collection, ColumnChoices, collect_reviews
from absa_fl.insights.findings import Finding, significant_findings
from absa_fl.insights.mentions import found_mentions
from absa_fl.insights.reading import term_vectors
from absa_fl.insights.theme_file import ThemeRules
from absa_fl.insights.themes import Theme
from absa_fl.model.loaded import LoadedModel
from benchmarks.insights import yelp

_LEEDS, _JULY, _MONTHS = yelp.BRANCHES.index("Leeds"), 6, 12


def shuffled(collection: Collection, source: np.random.Generator) -> Collection:
    groups, periods = (
        source.permutation(collection.group_of),
        source.permutation(collection.period_of),
    )
    return replace(collection, group_of=groups, period_of=periods)


def planted(
    collection: Collection, themes: list[Theme], target: int, moved: float, after: int, seed: int
) -> list[Finding]:
    """Make the share `moved` of Leeds's `after` mentions since July negative, and not positive."""
    source, stances = np.random.default_rng(seed), themes[target].stances
    collection = shuffled(collection, source)
    polarities = np.array([one.polarity for one in stances])
    shares = np.bincount(polarities, minlength=3) / len(stances)
    counts = source.multinomial(after, shares + moved * np.array([1, 0, -1]))
    fallen = np.concatenate(
        [source.choice(np.flatnonzero(polarities == p), n, False) for p, n in enumerate(counts)]
    )
    others = source.permutation(np.setdiff1d(np.arange(len(stances)), fallen))
    halves = [(group, half) for group in range(len(yelp.BRANCHES)) for half in (0, _JULY)]
    kept = []
    for number, (group, first) in enumerate(halves):
        is_planted = (group, first) == (_LEEDS, _JULY)
        own = fallen if is_planted else others[number * after : (number + 1) * after]
        if len(own) < after:
            raise SystemExit("The theme has too few mentions. Raise --reviews.")
        kept += [stances[place] for place in own]
        reviews = [one.review for one in kept[-after:]]
        collection.group_of[reviews] = group
        collection.period_of[reviews] = first + source.integers(_JULY, size=after)
    thinned = [replace(one, stances=kept) if n == target else one for n, one in enumerate(themes)]
    return significant_findings(tally(collection, thinned))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--reviews", type=int, default=40_000)
    parser.add_argument("--seeds", type=int, default=100)
    arguments = parser.parse_args()
    seeds = range(arguments.seeds)
    reviews = (
        Row(n + 1, text, columns={"by": yelp.BRANCHES[n % 5], "on": f"2026-{n % _MONTHS + 1}"})
        for n, text in enumerate(yelp.reviews(arguments.reviews))
    )
    collection = collect_reviews(reviews, ColumnChoices("yelp", "by", "on"))
    model = LoadedModel.load(arguments.model)
    mentions = list(found_mentions(AspectFinder(model), collection.rows))
    themes = find_themes(collection, mentions, partial(term_vectors, model), ThemeRules()).shown

    for size in (500, 5000, len(collection.rows)):
        part = [replace(t, stances=[one for one in t.stances if one.review < size]) for t in themes]
        pages = (
            significant_findings(tally(shuffled(collection, np.random.default_rng(s)), part))
            for s in seeds
        )
        print(f"{size:,} shuffled reviews: {sum(map(bool, pages))} of {len(seeds)} pages report")

    target = next(n for n, theme in enumerate(themes) if "service" in theme.terms)
    for measure, moved, after in (
        ("positive share", 0.25, 200),
        ("positive share", 0.25, 100),
        ("score", 0.125, 200),
    ):
        pages = (planted(collection, themes, target, moved, after, seed)[:1] for seed in seeds)
        heads = [
            one for page in pages for one in page if (one.theme, one.group) == (target, _LEEDS)
        ]
        print(
            f"The {measure} falls by 25 points, in {after} mentions after {after}: it heads "
            f"{sum(one.is_bad for one in heads)} of {len(seeds)} pages, "
            f"{sum(one.kind == 'fell' for one in heads)} as a fall"
        )


if __name__ == "__main__":
    main()
