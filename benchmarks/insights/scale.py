"""Time, memory and the page's size for 10,000 reviews, and for ten times as many.

    python -m benchmarks.insights.scale runs/finder runs/insights-scale

A review is three real sentences, at a random one of 50 branches and on a random day of two years.
"""

import argparse
import csv
import os
import random
import subprocess
import time
from datetime import date, timedelta
from pathlib import Path

from benchmarks.commands import ABSA_FL
from benchmarks.insights import yelp


def write_reviews(file: Path, count: int) -> None:
    source = random.Random(0)
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["review", "branch", "date"])
        for text in yelp.reviews(count, sentences=3):
            day = date(2025, 1, 1) + timedelta(days=source.randrange(730))
            writer.writerow([text, f"Branch {source.randrange(50) + 1}", day])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--reviews", type=int, default=10_000)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for count in (arguments.reviews, 10 * arguments.reviews):
        file, page = (arguments.out / f"{count}.{suffix}" for suffix in ("csv", "html"))
        write_reviews(file, count)
        flags = ["--by", "branch", "--date", "date", "--out", page, "--overwrite"]
        command = [*ABSA_FL, "insights", arguments.model, file, *flags]
        began = time.perf_counter()
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit("absa-fl insights failed.")
        print(
            f"{count:,} reviews: {time.perf_counter() - began:.0f} s, of the processor "
            f"{usage.ru_utime + usage.ru_stime:.0f} s, {usage.ru_maxrss / 1024:.0f} MiB, a page of "
            f"{page.stat().st_size / 1e6:.1f} MB"
        )


if __name__ == "__main__":
    main()
