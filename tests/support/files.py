"""Writing small data files, and reading them back."""

import atexit
import csv
import io
import re
import shlex
import shutil
import tempfile
from functools import cache
from pathlib import Path

import openpyxl

from absa_fl.data.datasets import find_datasets, read_splits
from absa_fl.data.document import POLARITIES
from absa_fl.data.labelled import read_labelled
from absa_fl.data.options import read_options
from absa_fl.data.pinned import SAMPLE

CASES = Path(__file__).parents[1] / "cases"


@cache
def site_folder(name, spans=False):
    """Return a sample data set with a dev file, so that a node divides it as a simulation does."""
    (dataset,) = (
        one for one in find_datasets([], SAMPLE, whole_texts=spans).datasets if one.name == name
    )
    folder = Path(tempfile.mkdtemp(), name)
    atexit.register(shutil.rmtree, folder.parent)
    shutil.copytree(dataset.files["train"].parent, folder)
    train = folder / dataset.files["train"].name
    dev = {one.text for one in read_splits(dataset)["dev"]}
    lines = train.read_text().splitlines(keepends=True)
    if spans:
        header, *rows = lines
        texts = [row[0] for row in csv.reader(rows)]
    else:
        header, rows = "", ["".join(lines[i : i + 3]) for i in range(0, len(lines), 3)]
        texts = [one.text for one in read(train).documents]
    for file, is_dev in ((train, False), (train.with_stem("dev"), True)):
        kept = (row for row, text in zip(rows, texts, strict=True) if (text in dev) == is_dev)
        file.write_text(header + "".join(kept))
    return folder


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
