"""How well a model finds opinions in trades that the base has not seen.

    python -m benchmarks.opinions MODEL [--split dev] [--languages] [--precision int8]

Complaints are counted by sentence: on all, and on those with a labelled opinion, since the others
hold many complaints that nobody marked. Four fifths of Coursera's test file have lost their labels,
so its training file, which no base reads, is the test here. A category's five examples are drawn
from that file, or for FSQP from the scored one, and are left out of both scores.
"""

import csv
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import typer

from absa_fl.core import console
from absa_fl.core.arrays import Ints
from absa_fl.core.environment import data_folder
from absa_fl.data.categories import Categories
from absa_fl.data.conventions import Conventions
from absa_fl.data.document import Document
from absa_fl.data.labelled import read_labelled
from absa_fl.data.options import ReadOptions
from absa_fl.data.rows import Row
from absa_fl.data.sentences import document_windows
from absa_fl.inference.evaluation import count_matches, filed_as_labelled
from absa_fl.inference.finder import AspectFinder
from absa_fl.model.loaded import LoadedModel
from absa_fl.runs.tables import points
from absa_fl.tasks.metrics import CATEGORIES, COMPLAINTS, PAIRS

DMASTE = "book", "grocery", "pet", "toy"
_EXAMPLES = 5
_LANGUAGES = {
    "English": "quads/acos/restaurant/test.tsv",
    "Spanish": "quads/semeval16/es/test.json",
    "Dutch": "quads/semeval16/nl/test.json",
}


def read(name: str) -> list[Document]:
    (file,) = read_labelled([data_folder() / name], ReadOptions(), whole_texts=True)
    return list(file.documents)


def matches(finder: AspectFinder, texts: Sequence[Document], conventions: Conventions) -> Ints:
    """Return the right, predicted and gold number of each kind of match."""
    total: Ints = count_matches(*filed_as_labelled(texts, conventions, finder)).sum(axis=0)
    return total


def with_examples(categories: Categories, texts: Sequence[Document]) -> Categories:
    """Give each category the first few of the shuffled `texts` with an opinion on it.

    A user would choose clear ones, so texts about a single category come first.
    """
    texts = random.Random(0).sample(texts, len(texts))
    texts.sort(key=lambda text: len({opinion.category for opinion in text.opinions}) > 1)

    def examples(name: str) -> tuple[str, ...]:
        on_it = [text.text for text in texts if any(o.category == name for o in text.opinions)]
        return tuple(on_it[:_EXAMPLES])

    return tuple(item.model_copy(update={"examples": examples(item.name)}) for item in categories)


def share_with_complaint(finder: AspectFinder, stars: set[str]) -> float:
    """Return the share of the ride app's readable reviews with these stars that get a complaint."""
    with (data_folder() / "raw/ride_app.csv").open(encoding="utf-8", newline="") as file:
        rows = [Row(0, row["content"]) for row in csv.DictReader(file) if row["score"] in stars]
    read = [text.opinions for text in finder.extract(rows) if not text.skipped]
    return float(np.mean([any(o.polarity == "negative" for o in found) for found in read]))


def f1(counts: Ints) -> float:
    right, predicted, gold = counts.tolist()
    return float(2 * right / max(predicted + gold, 1))


def recall_at_precision(counts: Ints) -> str:
    right, predicted, gold = counts.tolist()
    return f"{points(right / max(gold, 1))} at {points(right / max(predicted, 1))}"


def complaint_matches(
    finder: AspectFinder, sentences: Sequence[Document], conventions: Conventions
) -> Ints:
    """Return the counts of complaints in all `sentences`, and in those with a labelled opinion."""
    counts = count_matches(*filed_as_labelled(sentences, conventions, finder))[:, COMPLAINTS]
    labelled = np.array([bool(sentence.opinions) for sentence in sentences])
    return np.stack([counts.sum(axis=0), counts[labelled].sum(axis=0)])


def unseen_trades(finder: AspectFinder, split: str) -> list[list[str]]:
    rows, pairs = [], []
    complaints: dict[str, Ints] = {"DMASTE": np.zeros((2, 3), dtype=np.int64)}
    for name in DMASTE:
        reviews = read(f"spans/dmaste/{name}/{split}.txt")
        conventions = Conventions.of(reviews)
        pairs.append(f1(matches(finder, reviews, conventions)[PAIRS]))
        sentences = [window for review in reviews for window in document_windows(review)]
        complaints["DMASTE"] += complaint_matches(finder, sentences, conventions)
    rows.append([f"Pair F1: {', '.join(DMASTE)}", ", ".join(map(points, pairs))])
    rows.append(["Their mean", points(float(np.mean(pairs)))])

    for name, scored, source in (
        (
            "Coursera",
            f"oats/coursera/{'dev' if split == 'dev' else 'train'}",
            "oats/coursera/train",
        ),
        ("FSQP", f"fsqp/{split}", f"fsqp/{split}"),
    ):
        texts = read(f"quads/{scored}.txt")
        conventions = Conventions.of(texts)
        shown = with_examples(conventions.categories, read(f"quads/{source}.txt"))
        examples = {example for category in shown for example in category.examples}
        texts = [text for text in texts if text.text not in examples]
        scores = (
            points(f1(matches(finder, texts, replace(conventions, categories=listed))[CATEGORIES]))
            for listed in (conventions.categories, shown)
        )
        rows.append([f"Category and polarity, {name}: by name; with examples", "; ".join(scores)])
        complaints[name] = complaint_matches(finder, texts, conventions)

    complaints["all three"] = np.sum([*complaints.values()], axis=0)
    return rows + [
        [f"Complaints, {name}: all; labelled", "; ".join(map(recall_at_precision, counts))]
        for name, counts in complaints.items()
    ]


def main(
    model: Path,
    split: Literal["dev", "test"] = "test",
    languages: bool = False,
    precision: str = "fp32",
) -> None:
    finder = AspectFinder(LoadedModel.load(model, precision=precision))
    rows = unseen_trades(finder, split)
    if split == "test":
        shares = (points(share_with_complaint(finder, stars)) for stars in ({"1", "2"}, {"5"}))
        rows.append(["Ride app, with a complaint: 1 or 2 stars; 5", "; ".join(shares)])
    for language, file in _LANGUAGES.items() if languages else ():
        texts = read(file)
        found = matches(finder, texts, Conventions.of(texts))[COMPLAINTS]
        rows.append([f"Complaints, {language} restaurants", recall_at_precision(found)])
    console.show_table([split, str(model)], rows)


if __name__ == "__main__":
    typer.run(main)
