"""Reads the saved results of `extract`, in any of its formats, so that they need no second reading.

JSON has every opinion exactly. A table has no offsets for opinion words, so they are looked up in
their sentence, and it names an aspect only once, so a second opinion on it counts as naming none.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from absa_fl.core.errors import AbsaError
from absa_fl.data.aspects import Span
from absa_fl.data.document import POLARITIES
from absa_fl.data.reviews import as_json
from absa_fl.data.rows import EMPTY_ROW, Part, Record, Row, cell
from absa_fl.inference.results import ExtractedText, FoundAspect, FoundOpinion
from absa_fl.inference.tables import extracted_columns, unguarded
from absa_fl.tasks.base import Decision

_JSON_KEYS = {"line", "row", "text", "aspects"}
_TABLE_COLUMNS = {"row", "text", *extracted_columns(())}
_NUMBERED = re.compile(r" \(2\)$")  # The input's own column, where a result has the same name.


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


def is_saved_result(names: Iterable[object]) -> bool:
    """Return whether a record with these keys or columns was written by `extract`."""
    return (known := {*names}) >= _JSON_KEYS or known >= _TABLE_COLUMNS


def saved_results(records: Iterable[Record], name: object) -> Iterator[ExtractedText]:
    """Yield the result for each review. Errors call the records by `name`."""
    for _, group in groupby(records, _review_of):
        first, *rest = group
        try:
            if first.names:
                is_table = "aspects" not in first.names or {*first.names} >= _TABLE_COLUMNS
                fields = _from_table([first, *rest]) if is_table else first.fields()
                yield _extracted(_Result.model_validate(fields))
            elif first.fault != EMPTY_ROW:
                raise ValueError(first.fault or "no result")
        except (ValueError, KeyError) as error:
            why = _reason(error)
            raise AbsaError(
                f"{name}: line {first.line} is not as `extract` wrote it ({why}). Remove that "
                "line, or give the reviews themselves."
            ) from None


def _reason(error: Exception) -> str:
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        return f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)


def _review_of(record: Record) -> object:
    """Return what the rows of one review in a table have in common, and no two objects."""
    fields = record.fields()
    return (fields.get("file"), fields.get("row")) if "sentence" in fields else object()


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
    names, first = records[0].names, records[0].fields()
    rows = [{name: unguarded(cell(value)) for name, value in r.fields().items()} for r in records]
    # Without a list, a column `category` is the input's own, and stands elsewhere.
    is_filed = "category" in names and names.index("category") + 1 == names.index("note")
    own = _TABLE_COLUMNS | {"line", "id"} | ({"category"} if is_filed else set())
    text, aspects, opinions = rows[0]["text"], [], []
    for row in (row for row in rows if row["polarity"]):
        aspect, of_row = _in_row(text, row)
        aspects += [aspect] if aspect else []
        opinions += [item | {"category": (is_filed and row["category"]) or None} for item in of_row]
    return {
        "line": rows[0].get("line") or int(rows[0]["row"]) + 1,
        **{key: rows[0].get(key, "") for key in ("row", "id", "text")},
        "aspects": aspects,
        "opinions": opinions,
        "skipped": "" if opinions else rows[0]["note"],
        "columns": {
            (base if (base := _NUMBERED.sub("", name)) in own else name): (
                rows[0][name] if isinstance(value, str) else as_json(value)
            )
            for name, value in first.items()
            if name not in own
        },
    }


def _in_row(text: str, row: Mapping[str, str]) -> tuple[Any, list[dict[str, Any]]]:
    """Return a row's aspect if it has one, and its opinions."""
    sentence, start = row["sentence"].strip(), int(row["start"] or 0)
    first = text.rfind(sentence, 0, start + len(sentence))
    first = text.find(sentence) if first < 0 else first

    def place_of(words: str, near: int) -> dict[str, int] | None:
        found = [match.start() + first for match in re.finditer(re.escape(words), sentence)]
        nearest = min(found, key=lambda place: abs(place - near), default=None)
        return (
            {"start": nearest, "end": nearest + len(words)}
            if words and nearest is not None
            else None
        )

    shared = {key: row.get(key) or None for key in ("polarity", "confidence", "column")}
    found: dict[str, Any] = shared | {"sentence": sentence, "sentence_start": first}
    term = place_of(row["aspect"], start)
    opinions = [
        found | {"aspect": term, "words": place_of(words, start)}
        for words in row["opinions"].split("; ")
    ]
    probabilities = {polarity: row[polarity] for polarity in POLARITIES}
    return term and found | term | {"probabilities": probabilities}, opinions
