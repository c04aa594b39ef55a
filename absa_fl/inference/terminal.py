"""Results and their summary, as tables in the terminal.

The columns of results have fixed widths, so that no row waits for the last.
"""

import sys
from collections.abc import Iterable, Iterator

from rich.cells import cell_len, set_cell_size

from absa_fl.core import console
from absa_fl.core.text import printable
from absa_fl.inference.results import ExtractedText, Prediction
from absa_fl.inference.summary import AspectCounts, ReviewSummary

_ASPECT_WIDTH, _VERDICT_WIDTH = 16, 29


def show_lines(lines: Iterable[str]) -> None:
    """Print the lines that one of the next three functions yields."""
    for line in lines:
        if console.stdout.reader_left:
            sys.exit(1)  # To return would let a summary of only these rows be saved.
        console.say(line)


def prediction_lines(predictions: Iterable[Prediction]) -> Iterator[str]:
    """Yield a row for each prediction, and under it any explanation."""
    room = max(console.stdout.width - 60, 20)
    yield f"{'line':>6}  {'aspect':{_ASPECT_WIDTH}}  polarity    neg    neu    pos  text"
    for result in predictions:
        verdict = _fitted(f"skipped: {result.skipped}", _VERDICT_WIDTH)  # A warning has all of it.
        if result.decision:
            label, probabilities = result.decision
            verdict = f"{label:8}" + "".join(f"{p:7.3f}" for p in probabilities.values())
        # A long text is shown from just before its aspect.
        skip = max((result.start or 0) - room // 3, 0) if len(result.text) > room else 0
        text = _fitted("\u2026" * bool(skip) + result.text[skip:], room)
        aspect = _fitted(result.aspect, _ASPECT_WIDTH)
        yield f"{result.line:6}  {aspect}  {verdict:{_VERDICT_WIDTH}}  {text}".rstrip()
        if result.explanation:
            topics = result.explanation.topic_lines() or ["no topic leads"]
            for line in [f"words: {result.explanation.word_line()}", *topics]:
                yield f"{'':8}{line}"


def aspect_lines_of_text(results: Iterable[ExtractedText]) -> Iterator[str]:
    """Yield each aspect of one text with its polarity and opinions, in columns without a header."""
    (result,) = results
    terms = [_one_line(result.words(aspect.span)) for aspect in result.aspects]
    for term, aspect in zip(terms, result.aspects, strict=True):
        padded = set_cell_size(term, max(map(cell_len, terms)))
        opinions = _one_line(result.words(*aspect.opinions))
        yield f"{padded}  {aspect.decision.label:8}  {opinions}".rstrip()
    if not terms:
        yield "The text was skipped." if result.skipped else "No aspect was found."


def aspect_lines_of_file(results: Iterable[ExtractedText]) -> Iterator[str]:
    """Yield a row for each aspect, and one for each review without any."""
    room, width = max(console.stdout.width - 54, 20), _ASPECT_WIDTH
    yield f"{'line':>6}  {'aspect':{width}}  polarity  {'opinions':{width}}  sentence"
    for result in results:
        for aspect in result.aspects:
            term = _fitted(result.words(aspect.span), width)
            opinions = _fitted(result.words(*aspect.opinions), width)
            sentence = _fitted(result.words(aspect.sentence), room).rstrip()
            yield f"{result.line:6}  {term}  {aspect.decision.label:8}  {opinions}  {sentence}"
        if not result.aspects:
            why = _fitted(f"skipped: {result.skipped}" if result.skipped else "-", 2 * width + 12)
            yield f"{result.line:6}  {why}  {_fitted(result.text, room)}".rstrip()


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
