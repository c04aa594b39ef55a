"""The benchmarks' format: the sentence with `$T$` for the aspect, the aspect, the polarity."""

import re
from functools import lru_cache
from pathlib import Path

from absa_fl.data.example import POLARITIES, Example
from absa_fl.data.treebank import detokenize
from absa_fl.errors import AbsaError
from topic_model.text import decode_lines

MAX_FILE_BYTES = 256 * 2**20
MAX_LINE_CHARACTERS = 20_000

_MARK = re.compile(r"\$T\$", re.IGNORECASE)
_STAND_IN = "\0"  # No text file contains it, and no detokenising rule touches it.
_LABELS = {"-1": 0, "0": 1, "1": 2, "+1": 2} | {name: i for i, name in enumerate(POLARITIES)}
_FORMAT = "Give each example three lines: the sentence with $T$, the aspect, and -1, 0 or 1."


def read_three_line(file: Path) -> list[Example]:
    """Blank lines are ignored. A fault names its line but never quotes it: the server sees it."""
    if file.stat().st_size > MAX_FILE_BYTES:
        raise AbsaError(f"{file} is over {MAX_FILE_BYTES // 2**20} MiB. Divide it among nodes.")
    return list(_parse(file.read_bytes(), str(file)))


@lru_cache(maxsize=8)  # Simulated nodes share files and a process.
def _parse(content: bytes, file: str) -> list[Example]:
    numbered = enumerate(decode_lines(content, file), start=1)
    lines = [(number, line.strip()) for number, line in numbered if line.strip()]
    if not lines:
        raise AbsaError(f"{file} is empty. {_FORMAT}")

    examples, faults = [], []
    for first in range(0, len(lines), 3):
        numbers, texts = zip(*lines[first : first + 3], strict=True)
        if not _MARK.search(texts[0]):
            faults.append(f"line {numbers[0]} should be a sentence with $T$")
            break  # The lines are out of step, so later faults would only echo this one.
        if len(texts) < 3:
            faults.append(f"the example at line {numbers[0]} is incomplete")
        elif max(map(len, texts)) > MAX_LINE_CHARACTERS:
            faults.append(
                f"the example at line {numbers[0]} is over {MAX_LINE_CHARACTERS:,} characters"
            )
        elif (label := _LABELS.get(texts[2].lower().replace("\u2212", "-"))) is None:
            faults.append(f"line {numbers[2]} should be a polarity")
        else:
            examples.append(_example(texts[0], texts[1], label))
    if faults:
        more = f"; and {len(faults) - 5} more" if len(faults) > 5 else ""
        raise AbsaError(f"{file}: {'; '.join(faults[:5])}{more}. {_FORMAT}")
    return examples


def _example(sentence: str, aspect: str, label: int) -> Example:
    """Every `$T$` becomes the aspect, and the first is the one that the example points to."""
    aspect = detokenize(aspect)
    marked = detokenize(_MARK.sub(_STAND_IN, sentence))
    return Example(marked.replace(_STAND_IN, aspect), aspect, marked.index(_STAND_IN), label)
