"""The flags that say how to read a file, which most commands take."""

from typing import Annotated

from typer import Option

from absa_fl.data.labels import LABELS_EXAMPLE
from absa_fl.data.options import COLUMNS_EXAMPLE

_READING = "Reading files"

Columns = Annotated[
    str | None,
    Option(
        help=f"Columns by name or number: {COLUMNS_EXAMPLE}, or 'text=title|body'",
        rich_help_panel=_READING,
    ),
]
Labels = Annotated[
    str | None, Option(help=f"What labels mean: {LABELS_EXAMPLE}", rich_help_panel=_READING)
]
Encoding = Annotated[
    str | None,
    Option(help="If not UTF-8, UTF-16 or Windows-1252: cp1251, gbk...", rich_help_panel=_READING),
]
Sheet = Annotated[
    str | None, Option(help="If a workbook has several with data.", rich_help_panel=_READING)
]
HiddenRows = Annotated[
    bool,
    Option(
        "--hidden-rows",
        help="Also read rows and columns that a workbook hides or filters out.",
        rich_help_panel=_READING,
    ),
]
IncompleteMarks = Annotated[
    bool,
    Option(
        "--incomplete-marks",
        help="For finding aspects: the texts may have aspects that are not marked.",
        rich_help_panel=_READING,
    ),
]
Unmarked = Annotated[
    str | None,
    Option(
        help="For finding aspects: texts without a mark are to skip, or have no-aspect.",
        rich_help_panel=_READING,
    ),
]
