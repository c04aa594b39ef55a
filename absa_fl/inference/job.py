"""What `predict` or `extract` asks of a model, in a form that another process can take over."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from absa_fl.config.manifest import Extraction
from absa_fl.data.categories import Categories
from absa_fl.data.rows import Row
from absa_fl.inference import tables, terminal
from absa_fl.inference.finder import AspectFinder
from absa_fl.inference.formats import Format
from absa_fl.inference.notes import Notes
from absa_fl.inference.predictor import Predictor
from absa_fl.inference.results import ExtractedText, Prediction, Result
from absa_fl.inference.summary import AspectSummary, OpinionSummary
from absa_fl.tasks.readability import CANNOT_READ


@dataclass
class Tally:
    """What a command says at the end about all its results."""

    notes: Notes
    opinions: OpinionSummary | None = None
    names_aspects: bool = False  # Whether a note says which aspect it is about, for lack of a line.

    def counting(self, results: Iterable[Result]) -> Iterator[Result]:
        for result in results:
            if note := f"skipped, {result.skipped}" if result.skipped else result.note:
                is_named = self.names_aspects and not note.endswith(CANNOT_READ)
                if is_named and isinstance(result, Prediction):
                    note = f"{result.aspect!r}: {note}"
                self.notes.add(note, result.review.file, result.line)
            if self.opinions and isinstance(result, ExtractedText):
                self.opinions.count(result)
            yield result

    def merge(self, later: "Tally") -> None:
        self.notes.merge(later.notes)
        if self.opinions and later.opinions:
            self.opinions.merge(later.opinions)


class Piece(NamedTuple):
    """Some rows, with their results in the output's format."""

    rows: Sequence[Row]
    content: bytes

    @classmethod
    def of(cls, results: Sequence[Result], form: Format) -> "Piece":
        return cls([result.review for result in results], form.piece(results))


class Job(ABC):
    """One of the two commands. `is_file` is false for a text from the command line."""

    is_file: bool
    title: str  # Of the progress bar.
    columns: Sequence[str]  # Those of a table that hold the answers.
    shows_results = True  # Otherwise a terminal shows only their sums.
    sums: AspectSummary | None = None

    @abstractmethod
    def answer(self, predictor: Predictor, rows: Iterable[Row]) -> Iterable[Result]:
        """Yield the results, in order."""

    @abstractmethod
    def terminal_lines(self, results: Iterable[Any]) -> Iterable[str]:
        """Yield the results as a table for a person."""

    def new_tally(self) -> Tally:
        return Tally(Notes(), names_aspects=not self.is_file)

    def slow_results(self, rows: Iterable[Row]) -> int | None:
        """If each result takes a while, return their number, so that the bar counts those."""
        return None

    def depends_on(self) -> dict[str, object] | None:
        """Name what decides the results, beside the model. A job without that cannot resume."""
        return None


class PredictJob(Job):
    """Judges each row's aspect, or with `aspects`, each mention of those."""

    def __init__(self, is_file: bool, aspects: str | None, explain: bool, absent: bool) -> None:
        self.is_file, self._aspects, self._explain, self._absent = is_file, aspects, explain, absent
        self.title = "Explaining" if explain else "Predicting"
        self.columns = tables.EXPLAINED if explain else tables.PREDICTED
        self.sums = None if aspects is None else AspectSummary(aspects)
        self.shows_results = explain or not (self.sums and is_file)

    def answer(self, predictor: Predictor, rows: Iterable[Row]) -> Iterable[Result]:
        if self.sums:
            return predictor.summarize(self.sums, rows, self._explain)
        return predictor.predict(rows, self._explain, self._absent)

    def terminal_lines(self, results: Iterable[Any]) -> Iterable[str]:
        return terminal.prediction_lines(results)

    def slow_results(self, rows: Iterable[Row]) -> int | None:
        if not self._explain:
            return None
        return sum(
            1 for _ in (AspectSummary(self._aspects).mentions(rows) if self._aspects else rows)
        )


class ExtractJob(Job):
    """Finds the opinions of each review, with a model that has `learnt` that."""

    title = "Extracting"

    def __init__(
        self, is_file: bool, learnt: Extraction, threshold: float | None, categories: Categories
    ) -> None:
        self.is_file, self._learnt = is_file, learnt
        self._threshold, self._categories = threshold, categories
        self.columns = tables.extracted_columns(categories)

    def finder(self, predictor: Predictor) -> AspectFinder:
        return AspectFinder(predictor.model, self._threshold, self._categories)

    def answer(self, predictor: Predictor, rows: Iterable[Row]) -> Iterable[Result]:
        return self.finder(predictor).extract(rows)

    def terminal_lines(self, results: Iterable[Any]) -> Iterable[str]:
        if not self.is_file:
            return terminal.opinion_lines_of_text(results)
        return terminal.opinion_lines_of_file(results, self._categories, self._learnt.opinions)

    def new_tally(self) -> Tally:
        opinions = OpinionSummary(self._categories, self._learnt.implicit)
        return Tally(Notes(), opinions if self.is_file else None)

    def depends_on(self) -> dict[str, object]:
        listed = [category.model_dump() for category in self._categories]
        return {"categories": listed, "threshold": self._threshold}
