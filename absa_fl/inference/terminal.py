"""Results and their summary, as tables in the terminal.

The columns of a file's results have fixed widths, so that no row waits for the last.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from rich.cells import cell_len, set_cell_size

from absa_fl.core import console
from absa_fl.core.text import printable
from absa_fl.data.categories import Categories
from absa_fl.inference.results import ExtractedText, FoundOpinion, Prediction, Result
from absa_fl.inference.summary import AspectCounts, OpinionSummary, ReviewSummary

_ASPECT_WIDTH, _VERDICT_WIDTH = 16, 29
_CATEGORY_WIDTH, _SHOWN_CATEGORIES = 24, 20


def show_lines(lines: Iterable[str]) -> None:
    """Print the lines that one of the `_lines` functions yields."""
    for line in lines:
        if console.stdout.reader_left:
            sys.exit(1)  # To return would let a summary of only these rows be saved.
        console.say(line)


def under_file_names(results: Iterable[Result]) -> Iterator[Result]:
    """Yield the results. If they come from several files, print each file's name above its own."""
    for file, of_file in groupby(results, lambda result: result.review.file):
        if file:
            console.say(file)
        yield from of_file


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


def opinion_lines_of_text(results: Iterable[ExtractedText]) -> Iterator[str]:
    """Yield each opinion of one text, without a header and without any column that is empty."""
    (result,) = results
    rows = []
    for group in result.grouped_opinions():
        cells = _opinion_cells(result, group)
        if not (cells["aspect"] or cells["words"]):
            cells["words"] = cells["sentence"]
        rows.append([_one_line(cell) for title, cell in cells.items() if title != "sentence"])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = (set_cell_size(*cell) for cell in zip(row, widths, strict=True) if cell[1])
        yield "  ".join(padded).rstrip()
    if not rows:
        yield "The text was skipped." if result.skipped else "No opinion was found."


def opinion_lines_of_file(
    results: Iterable[ExtractedText], categories: Categories, has_words: bool
) -> Iterator[str]:
    """Yield a row for each opinion, and one for each review without any.

    A column is left out if the model cannot fill it: it has no `categories`, or it never
    `has_words` for an opinion.
    """
    widths = {"polarity": 8, "aspect": 14} | ({"words": 16} if has_words else {})
    if categories:
        longest = max(cell_len(category.name) for category in categories)
        widths = {"category": min(max(longest, len("category")), _CATEGORY_WIDTH)} | widths
    answer_width = sum(widths.values()) + 2 * (len(widths) - 1)
    widths["sentence"] = room = max(console.stdout.width - answer_width - 10, 16)

    def row(line: object, cells: Mapping[str, str]) -> str:
        fitted = (_fitted(cells[title], width) for title, width in widths.items())
        return f"{line:>6}  {'  '.join(fitted)}".rstrip()

    yield row("line", {title: title for title in widths})
    for result in results:
        for group in result.grouped_opinions():
            yield row(result.line, _opinion_cells(result, group))
        if not result.opinions:
            why = _fitted(f"skipped: {result.skipped}" if result.skipped else "-", answer_width)
            yield f"{result.line:6}  {why}  {_fitted(result.text, room)}".rstrip()


def show_opinion_summary(summary: OpinionSummary) -> None:
    """Print how many reviews complain and praise, in all and in the most criticised categories."""
    ranked = sorted(summary.by_category.items(), key=lambda item: -item[1].complaints)
    rows = [
        [name or "(none)", *(f"{count:,}" for count in vars(counts).values())]
        for name, counts in ranked[:_SHOWN_CATEGORIES]
    ]
    if rows:
        console.say()
        console.show_table(["category", "reviews", "with a complaint", "with praise"], rows)
    if more := len(ranked[_SHOWN_CATEGORIES:]):
        console.say(f"Further categories: {more:,}.")
    total = summary.total
    console.say(
        f"\nReviews read: {total.reviews:,}. With a complaint: {total.complaints:,}. "
        f"With praise: {total.praise:,}."
    )
    if not summary.finds_implicit:
        console.say("This model finds only opinions that name an aspect, so it misses complaints.")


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


def _opinion_cells(result: ExtractedText, group: Sequence[FoundOpinion]) -> dict[str, str]:
    first = group[0]
    return {
        "category": first.category or "",
        "polarity": first.polarity,
        "aspect": result.words(first.aspect) if first.aspect else "",
        "words": result.words(*(opinion.words for opinion in group if opinion.words)),
        "sentence": result.words(first.sentence),
    }


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _fitted(text: str, width: int) -> str:
    line = _one_line(text[: 4 * width])
    if cell_len(line) > width:
        return f"{set_cell_size(line, width - 1)}\u2026"
    return set_cell_size(line, width)
