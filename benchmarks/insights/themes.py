"""How well do the themes of `absa-fl insights` agree with the categories of public data?

    python -m benchmarks.insights.themes runs/finder          # SemEval-2016 and ACOS
    python -m benchmarks.insights.themes runs/finder --dev    # where the settings were chosen

The terms are those that the data's makers marked, so that only the grouping is scored. A term's
category is its entity, such as FOOD. B-cubed asks of each mention: how much of its theme has its
category (precision), and how much of its category is in its theme (recall)?
"""

import argparse
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from pathlib import Path

from absa_fl.core.environment import data_folder
from absa_fl.data.document import Mention
from absa_fl.data.options import ReadOptions
from absa_fl.data.source import LABELLED, Source
from absa_fl.insights.reading import term_vectors
from absa_fl.insights.theme_file import term_key
from absa_fl.insights.themes import SIMILARITY, group_terms, sense_key
from absa_fl.model.loaded import LoadedModel

_TEST = ("formats/EN_REST_SB1_TEST.xml.gold", "formats/laptop_quad_dev.tsv")
_DEV = ("spans/semeval14/Restaurants_Train_v2.xml",)


def categorised(file: Path) -> Iterator[tuple[Mention, str]]:
    """Yield each term with its category. SemEval-2014 has those only for whole sentences."""
    for text in Source(file, ReadOptions(), LABELLED).texts():
        of_text = [name for one in text.categories for name in one.categories or [one.aspect]]
        for one, row in zip(text.mentions, text.rows(), strict=False):
            names = {name.partition("#")[0] for name in one.categories or of_text}
            mention = row.mention().mention
            is_clear = len(names) == 1 and "anecdotes/miscellaneous" not in names
            if is_clear and not row.unusable() and mention.start is not None:
                yield mention, names.pop()


def b_cubed(themes: Sequence[Hashable], categories: Sequence[str]) -> tuple[float, float]:
    both = Counter(zip(themes, categories, strict=True))
    in_theme, in_category = Counter(themes), Counter(categories)
    precision = sum(count**2 / in_theme[theme] for (theme, _), count in both.items())
    recall = sum(count**2 / in_category[category] for (_, category), count in both.items())
    return precision / len(themes), recall / len(themes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--dev", action="store_true")
    parser.add_argument("--similarity", type=float, default=SIMILARITY)
    arguments = parser.parse_args()
    embed = partial(term_vectors, LoadedModel.load(arguments.model))
    for name in _DEV if arguments.dev else _TEST:
        mentions, categories = zip(*categorised(data_folder() / name), strict=True)
        keys = [term_key(one.aspect) for one in mentions]
        leaders = group_terms(mentions, embed, arguments.similarity)
        print(f"{name}: {len(mentions)} mentions in {len(set(categories))} categories")
        for way, themes in {
            "by spelling": keys,
            "by the list": [sense_key(one.aspect) for one in mentions],
            "by meaning": [leaders[key] for key in keys],
            "all in one": [""] * len(keys),
        }.items():
            precision, recall = b_cubed(themes, categories)
            print(
                f"  {way:12}{len(set(themes)):5} themes, precision {100 * precision:.1f}, recall "
                f"{100 * recall:.1f}, F1 {200 * precision * recall / (precision + recall):.1f}"
            )


if __name__ == "__main__":
    main()
