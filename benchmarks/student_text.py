"""python -m benchmarks.student_text runs/text

Writes MAMS's training sentences and those of the patterns without their labels, as text for
`absa-fl distill`. Those that a benchmark has too are left out.
"""

from pathlib import Path

import typer

from absa_fl.data.patterns import composed_sentences
from absa_fl.data.public import public_sentences, public_start_files
from absa_fl.runtime.environment import data_folder
from absa_fl.terminal import console


def main(out: Path) -> None:
    mams = [file for file in public_start_files(data_folder()) if file.parent.name == "mams"]
    collections = {"mams": public_sentences(mams), "patterns": composed_sentences()}
    out.mkdir(parents=True, exist_ok=True)
    for name, sentences in collections.items():
        lines = [" ".join(one.text.split()) + "\n" for one in sentences]
        (file := out / f"{name}.txt").write_text("".join(lines), encoding="utf-8")
        console.say(f"{file}: {len(lines):,} sentences")


if __name__ == "__main__":
    typer.run(main)
