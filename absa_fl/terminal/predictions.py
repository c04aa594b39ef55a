"""Predictions and their summary, as tables in the terminal."""

import sys
from collections.abc import Iterable

from rich.cells import cell_len, set_cell_size

from absa_fl.prediction.results import AspectCounts, Prediction, ReviewSummary
from absa_fl.storage.text import printable
from absa_fl.terminal import console

_ASPECT_WIDTH, _VERDICT_WIDTH = 16, 29


def show_predictions(predictions: Iterable[Prediction], explain: bool) -> None:
    """Print a table of fixed widths, so that no row waits for the last."""
    room = max(console.stdout.width - 60, 20)
    console.say(f"{'line':>6}  {'aspect':{_ASPECT_WIDTH}}  polarity    neg    neu    pos  text")
    for one in predictions:
        if console.stdout.reader_left:
            sys.exit(1)  # To return would let a summary of only these rows be saved.
        verdict = _fitted(f"skipped: {one.skipped}", _VERDICT_WIDTH)  # A warning has all of it.
        if one.decision:
            shares = one.decision.probabilities.values()
            verdict = f"{one.decision.label:8}" + "".join(f"{share:7.3f}" for share in shares)
        # A long text is shown from just before its aspect.
        skip = max((one.start or 0) - room // 3, 0) if len(one.text) > room else 0
        text = _fitted("\u2026" * bool(skip) + one.text[skip:], room)
        aspect = _fitted(one.aspect, _ASPECT_WIDTH)
        console.say(f"{one.line:6}  {aspect}  {verdict:{_VERDICT_WIDTH}}  {text}".rstrip())
        if explain and one.explanation:
            topics = one.explanation.topic_lines() or ["no topic leads"]
            for line in [f"words: {one.explanation.word_line()}", *topics]:
                console.say(f"{'':8}{line}")


def show_summary(summary: ReviewSummary) -> None:
    rows = [
        [
            name,
            *(f"{count:,}" for key, count in counts if key != "score"),
            "" if counts.score is None else f"{counts.score:+.2f}",
        ]
        for name, counts in summary.summary.items()
    ]
    console.say()
    console.show_table(["aspect", *AspectCounts.model_fields], rows)
    console.say(
        f"\nOf {summary.reviews:,} reviews, {summary.without_mention:,} mention none of these. "
        "The score is the positive share less the negative one."
    )


def _fitted(text: str, width: int) -> str:
    line = printable(" ".join(text[: 4 * width].split()))
    if cell_len(line) > width:
        return f"{set_cell_size(line, width - 1)}\u2026"
    return set_cell_size(line, width)
