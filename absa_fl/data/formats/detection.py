"""The names of the formats, and how a text file's first lines show which of them it has."""

import re
from collections.abc import Callable
from pathlib import Path

from absa_fl.core.errors import AbsaError
from absa_fl.data.columns import Columns
from absa_fl.data.formats.json_records import is_object
from absa_fl.data.formats.lines import (
    ASPECT_MARK,
    PLACEHOLDER,
    is_acos_line,
    is_bio,
    is_tuple_line,
    is_word_tag_line,
)
from absa_fl.data.formats.literal import MAX_LITERAL_CHARACTERS
from absa_fl.data.formats.table import Header, find_text_header
from absa_fl.data.rows import number

TABLE, WORKBOOK, JSON, JSON_LINES = "table", "xlsx", "JSON", "JSON Lines"
SEMEVAL, THREE_LINE, PYABSA, PLAIN = "SemEval XML", "three-line", "PyABSA", "plain text"
PARQUET = "Parquet"
TUPLES, ACOS, WORD_TAGS, BIO = "tuple lines", "ACOS", "word=TAG lines", "BIO columns"

MAY_BE_UNLABELLED = {TABLE, WORKBOOK, PARQUET, JSON, JSON_LINES}  # People label these by row.

# A file has one of these formats if at least half of its lines pass the test.
_LINE_TESTS: dict[str, Callable[[str], bool]] = {
    TUPLES: is_tuple_line,
    WORD_TAGS: is_word_tag_line,
    ACOS: is_acos_line,
}
_TABLE_SUFFIXES = {".csv", ".tsv", ".xls"}
_WEB_PAGE = re.compile(r"<(!DOCTYPE html|html|table)\b", re.IGNORECASE)
_XML = re.compile(r"<(\?xml|!DOCTYPE|!--|sentences?\b|reviews\b)", re.IGNORECASE)
_JSON = re.compile(r'\{\s*["}]|\[\s*["{\[\]]')


def detect_format(
    file: Path, head: list[str], columns: Columns, expects_table: bool
) -> tuple[str, Header]:
    """Return the format of a text file that begins with the lines `head`, and its likeliest header.

    With `expects_table`, a file that fits no other format is a table, and never plain text.
    """
    lines, suffix = [line for line in head if line.strip()], inner_suffix(file)
    if not lines:
        raise AbsaError(f"{file} is empty. Name a file with some rows.")
    start = "".join(lines[:3]).lstrip()
    if _WEB_PAGE.match(start):
        raise AbsaError(f"{file} is a web page. Open it, and save its table as CSV.")
    if _XML.match(start) or suffix == ".xml":
        return SEMEVAL, Header()
    if _JSON.match(start) or suffix in {".json", ".jsonl", ".ndjson"}:
        whole = len(lines) > 1 and any(map(is_object, lines[:2]))  # The first may be broken.
        by_line = whole and start[0] != "[" and lines[0].strip() != "{"
        return JSON_LINES if by_line else JSON, Header()
    header = find_text_header(head, columns)
    for name, fits in _LINE_TESTS.items():
        if 2 * sum(fits(line[:MAX_LITERAL_CHARACTERS]) for line in lines) >= len(lines):
            return name, header
    if header.roles > 1:
        return TABLE, header
    if any(ASPECT_MARK.search(line) for line in lines[:10]):
        return PYABSA, header
    if any(PLACEHOLDER.search(line) for line in lines[:10]):
        return THREE_LINE, header
    if is_bio(lines):
        return BIO, header
    # Standard input has no extension to say that it is a table, even if a title stands above that.
    in_place = header.line == head.index(lines[0]) + 1 or (not suffix and header.fits)
    named = header.roles and in_place and all(len(name.split()) <= 3 for name in header.names)
    # In a text file, "Good, body, soul" is a review. A program puts no space after a comma.
    if named and f"{header.separator} " in head[header.line - 1] and len(header.names) > 1:
        cells = (cell for line in head[header.line :] for cell in line.split(header.separator))
        named = header.fits and any(number(cell) is not None for cell in cells)
    return TABLE if named or expects_table or suffix in _TABLE_SUFFIXES else PLAIN, header


def inner_suffix(file: Path) -> str:
    """Return a file's extension in lower case, and for reviews.csv.gz that of its content."""
    return Path(file.name.lower().removesuffix(".gz")).suffix
