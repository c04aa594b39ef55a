"""The XML of SemEval 2014 (`aspectTerm`) and of 2015 and 2016 (`Opinion`)."""

from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn, TextIO
from xml.parsers import expat

from absa_fl.data.columns import Columns
from absa_fl.data.formats.records import object_row
from absa_fl.data.rows import MAX_DEPTH, NO_OPINION, Row, too_deep
from absa_fl.errors import AbsaError


def semeval_rows(stream: TextIO, file: Path, columns: Columns) -> Iterator[Row]:
    reader = _Reader(file, columns)
    try:
        while True:
            chunk = stream.read(2**20)
            reader.parser.Parse(chunk, not chunk)
            yield from reader.rows
            reader.rows.clear()
            if not chunk:
                break
    except expat.ExpatError as error:
        raise AbsaError(
            f"{file} is not valid XML at line {error.lineno} ({expat.ErrorString(error.code)}). "
            "Correct it there; a bare & or < must be written &amp; or &lt;."
        ) from None
    if "text" not in columns.used:
        raise AbsaError(f"{file} has no <sentence> with a <text>. Only SemEval's XML is read.")
    columns.require()


class _Reader:
    """An opinion's attributes are its columns, so `--columns aspect=category` reads categories."""

    def __init__(self, file: Path, columns: Columns) -> None:
        self.rows: list[Row] = []
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler = self._open
        self.parser.EndElementHandler = self._close
        self.parser.CharacterDataHandler = self._characters
        self.parser.EntityDeclHandler = self.parser.SkippedEntityHandler = self._refuse_entity
        self._file, self._columns = file, columns
        by_category = "aspect" in columns.roles(["category"])
        self._opinion_tags = {"opinion", "aspectcategory" if by_category else "aspectterm"}
        self._tags: list[str] = []
        self._line, self._id = 0, ""
        self._text: list[str] = []
        self._opinions: list[tuple[int, dict[str, str]]] = []

    def _open(self, tag: str, attributes: dict[str, str]) -> None:
        line = self.parser.CurrentLineNumber
        self._tags.append(tag := tag.rpartition(":")[2].lower())
        if len(self._tags) > MAX_DEPTH:
            raise too_deep(self._file, line)
        if tag == "sentence":
            self._line, self._id, self._text = line, attributes.get("id", ""), []
        elif tag in self._opinion_tags:
            self._opinions.append((line, attributes))

    def _characters(self, data: str) -> None:
        if "text" in self._tags:
            self._text.append(data)

    def _close(self, tag: str) -> None:
        if self._tags.pop() == "sentence":
            shared = {"id": self._id, "text": "".join(self._text)}
            self._columns.used.setdefault("text", "text")
            self.rows += [
                object_row(line, attributes | shared, self._columns)
                for line, attributes in self._opinions
            ] or [Row(self._line, shared["text"], id=self._id, fault=NO_OPINION)]
            self._opinions = []
        elif self._opinions and "sentence" not in self._tags:
            self.rows += [
                Row(line, fault="opinion outside a sentence") for line, _ in self._opinions
            ]
            self._opinions = []

    def _refuse_entity(self, *_: object) -> NoReturn:
        raise AbsaError(
            f"{self._file}: line {self.parser.CurrentLineNumber} has an XML entity of its own, and "
            "entities are not expanded. Remove the DOCTYPE, and write their text in place."
        )
