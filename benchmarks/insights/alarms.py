"""How often does `absa-fl insights` report what is not there, and how often what is?

    python -m benchmarks.insights.alarms runs/base

The model reads the ride app's reviews once. Each seed deals 8,000 of them at random to five groups
and a year, 400 to a group's quarter, and the themes are found anew. Any finding is then false.

A planted complaint is in 2% of all reviews, but in one group it rises evenly by quarter to 10%. It
is a model-written sentence on a matter that the file lacks, after a real review. Or it is any real
review of one or two stars that has "wait" in it, or "cancel", whatever it complains of.

For the costs, each review's stars are drawn anew from its complaints, with known costs.
"""

import argparse
import csv
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from itertools import product
from pathlib import Path

import numpy as np

from absa_fl.core.environment import data_folder
from absa_fl.data.rows import Row
from absa_fl.inference.finder import AspectFinder
from absa_fl.inference.results import ExtractedText
from absa_fl.insights.analysis import Analysis
from absa_fl.insights.collection import ColumnChoices, collect_reviews
from absa_fl.insights.filing import Filer
from absa_fl.insights.mentions import found_mentions
from absa_fl.insights.stars import complaint_costs
from absa_fl.insights.theme_file import ThemeRules
from absa_fl.insights.themes import themes_of_opinions
from absa_fl.insights.vectors import OpinionVectors
from absa_fl.model.loaded import LoadedModel

_GROUPS, _QUARTERS, _IN_A_QUARTER, _DAYS = 5, 4, 400, 91
_USUAL, _RISING = 8, (8, 19, 29, 40)  # Of a quarter's 400.
_BELTS = [
    f"{belt} {fault}."
    for belt in ("The seat belt", "My seat belt", "The seatbelt in the back", "One seat belt")
    for fault in ("was broken", "would not fasten", "was missing", "was jammed", "was torn")
]


def page(
    filer: Filer, usual: Sequence[ExtractedText], planted: Sequence[ExtractedText], seed: int
) -> Analysis:
    """Deal the reviews out. Without any `planted` ones, nothing changes and nobody differs."""
    source = np.random.default_rng(seed)
    others, special = (
        [pool[n] for n in source.permutation(len(pool))] for pool in (usual, planted)
    )
    results, rows = [], list[Row]()
    for group, quarter in product(range(_GROUPS), range(_QUARTERS)):
        count = (_USUAL if group else _RISING[quarter]) * bool(planted)
        for place in range(_IN_A_QUARTER):
            results.append((special if place < count else others).pop())
            day = date(2026, 3 * quarter + 1, 1) + timedelta(int(source.integers(_DAYS - 1)))
            columns = {"by": str(group), "on": str(day)}
            rows.append(Row(len(results), results[-1].text, columns=columns))
    collection = collect_reviews(rows, ColumnChoices("ride_app.csv", "by", "on"))
    places = enumerate(collection.places.tolist())
    mentions = [m for review, place in places for m in found_mentions(review, results[place])]
    return Analysis(collection, themes_of_opinions(mentions, filer, ThemeRules()))


def report_costs(analysis: Analysis, seeds: int) -> None:
    complaining = [theme.complaining for theme in analysis.themes]
    for size in (500, len(analysis.collection.rows)):
        own, held = [reviews[reviews < size] for reviews in complaining], []
        for seed in range(seeds):
            source = np.random.default_rng(seed)
            costs, expected = source.uniform(0, 0.8, len(own)), np.full(size, 4.6)
            for reviews, cost in zip(own, costs, strict=True):
                expected[reviews] -= cost
            # Each of four stars beyond the first is won by chance, so ratings are whole and skewed.
            stars = 1.0 + source.binomial(4, (expected.clip(min=1) - 1) / 4)
            pairs = zip(complaint_costs(stars, own), costs, strict=True)
            held += [found.low <= cost <= found.high for found, cost in pairs if found]
        print(f"In {size:,} reviews, {np.mean(held):.1%} of {len(held):,} intervals hold the cost")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--seeds", type=int, default=100)
    arguments = parser.parse_args()
    model, seeds = LoadedModel.load(arguments.model), range(arguments.seeds)
    finder, filer = AspectFinder(model, categories=()), Filer(OpinionVectors(model))
    with (data_folder() / "raw/ride_app.csv").open(encoding="utf-8", newline="") as file:
        rows = [Row(0, row["content"], label=row["score"]) for row in csv.DictReader(file)]
    read = [result for result in finder.extract(rows) if not result.skipped]

    report_costs(page(filer, read, [], 0), arguments.seeds)
    false = sum(bool(page(filer, read, [], seed).causes) for seed in seeds)
    print(f"{false} of {len(seeds)} shuffled pages have a finding", flush=True)

    def real(word: str) -> tuple[str, list[ExtractedText], list[ExtractedText]]:
        low = [result for result in read if result.review.label in ("1", "2")]
        others = [result for result in read if word not in result.text.lower()]
        return word, others, [result for result in low if word in result.text.lower()]

    hosts = [*{result.text: result.review for result in read if "belt" not in result.text}.values()]
    added = (
        replace(row, text=f"{row.text.rstrip('. ')}. {_BELTS[place % len(_BELTS)]}")
        for place, row in enumerate(hosts[:1000])
    )
    belts = [result for result in finder.extract(added) if not result.skipped]
    for word, others, planted in (("belt", read, belts), real("wait"), real("cancel")):
        heads = named = 0
        for seed in seeds:
            analysis = page(filer, others, planted, seed)
            for finding, _ in analysis.causes[:1]:
                heads += (is_it := (finding.kind, finding.group) == ("more", 0))
                named += is_it and word in analysis.themes[finding.theme].name.lower()
        print(
            f"A rise in that group heads {heads} of {len(seeds)} pages, and in {named} its theme "
            f"has {word!r} in its name",
            flush=True,
        )


if __name__ == "__main__":
    main()
