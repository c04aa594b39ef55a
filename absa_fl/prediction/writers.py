"""Results as JSON, JSON Lines, CSV or a table, written as they come."""

import csv
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TextIO

from rich.cells import cell_len, set_cell_size

from absa_fl.data.example import POLARITIES
from absa_fl.terminal import console

Results = Iterable[Mapping[str, Any]]

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_ASPECT_WIDTH = 16


def write_json(
    results: Results, stream: TextIO, summary: Callable[[], Mapping[str, Any]] | None = None
) -> None:
    """A list, or with a `summary`, an object that has the list under `mentions`."""
    stream.write('{"mentions": [' if summary else "[")
    for index, result in enumerate(results):
        stream.write(f"{',' * bool(index)}\n  {json.dumps(result)}")
    stream.write(f"\n],{json.dumps(summary(), indent=2)[1:]}\n" if summary else "\n]\n")


def write_json_lines(results: Results, stream: TextIO) -> None:
    stream.writelines(f"{json.dumps(result)}\n" for result in results)


def write_csv(results: Results, stream: TextIO, explain: bool) -> None:
    plain = ["line", "id", "text", "aspect", "start", "polarity"]
    on_screen = stream.isatty()  # A file or a pipe gets the text as it is.
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    csv.writer(stream).writerow([*plain, *POLARITIES, "note", *(["topics", "words"] * explain)])
    for result in results:
        shares = result["probabilities"] or {}
        cells = [result.get(name) for name in plain]
        cells += [round(shares[polarity], 4) if shares else None for polarity in POLARITIES]
        cells.append(result.get("skipped") or result.get("note"))
        if explain:
            cells += ["; ".join(_topics(result)), _words(result)]
        if on_screen:
            cells = [console.printable(one) if isinstance(one, str) else one for one in cells]
        writer.writerow(map(_inert, cells))


def write_summary_csv(summary: Mapping[str, Mapping[str, Any]], stream: TextIO) -> None:
    csv.writer(stream).writerow(["aspect", *next(iter(summary.values()))])
    csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [_inert(name), *(None if value is None else round(value, 4) for value in sums.values())]
        for name, sums in summary.items()
    )


def show_table(results: Results, explain: bool) -> None:
    """With fixed widths, so that no row waits for the last."""
    room = max(console.stdout.width - 60, 20)
    console.say(f"{'line':>6}  {'aspect':{_ASPECT_WIDTH}}  polarity    neg    neu    pos  text")
    for result in results:
        if console.stdout.reader_left:
            sys.exit(1)  # To return would let a summary of only these rows be saved.
        verdict = f"skipped: {result.get('skipped')}"
        if shares := result["probabilities"]:
            verdict = f"{result['polarity']:8}" + "".join(f"{s:7.3f}" for s in shares.values())
        # A long text is shown from just before its aspect.
        skip = max((result["start"] or 0) - room // 3, 0) if len(result["text"]) > room else 0
        text = _fitted("\u2026" * bool(skip) + result["text"][skip:], room)
        aspect = _fitted(result["aspect"], _ASPECT_WIDTH)
        console.say(f"{result['line']:6}  {aspect}  {verdict:29}  {text}".rstrip())
        if explain and shares:
            for line in [f"words: {_words(result)}", *(_topics(result) or ["no topic leads"])]:
                console.say(f"{'':8}{line}")


def _topics(result: Mapping[str, Any]) -> list[str]:
    return [
        f"topic {topic['topic']} ({topic['attention']:.1%}): {' '.join(topic['words'][:6])}"
        for topic in result.get("topics", [])
    ]


def _words(result: Mapping[str, Any]) -> str:
    return ", ".join(f"{word['word']} {word['effect']:+.3f}" for word in result.get("words", []))


def _inert(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))
    ):
        return f"'{value}"
    return value


def _fitted(text: str, width: int) -> str:
    line = console.printable(" ".join(text[: 4 * width].split()))
    if cell_len(line) > width:
        return f"{set_cell_size(line, width - 1)}\u2026"
    return set_cell_size(line, width)
