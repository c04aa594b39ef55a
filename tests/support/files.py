"""Writing small data files, and reading them back."""

import csv
import io
import re
import shlex
from pathlib import Path

import openpyxl

from absa_fl.data.example import POLARITIES
from absa_fl.data.labelled import read_labelled
from absa_fl.data.options import read_options

CASES = Path(__file__).parents[1] / "cases"


def read(file, content=None, **options):
    if content is not None:
        file.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_labelled([file], read_options(**options))[0]


def as_csv(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return stream.getvalue()


def as_workbook(hidden=(), /, **sheets):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for line in hidden:
            sheet.row_dimensions[line].hidden = True
    book.save(stream)
    return stream.getvalue()


def mentions(found):
    """Return each example's aspect, offset and polarity."""
    return [(one.aspect, one.start, POLARITIES[one.label]) for one in found.examples]


def suggested(message):
    """Return the reading option that a message ends with, as a shell would split it."""
    flag, value = shlex.split(re.findall(r".*(--(?:columns|labels) .*)", message)[-1])
    return {flag.removeprefix("--"): value}
