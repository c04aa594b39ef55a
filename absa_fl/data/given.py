"""What a Python program passes in, as rows. An item's place, from 1, stands in for its line."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

from absa_fl.data.columns import Columns
from absa_fl.data.formats.records import object_row
from absa_fl.data.options import ReadOptions, Role
from absa_fl.data.rows import Row, cell, check_length
from absa_fl.data.source import PAIRS, REVIEWS, Source
from absa_fl.errors import AbsaError


def given_pairs(
    inputs: Any, aspect: str | Iterable[str] | None, options: ReadOptions
) -> Iterable[Row]:
    if aspect is None:
        if isinstance(inputs, str) and not os.path.exists(inputs):  # noqa: PTH110  It may be long.
            raise AbsaError(
                f"There is no file {inputs[:60]!r}. To judge a text, give its aspect too: "
                "predict(text, aspect)."
            )
        return _rows(inputs, options, PAIRS)
    if isinstance(inputs, os.PathLike):
        raise AbsaError("A file names its own aspects. To look for some in it, use summarize.")
    pairs: Iterable[Any]
    if isinstance(inputs, str):
        pairs = zip(repeat(inputs), [aspect] if isinstance(aspect, str) else aspect)
    elif isinstance(aspect, str):
        pairs = zip(inputs, repeat(aspect))
    else:
        texts, terms = list(inputs), list(aspect)
        if len(texts) != len(terms):
            raise AbsaError(f"There are {len(texts)} texts and {len(terms)} aspects. Pair them up.")
        pairs = zip(texts, terms, strict=True)
    return _rows(pairs, options, PAIRS)


def given_reviews(reviews: Any, options: ReadOptions) -> Iterable[Row]:
    return _rows(reviews, options, REVIEWS)


def _rows(items: Any, options: ReadOptions, needs: Sequence[Role]) -> Iterator[Row]:
    if isinstance(items, str | os.PathLike):
        yield from Source(Path(items).expanduser(), options, needs)
        return
    if isinstance(items, Mapping) or hasattr(items, "columns"):  # Both iterate over their names.
        raise AbsaError("Pass a list of rows. For a data frame, that is frame.to_dict('records').")
    columns = Columns("The input", options.columns, needs)
    for place, item in enumerate(items, start=1):
        if isinstance(item, Mapping):
            row = object_row(place, item, columns)
            if item:
                columns.require()
        elif item is None or (needs == REVIEWS and not isinstance(item, tuple | list)):
            row = Row(place, cell(item))
        elif needs == PAIRS and isinstance(item, tuple | list) and len(item) in (2, 3):
            row = Row(place, cell(item[0]), cell(item[1]), start=cell(item[2]) if item[2:] else "")
        else:
            form = "a text" if needs == REVIEWS else "(text, aspect), (text, aspect, start)"
            raise AbsaError(f"Input {place} should be {form} or a mapping.")
        check_length(f"Input {place}", row.text, row.aspect)
        yield row
