"""The behaviour suite: sentences in which the nearest opinion word gives the wrong answer.

suite.csv is model-written and model-labelled. It is for scoring alone, so train nothing on it.
"""

import csv
from pathlib import Path

from absa_fl.data.aspects import occurrences
from absa_fl.data.document import POLARITIES, Example

SUITE = Path(__file__).parent / "suite.csv"


def suite() -> dict[str, list[Example]]:
    """Return the examples of each kind."""
    kinds: dict[str, list[Example]] = {}
    for row in csv.DictReader(SUITE.read_text(encoding="utf-8").splitlines()):
        ((start, _),) = occurrences(row["text"], row["aspect"])
        example = Example(row["text"], row["aspect"], start, POLARITIES.index(row["polarity"]))
        kinds.setdefault(row["kind"], []).append(example)
    return kinds
