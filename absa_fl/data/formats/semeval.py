"""Reads the XML of SemEval 2014 (`aspectTerm`) and of 2015 and 2016 (`Opinion`)."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn, TextIO
from xml.parsers import expat

from absa_fl.core.errors import AbsaError
from absa_fl.data.columns import Columns
from absa_fl.data.rows import MAX_DEPTH, Record, too_deep

_NAMES = ("id", "text", "aspectTerms", "aspectCategories")


def semeval_records(stream: TextIO, file: Path, columns: Columns) -> Iterator[Record]:
    """Yield a record for each sentence, with its aspects and categories as lists of records."""
    reader = _Reader(file, columns)
    try:
        while True:
            chunk = stream.read(2**20)
            reader.parser.Parse(chunk, not chunk)
            yield from reader.records
            reader.records.clear()
            if not chunk:
                break
    except expat.ExpatError as error:
        raise AbsaError(
            f"{file} is not valid XML at line {error.lineno} ({expat.ErrorString(error.code)}). "
            "Correct it there; a bare & or < must be written &amp; or &lt;."
        ) from None
    if not reader.has_sentence:
        raise AbsaError(f"{file} has no <sentence> with a <text>. Only SemEval's XML is read.")


class _Sentence(NamedTuple):
    line: int
    id: str
    text: str
    mentions: list[Record]
    categories: list[Record]


class _Reader:
    """An opinion's attributes are its columns, so `--columns aspect=category` reads categories."""

    def __init__(self, file: Path, columns: Columns) -> None:
        self.records: list[Record] = []
        self.has_sentence = False
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler = self._open
        self.parser.EndElementHandler = self._close
        self.parser.CharacterDataHandler = self._characters
        self.parser.EntityDeclHandler = self.parser.SkippedEntityHandler = self._refuse_entity
        self._file, self._joins = file, "aspect" in columns.needs
        self._mention_tags = {"opinion", "aspectcategory" if columns.by_category else "aspectterm"}
        self._tags: list[str] = []
        self._line, self._id, self._review_id = 0, "", ""
        self._text: list[str] = []
        self._mentions: list[Record] = []
        self._categories: list[Record] = []
        self._outside: list[Record] = []  # Opinions that stand in no sentence.
        self._sentences: list[_Sentence] = []  # Those of the open review.

    def _open(self, tag: str, attributes: dict[str, str]) -> None:
        line = self.parser.CurrentLineNumber
        self._tags.append(tag := tag.rpartition(":")[2].lower())
        if len(self._tags) > MAX_DEPTH:
            raise too_deep(self._file, line)
        if tag == "sentence":
            self._line, self._id, self._text = line, attributes.get("id", ""), []
        elif tag == "review":
            self._review_id = attributes.get("rid", attributes.get("id", ""))
        elif tag in self._mention_tags and "sentence" not in self._tags:
            self._outside.append(Record.of(line, attributes))
        elif tag in self._mention_tags:
            self._mentions.append(Record.of(line, attributes))
        elif tag == "aspectcategory" and "sentence" in self._tags:
            self._categories.append(Record.of(line, attributes))

    def _characters(self, data: str) -> None:
        if "text" in self._tags:
            self._text.append(data)

    def _close(self, _: str) -> None:
        if self._tags.pop() == "sentence":
            self.has_sentence, text = True, "".join(self._text)
            self._sentences.append(
                _Sentence(self._line, self._id, text, self._mentions, self._categories)
            )
            self._mentions, self._categories = [], []
        if "review" not in self._tags and "sentence" not in self._tags:
            self._finish_review()

    def _finish_review(self) -> None:
        """Pass on the sentences. If only their review has opinions, they are joined into it."""
        sentences, outside = self._sentences, self._outside
        has_mentions = any(sentence.mentions for sentence in sentences)
        if self._joins and outside and sentences and not has_mentions:
            text = " ".join(sentence.text.strip() for sentence in sentences)
            sentences = [_Sentence(sentences[0].line, self._review_id, text, outside, [])]
            outside = []
        self.records += [Record(line, _NAMES, values) for line, *values in sentences]
        self.records += [Record(line, fault="opinion outside a sentence") for line, *_ in outside]
        self._sentences, self._outside = [], []

    def _refuse_entity(self, *_: object) -> NoReturn:
        raise AbsaError(
            f"{self._file}: line {self.parser.CurrentLineNumber} has an XML entity of its own, and "
            "entities are not expanded. Remove the DOCTYPE, and write their text in place."
        )
