"""Predictions and their summary, as tables in the terminal."""

import sys
from collections.abc import Iterable

from rich.cells import cell_len, set_cell_size

from absa_fl.core import console
from absa_fl.core.text import printable
from absa_fl.inference.results import AspectCounts, ExtractedText, Prediction, ReviewSummary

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


def show_aspects_of_text(results: Iterable[ExtractedText]) -> None:
    """Print each aspect of one text with its polarity and opinions, in columns without a header."""
    (result,) = results
    terms = [_one_line(result.words(one.span)) for one in result.aspects]
    for term, one in zip(terms, result.aspects, strict=True):
        padded = set_cell_size(term, max(map(cell_len, terms)))
        opinions = _one_line(result.words(*one.opinions))
        console.say(f"{padded}  {one.decision.label:8}  {opinions}".rstrip())
    if not terms:
        console.say("The text was skipped." if result.skipped else "No aspect was found.")


def show_aspects_of_file(results: Iterable[ExtractedText]) -> None:
    """Print a table of fixed widths, with a row for each aspect."""
    room, wide = max(console.stdout.width - 54, 20), _ASPECT_WIDTH
    console.say(f"{'line':>6}  {'aspect':{wide}}  polarity  {'opinions':{wide}}  sentence")
    for result in results:
        if console.stdout.reader_left:
            sys.exit(1)
        for one in result.aspects:
            term, opinions = (_fitted(result.words(*s), wide) for s in ([one.span], one.opinions))
            sentence = _fitted(result.words(one.sentence), room).rstrip()
            console.say(f"{result.line:6}  {term}  {one.decision.label:8}  {opinions}  {sentence}")
        if not result.aspects:
            why = _fitted(f"skipped: {result.skipped}" if result.skipped else "-", 2 * wide + 12)
            console.say(f"{result.line:6}  {why}  {_fitted(result.review.row.text, room)}".rstrip())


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


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _fitted(text: str, width: int) -> str:
    line = _one_line(text[: 4 * width])
    if cell_len(line) > width:
        return f"{set_cell_size(line, width - 1)}\u2026"
    return set_cell_size(line, width)
