"""How well do the themes of `absa-fl insights` agree with the categories of public data?

    python -m benchmarks.insights.themes runs/base          # the test files
    python -m benchmarks.insights.themes runs/base --dev    # where the settings were chosen

The opinions are those that the data's makers marked, so that only the grouping is scored. An
opinion's category is its entity, such as FOOD. B-cubed asks of each opinion: how much of its theme
has its category (precision), and how much of its category is in its theme (recall)? An opinion in
no theme counts as a theme of its own.
"""

import argparse
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

import numpy as np

from absa_fl.core.environment import data_folder
from absa_fl.data.options import ReadOptions
from absa_fl.data.source import LABELLED, Source
from absa_fl.insights.discovery import find_themes
from absa_fl.insights.filing import Filer, Opinions
from absa_fl.insights.vectors import OpinionVectors
from absa_fl.model.loaded import LoadedModel
from absa_fl.tasks.categories import Statement

# The base is scored on ACOS's dev file for laptops and never learns it, so here it is the test.
_TEST = (
    "formats/EN_REST_SB1_TEST.xml.gold",
    "formats/laptop_quad_dev.tsv",
    "quads/oats/coursera/test.txt",
)
_DEV = (
    "quads/acos/restaurant/dev.tsv",
    "quads/acos/laptop/test.tsv",
    "quads/oats/coursera/dev.txt",
    "quads/oats/hotels/dev.txt",
    "quads/phone/dev.txt",
)
_NEGATIVE = "negative", "0"


def b_cubed(themes: Sequence[Hashable], categories: Sequence[str]) -> str:
    both = Counter(zip(themes, categories, strict=True))
    in_theme, in_category = Counter(themes), Counter(categories)
    precision = sum(count**2 / in_theme[theme] for (theme, _), count in both.items())
    recall = sum(count**2 / in_category[category] for (_, category), count in both.items())
    precision, recall = (100 * total / len(themes) for total in (precision, recall))
    f1 = 2 * precision * recall / (precision + recall)
    return f"precision {precision:.1f}, recall {recall:.1f}, F1 {f1:.1f}"


def entity(category: str) -> str:
    """Return FOOD for FOOD#QUALITY, and course for "course general"."""
    return (category.split("#") if "#" in category else re.split("[ _]", category))[0]


def categorised(file: Path) -> Iterator[tuple[Statement, str, str]]:
    """Yield each opinion that has one entity, with its label and that entity."""
    for text in Source(file, ReadOptions(), LABELLED).texts():
        for mention, row in zip(text.mentions, text.rows(), strict=False):
            names = {*map(entity, mention.categories)}
            aspect = None if row.unusable() else row.mention().mention.span
            if len(names) == 1 and (aspect or row.unusable() == "no aspect"):
                words = (row.words_span(words, aspect) for words in mention.opinions)
                yield Statement(row.text, aspect, next(words, None)), row.label, names.pop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--dev", action="store_true")
    arguments = parser.parse_args()
    filer = Filer(OpinionVectors(LoadedModel.load(arguments.model)))
    for name in _DEV if arguments.dev else _TEST:
        statements, polarities, labels = zip(*categorised(data_folder() / name), strict=True)
        ones = np.ones(len(statements), dtype=int)
        complaints = ones * [polarity.lower() in _NEGATIVE for polarity in polarities]
        opinions = Opinions(statements, filer.vectors.of(statements), ones, complaints)
        found = find_themes(filer, opinions, among=len(statements))
        themes = np.where(found.theme_of < 0, -1 - np.arange(len(ones)), found.theme_of)
        entities = np.array(labels)
        print(f"{name}: {', '.join(category.name for category in found.categories)}")
        has_aspect = np.array([bool(statement.aspect) for statement in statements])
        for which, chosen in {"with an aspect": has_aspect, "in all": ones > 0}.items():
            own = entities[chosen].tolist()
            print(f"  {len(own)} {which}: {b_cubed(themes[chosen].tolist(), own)}")
            print(f"    as a single theme: {b_cubed([0] * len(own), own)}")


if __name__ == "__main__":
    main()
