"""Time and peak memory of `absa-fl predict` on 10,000 rows and on ten times as many.

    python benchmarks/predict_scale.py runs/quick
    python benchmarks/predict_scale.py runs/finder --verb extract

The rows are drawn from the benchmarks' training examples, each with a random number added.
"""

import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import openpyxl
import typer

from absa_fl.core import console
from absa_fl.core.environment import data_folder
from absa_fl.data.datasets import find_datasets, split_examples


def table(count: int) -> Iterator[list[str]]:
    source, datasets = find_datasets([], data_folder())
    if source != "benchmarks":
        sys.exit(f"There are no benchmarks in {data_folder()}.")
    examples = [example for dataset in datasets for example in split_examples(dataset)["train"]]
    generator = random.Random(0)
    yield ["text", "aspect"]
    for _ in range(count):
        example = generator.choice(examples)
        yield [f"{example.text} {generator.randrange(10**6):06}", example.aspect]


def write(file: Path, rows: Iterator[list[str]]) -> None:
    if file.suffix == ".xlsx":
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        book.save(file)
        return
    with file.open("w", encoding="utf-8", newline="") as stream:
        if file.suffix == ".csv":
            csv.writer(stream).writerows(rows)
        else:
            names = next(rows)
            json.dump([dict(zip(names, row, strict=True)) for row in rows], stream)


def measure(verb: str, model: Path, file: Path, count: int) -> tuple[float, float]:
    """Seconds and MiB, for the whole process."""
    out = file.with_name("results.jsonl")
    command = [sys.executable, "-m", "absa_fl", verb, model, file, "--out", out, "--overwrite"]
    began = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    if status:
        sys.exit(f"absa-fl {verb} failed.")
    with out.open(encoding="utf-8") as results:
        if sum(1 for _ in results) != count:
            sys.exit(f"absa-fl {verb} lost rows.")
    return seconds, usage.ru_maxrss / 1024


def main(
    model: Path,
    rows: int = 10_000,
    form: Annotated[str, typer.Option(help="csv, json or xlsx.")] = "csv",
    verb: Annotated[str, typer.Option(help="predict or extract.")] = "predict",
) -> None:
    measured = []
    with tempfile.TemporaryDirectory() as folder:
        for count in (rows, 10 * rows):
            write(file := Path(folder, f"rows.{form}"), table(count))
            measured.append(measure(verb, model, file, count))
    (short, small), (long, large) = measured
    console.show_table(
        ["rows", "seconds", "peak MiB"],
        [
            [f"{rows:,}", f"{short:.1f}", f"{small:.0f}"],
            [f"{10 * rows:,}", f"{long:.1f}", f"{large:.0f}"],
            ["ratio", f"{long / short:.2f}", f"{large / small:.2f}"],
        ],
    )


if __name__ == "__main__":
    typer.run(main)
