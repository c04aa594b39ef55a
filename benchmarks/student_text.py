"""python -m benchmarks.student_text runs/text

Writes MAMS's training sentences and those of the bundled corpus without their labels, as text for
`absa-fl distill`. Those that a benchmark has too are left out. A third file has the nodes' own
training sentences, without those of dev and test.
"""

from pathlib import Path

import typer

from absa_fl.config.datasets import benchmarks
from absa_fl.core import console
from absa_fl.core.environment import data_folder
from absa_fl.data.base_data import base_datasets, corpus_sentences
from absa_fl.data.datasets import node_part, split_examples


def main(out: Path) -> None:
    mams = [dataset for dataset in base_datasets(data_folder()) if dataset.name == "MAMS"]
    collections = {
        "mams": [one.text for one in node_part(mams, 0, 1)["MAMS"]["train"]],
        "corpus": [one.text for one in corpus_sentences()],
        "nodes": [
            *{one.text: None for own in benchmarks() for one in split_examples(own)["train"]}
        ],
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, sentences in collections.items():
        lines = [" ".join(one.split()) + "\n" for one in sentences]
        (file := out / f"{name}.txt").write_text("".join(lines), encoding="utf-8")
        console.say(f"{file}: {len(lines):,} sentences")


if __name__ == "__main__":
    typer.run(main)
