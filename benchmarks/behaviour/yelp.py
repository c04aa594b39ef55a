"""Real sentences with the suite's harder constructions, from the topic corpus's Yelp files.

The suite and the bundled corpus are model-written, and these have neither's wording. Their
label is that of the whole review's stars, so some are wrong, and no model can score 100.
"""

import re
from pathlib import Path

from absa_fl.data.document import POLARITIES, Example
from absa_fl.data.formats.passage import detokenize

_FILES = {"negative": "sentiment.test.0", "positive": "sentiment.test.1"}
_ASPECT = re.compile(r"\b(food|service|staff)\b")
_CONSTRUCTION = re.compile(
    r"\b(used to|no longer|any ?more|at first|(could|should) (be|have)|wish|than|average)\b"
)


def yelp_sentences(data: Path) -> list[list[Example]]:
    """Return the examples of each of the two polarities, or none without the corpus."""
    folder = data / "topic_corpus/yelp"
    if not folder.exists():
        return []
    return [_examples(folder / name, POLARITIES.index(label)) for label, name in _FILES.items()]


def _examples(file: Path, label: int) -> list[Example]:
    lines = dict.fromkeys(file.read_text(encoding="utf-8").splitlines())
    texts = map(detokenize, filter(_CONSTRUCTION.search, lines))
    found = ((text, [*_ASPECT.finditer(text)]) for text in texts)
    return [Example(text, one[0][0], one[0].start(), label) for text, one in found if len(one) == 1]
