"""Reads the saved results of `extract`, in any of its formats, so that they need no second reading.

JSON has every opinion exactly. A table has no offsets for opinion words, so they are looked up in
their sentence, where the same words may stand twice.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, groupby, zip_longest
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from absa_fl.core.errors import AbsaError
from absa_fl.data.aspects import Span, occurrences
from absa_fl.data.document import POLARITIES
from absa_fl.data.rows import EMPTY_ROW, Part, Record, Row, cell, number
from absa_fl.inference.results import ExtractedText, FoundAspect, FoundOpinion
from absa_fl.inference.tables import NUMBER_TYPES, extracted_columns, unguarded
from absa_fl.tasks.base import Decision

_JSON_KEYS = {"line", "row", "text", "aspects"}
_TABLE_COLUMNS = {"row", "text", *extracted_columns(())}
_NUMBERED = re.compile(r" \(2\)$")  # The input's own column, where a result has the same name.

_Edges = dict[str, int] | None


class _Span(BaseModel):
    start: int
    end: int

    def span(self) -> Span:
        return self.start, self.end


class _Found(BaseModel):
    polarity: Literal["negative", "neutral", "positive"]
    confidence: float
    sentence: str
    sentence_start: int
    column: str | None = None


class _Opinion(_Found):
    category: str | None = None
    aspect: _Span | None = None
    words: _Span | None = None


class _Aspect(_Found, _Span):
    probabilities: dict[str, float]
    opinions: list[_Span] = []

    def whole_opinions(self) -> list[_Opinion]:
        shared = self.model_dump(include={*_Found.model_fields})
        opinions = [_Opinion(**shared, aspect=self, words=words) for words in self.opinions]
        return opinions or [_Opinion(**shared, aspect=self)]


class _Result(BaseModel):
    """One review, as docs/prediction.md describes it."""

    line: int
    row: int
    file: str = ""
    id: str = ""
    text: str
    aspects: list[_Aspect]
    opinions: list[_Opinion] | None = None  # Before 0.3.0, only aspects had any.
    columns: dict[str, Any] = {}
    skipped: str = ""


def is_saved_result(record: Record) -> bool:
    """Return whether a record has the keys or the columns that `extract` writes."""
    return {*record.names} >= _JSON_KEYS or bool(_table_names(record.names))


def saved_results(records: Iterable[Record], name: object) -> Iterator[ExtractedText]:
    """Yield the result for each review. Errors call the records by `name`."""
    for _, group in groupby(records, _review_of):
        first, *rest = group
        try:
            if first.names:
                fields = (
                    _from_table([first, *rest]) if _table_names(first.names) else first.fields()
                )
                yield _extracted(_Result.model_validate(fields))
            elif first.fault != EMPTY_ROW:
                raise ValueError(first.fault or "no result")
        except ValueError as error:
            why = _reason(error)
            raise AbsaError(
                f"{name}: line {first.line} is not as `extract` wrote it ({why}). Remove that "
                "line, or give the reviews themselves."
            ) from None


def _reason(error: Exception) -> str:
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        return f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
    return str(error)


def _review_of(record: Record) -> object:
    """Return what the rows of one review in a table have in common, and no two objects."""
    cells = dict(zip(_table_names(record.names), record.values, strict=False))
    return (cells.get("file"), cells.get("row")) if cells else object()


@lru_cache(maxsize=16)
def _table_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the names of a table of results as `extract` wrote them, or none for another."""
    spellings = tuple(map(str.strip, names)), tuple(name.strip().lower() for name in names)
    return next((spelt for spelt in spellings if {*spelt} >= _TABLE_COLUMNS), ())


def _cells(record: Record) -> dict[str, Any]:
    """Return a row's cells. A spreadsheet may have saved its numbers as 27.0, or as 0,95."""
    cells: dict[str, Any] = {}
    for name, value in zip_longest(_table_names(record.names), record.values, fillvalue=""):
        text = unguarded(cell(value))
        cells[name] = number(text) if name in NUMBER_TYPES else text
    return cells | {"polarity": cells["polarity"].strip().lower()}


