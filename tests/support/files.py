"""Writing small data files, and reading them back."""

import csv
import io

import openpyxl

from absa_fl.data.labelled import read_labelled
from absa_fl.data.options import read_options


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
