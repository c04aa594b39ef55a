"""Time, memory and the page's size for 10,000 reviews, and for ten times as many.

    python -m benchmarks.insights.scale runs/base runs/insights-scale

A review is three real sentences, at a random one of 50 branches and on a random day of two years.
The page is made from the reviews, and then twice from their saved extraction.
"""

import argparse
import csv
import os
import random
import subprocess
import time
from datetime import date, timedelta
from pathlib import Path

from absa_fl.core.environment import data_folder
from absa_fl.insights.vectors import vectors_file
from benchmarks.commands import ABSA_FL


def write_reviews(file: Path, count: int) -> None:
    """Use the Yelp sentences of the topic corpus. None is used twice while others are left."""
    files = sorted((data_folder() / "topic_corpus" / "yelp").iterdir())
    lines = sorted({line for part in files for line in part.read_text("utf-8").splitlines()})
    source, drawn = random.Random(0), list[str]()
    while len(drawn) < 3 * count:
        drawn += source.sample(lines, len(lines))
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["review", "branch", "date", "stars"])
        for first in range(0, 3 * count, 3):
            day = date(2025, 1, 1) + timedelta(days=source.randrange(730))
            text, branch = " ".join(drawn[first : first + 3]), source.randrange(50) + 1
            writer.writerow([text, f"Branch {branch}", day, source.randint(1, 5)])


def timed(*arguments: object) -> str:
    began, command = time.perf_counter(), [*ABSA_FL, *map(str, arguments), "--overwrite"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"absa-fl {arguments[0]} failed.")
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--reviews", type=int, default=10_000)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for count in (arguments.reviews, 10 * arguments.reviews):
        names = (f"{count}.{suffix}" for suffix in ("csv", "jsonl", "html"))
        (file, saved, page), model = (arguments.out / name for name in names), arguments.model
        write_reviews(file, count)
        vectors_file(saved).unlink(missing_ok=True)
        flags = ["--by", "branch", "--date", "date", "--stars", "stars", "--out", page]
        print(f"{count:,} reviews")
        print(f"  from the reviews: {timed('insights', model, file, *flags)}")
        print(f"  the page: {page.stat().st_size / 1e6:.1f} MB")
        print(f"  extract: {timed('extract', model, file, '--out', saved)}")
        print(f"  from the extraction: {timed('insights', model, saved, *flags)}")
        again = timed("insights", model, saved, *flags, "--categories", "Food,Staff,Price,Waiting")
        print(f"  again, with a list: {again}")
        print(f"  the vectors: {vectors_file(saved).stat().st_size / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
