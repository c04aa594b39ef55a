"""How many texts in other languages a model skips, and how many English ones it skips by mistake.

    python -m benchmarks.languages MODEL OUT.txt

OUT.txt gets the skipped reviews of the ride app. That file has no labels of language, so they have
to be read to tell the mistakes from the reviews that are in another language.
"""

import json
from collections import Counter
from pathlib import Path

import typer

from absa_fl.core import console
from absa_fl.core.environment import data_folder
from absa_fl.data.options import ReadOptions
from absa_fl.data.source import REVIEWS, Source
from absa_fl.model.bundle import ModelBundle

_LENGTHS = {"1 or 2": range(1, 3), "3 to 5": range(3, 6), "6 or more": range(6, 10_000)}


def main(model: Path, out: Path) -> None:
    fault, rows = ModelBundle.load(model).readability().fault, []
    for language in ("es", "nl"):
        lines = (data_folder() / "quads/semeval16" / language / "test.json").read_text("utf-8")
        texts = [json.loads(line)["text"] for line in lines.splitlines()]
        for name, lengths in _LENGTHS.items():
            caught = Counter(bool(fault(text)) for text in texts if len(text.split()) in lengths)
            rows.append(
                [language, name, f"{caught.total():,}", f"{caught[True] / caught.total():.1%}"]
            )
    console.show_table(["language", "words", "sentences", "skipped"], rows, text_columns=(0, 1))

    reviews = [
        row.text for row in Source(data_folder() / "raw/ride_app.csv", ReadOptions(), REVIEWS)
    ]
    skipped = [f"{why}\t{' '.join(text.split())}\n" for text in reviews if (why := fault(text))]
    out.write_text("".join(skipped), encoding="utf-8")
    console.say(f"\nOf the ride app's {len(reviews):,} reviews, {len(skipped):,} are skipped.")


if __name__ == "__main__":
    typer.run(main)
