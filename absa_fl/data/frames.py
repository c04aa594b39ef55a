"""A pandas data frame, read as the JSON Lines file of its rows would be. Nothing imports pandas."""

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeGuard

from pydantic import JsonValue

from absa_fl.data.annotated import AnnotatedText
from absa_fl.data.columns import Columns, given_names
from absa_fl.data.formats.records import item_records
from absa_fl.data.formats.table import with_commas
from absa_fl.data.layout.texts import RecordTexts
from absa_fl.data.options import ReadOptions, Role
from absa_fl.data.reviews import as_json
from absa_fl.data.rows import cell
from absa_fl.data.source import TextSource, within_limits

if TYPE_CHECKING:
    from pandas import DataFrame

FRAME = "The data frame"


def is_frame(value: object) -> TypeGuard["DataFrame"]:
    """Return whether `value` is a data frame. Whoever has one has imported pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


class FrameSource(TextSource):
    """A row's place, from 1, stands in for its line. Errors call the frame by its `name`."""

    def __init__(
        self, frame: "DataFrame", options: ReadOptions, needs: Sequence[Role], name: str = FRAME
    ) -> None:
        self.needs, self._frame, self._name = needs, frame, name
        self._record_texts = RecordTexts(
            lambda: item_records(frame_objects(frame, options), name),
            Columns(name, options.columns, needs),
            options.labels,
            "column",
        )

    def texts(self) -> Iterator[AnnotatedText]:
        # Without rows there is nothing to find the columns in, and nothing to refuse.
        return within_limits(self._record_texts if len(self._frame) else ())


def frame_objects(frame: "DataFrame", options: ReadOptions) -> Iterator[dict[str, JsonValue]]:
    """Yield each row as a JSON object. A row of empty cells gives an empty one."""
    keys = _keys(frame, options)
    for _, *cells in frame.itertuples(name=None):
        values = [as_json(with_commas(one) if isinstance(one, str) else one) for one in cells]
        empty = all(one is None or (isinstance(one, str) and not one.strip()) for one in values)
        yield {} if empty else dict(zip(keys, values, strict=True))


def column_name(label: object) -> str:
    """Return a column's label as text. The levels of a label are joined by spaces."""
    return " ".join(filter(None, map(cell, label))) if isinstance(label, tuple) else cell(label)


def _keys(frame: "DataFrame", options: ReadOptions) -> list[str]:
    """Return a key for each column. One that the user names by its number goes by that number."""
    names = [*map(column_name, frame.columns)]
    numbers = given_names(options.columns) - set(names)
    keys: dict[str, None] = {}
    for number, name in enumerate(names, start=1):
        key = str(number) if str(number) in numbers else name
        while key in keys:  # The readers ignore spaces, and so see two columns of one name.
            key += " "
        keys[key] = None
    return [*keys]
