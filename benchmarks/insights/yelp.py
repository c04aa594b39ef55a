"""Real texts for the benchmarks: the Yelp sentences of the topic corpus. They have no dates."""

import random

from absa_fl.core.environment import data_folder

BRANCHES = ("Bath", "Derby", "Hull", "Leeds", "York")


def reviews(count: int, sentences: int = 1) -> list[str]:
    """Return reviews of so many sentences each. None is used twice while others are left."""
    files = sorted((data_folder() / "topic_corpus" / "yelp").iterdir())
    lines = sorted({line for file in files for line in file.read_text("utf-8").splitlines()})
    source, drawn = random.Random(0), list[str]()
    while len(drawn) < count * sentences:
        drawn += source.sample(lines, len(lines))
    return [" ".join(drawn[n * sentences : (n + 1) * sentences]) for n in range(count)]