def _extracted(result: _Result) -> ExtractedText:
    listed = result.opinions
    if listed is None:
        listed = [*chain(*(aspect.whole_opinions() for aspect in result.aspects))]
    opinions, parts = [], set[Part]()
    for item in listed:
        first, after = sentence = item.sentence_start, item.sentence_start + len(item.sentence)
        aspect, words = (part.span() if part else None for part in (item.aspect, item.words))
        inside = all(first <= start < end <= after for start, end in filter(None, [aspect, words]))
        if not inside or first < 0 or result.text[first:after] != item.sentence:
            raise ValueError("an opinion is not where it should be in the text")
        judged = item.polarity, item.confidence, item.category
        opinions.append(FoundOpinion(*judged, aspect, words, sentence))
        parts.update([Part(item.column, sentence)] if item.column else [])
    aspects = [
        FoundAspect(item.span(), item.confidence, Decision(item.polarity, item.probabilities), ())
        for item in result.aspects
        if item.probabilities.keys() >= {*POLARITIES}
    ]
    review = Row(
        result.line,
        result.text,
        id=result.id,
        fault="" if result.text else result.skipped,
        row=result.row,
        columns=result.columns | ({"file": result.file} if result.file else {}),
        file=result.file,
        parts=tuple(sorted(parts, key=lambda part: part.span)),
    )
    return ExtractedText(review, aspects, opinions, skipped=result.skipped)


def _from_table(records: Sequence[Record]) -> dict[str, Any]:
    """Return the rows of one review as its JSON would be."""
    names, rows = _table_names(records[0].names), [*map(_cells, records)]
    own = _TABLE_COLUMNS | {"line", "id"}
    # Without a list, a column `category` is the input's own, and stands elsewhere.
    if is_filed := names[names.index("note") - 1] == "category":
        own.add("category")
    first, aspects = rows[0], list[dict[str, Any]]()
    opinions: list[dict[str, Any]] = []
    of_aspect: dict[tuple[str, str], dict[str, Any]] = {}  # The last one's, by sentence and words.
    taken: set[int] = set()
    for row in (row for row in rows if row["polarity"]):
        found, term, spans = _located(first["text"], row, set() if row["aspect"] else taken)
        taken.update(span["start"] for _, span in spans if span)
        judged = {"polarity": row["polarity"], "category": (is_filed and row["category"]) or None}
        if term:
            probabilities = {polarity: row[polarity] for polarity in POLARITIES}
            aspects.append(found | judged | term | {"probabilities": probabilities})
            of_aspect = {}
        for words, span in spans:
            # A second opinion on an aspect follows the aspect's row, and repeats some of its words.
            if not term and words and (earlier := of_aspect.pop((row["sentence"], words), None)):
                earlier |= judged
            else:
                opinions.append(found | judged | {"aspect": term, "words": span})
                of_aspect |= {(row["sentence"], words): opinions[-1]} if term else {}
    return {
        "line": first.get("line") or (first["row"] or 0) + 1,
        **{key: first.get(key, "") for key in ("row", "id", "text")},
        "aspects": aspects,
        "opinions": opinions,
        "skipped": "" if opinions else first["note"],
        "columns": {
            (base if (base := _NUMBERED.sub("", name)) in own else name): value
            for name, value in first.items()
            if name not in own
        },
    }


def _located(
    text: str, row: Mapping[str, Any], taken: set[int]
) -> tuple[dict[str, Any], _Edges, list[tuple[str, _Edges]]]:
    """Return what a row's opinions share, where its aspect is, and each one's words and place.

    A spreadsheet may have changed the text's line breaks, so its offsets are only a hint. Words
    that stand twice are sought at a start that is not `taken` yet, and then take it.
    """
    sentence, start = row["sentence"].strip(), int(row["start"] or 0)
    first = text.rfind(sentence, 0, start + len(sentence))
    first = text.find(sentence) if first < 0 else first

    def place_of(words: str) -> _Edges:
        spans = occurrences(sentence, words) or [
            m.span() for m in re.finditer(re.escape(words), sentence)
        ]
        places = [first + begin for begin, end in spans if sentence[begin:end] == words]
        if not (words and places):
            return None
        taken.add(nearest := min(places, key=lambda place: (place in taken, abs(place - start))))
        return {"start": nearest, "end": nearest + len(words)}

    found = {"confidence": row["confidence"], "column": row.get("column") or None}
    return (
        found | {"sentence": sentence, "sentence_start": first},
        place_of(row["aspect"]),
        [(words, place_of(words)) for words in row["opinions"].split("; ")],
    )
