"""The Python interface. docs/python.md is its manual."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from absa_fl.config.own_code import class_of, name_of
from absa_fl.core import errors, interrupt
from absa_fl.core.errors import AbsaError, Interrupted
from absa_fl.data.frames import FRAME, FrameSource, is_frame
from absa_fl.data.given import given_labelled, given_pairs, given_reviews, given_whole_reviews
from absa_fl.data.options import ReadOptions, Role, read_options
from absa_fl.data.source import LABELLED, PAIRS, REVIEWS
from absa_fl.inference.evaluation import evaluate, labelled_files, labelled_texts
from absa_fl.inference.finder import AspectFinder
from absa_fl.inference.predictor import Predictor
from absa_fl.inference.results import ExtractedText, Prediction, remedy_for
from absa_fl.inference.summary import AspectSummary
from absa_fl.inference.tables import Table, aspect_table, prediction_table
from absa_fl.runs.terminal import printing_events
from absa_fl.runs.tracking import OnEvent, calling
from absa_fl.tasks.readability import CANNOT_READ

if TYPE_CHECKING:
    from pandas import DataFrame

Place = str | os.PathLike[str]
_Result = TypeVar("_Result", Prediction, ExtractedText)


def train(
    *,
    config: Place | None = None,
    download: bool = False,
    on_event: OnEvent | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Do as `absa-fl simulate`, with its settings as keywords, and return metrics.json as a dict.

    `data` is a path or a data frame, a list of those, or a mapping of site names to frames. Frames
    are written into the run's folder until this returns, and a resumed run needs them again.

    `on_event` is called with each of `absa_fl.events`. Ctrl-C saves a checkpoint and raises
    `KeyboardInterrupt`, and an exception from `on_event` does likewise.
    """
    from absa_fl.simulation.from_python import simulate_given  # Prediction needs no Flower.

    given = {name: value for name, value in settings.items() if value is not None}
    try:
        with interrupt.listening(), calling(on_event), _public_call():
            return simulate_given(given, Path(config) if config else None, download).to_json()
    except Interrupted as stop:
        raise KeyboardInterrupt(str(stop)) from None


def load(
    folder: Place,
    *,
    device: str = "auto",
    precision: str = "fp32",
    memory_class: type | str | None = None,
    context: str = "auto",
) -> "Model":
    """Load the model in a run's `folder`, or a model folder itself. No network is used.

    An aspect in a long text is judged in its `context`: "sentence", "text", or "auto" for the one
    that the model learnt from.
    """
    if not isinstance(folder, str | os.PathLike):
        raise AbsaError(f"Pass the path of a model's folder, and not {type(folder).__name__}.")
    own = None if memory_class is None else class_of(name_of(memory_class))
    with _public_call():
        return Model(Predictor.load(Path(folder).expanduser(), device, precision, own, context))


class Model:
    """A trained model, from `load`. Wherever a file is read, `**reading` takes `columns`, `labels`,
    `encoding`, `sheet` and `hidden_rows`, as on the command line.

    With `as_frame`, results come as a pandas data frame. If the input was one, each result has the
    index and the columns of its row.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    @overload
    def predict(
        self,
        inputs: Place | Iterable[Any],
        aspect: str | Iterable[str] | None = None,
        *,
        explain: bool = False,
        absent_aspects: bool = False,
        as_frame: Literal[False] = False,
        **reading: Any,
    ) -> list[dict[str, Any]]: ...

    @overload
    def predict(
        self,
        inputs: Place | Iterable[Any],
        aspect: str | Iterable[str] | None = None,
        *,
        explain: bool = False,
        absent_aspects: bool = False,
        as_frame: Literal[True],
        **reading: Any,
    ) -> "DataFrame": ...

    def predict(
        self,
        inputs: Place | Iterable[Any],
        aspect: str | Iterable[str] | None = None,
        *,
        explain: bool = False,
        absent_aspects: bool = False,
        as_frame: bool = False,
        **reading: Any,
    ) -> "list[dict[str, Any]] | DataFrame":
        """Return one result for each input, in order.

        `inputs` is a file, a data frame, or items: `(text, aspect)`, `(text, aspect, start)` or
        mappings with the usual column names. With `aspect`, it is one text or several. One text or
        one aspect goes with each of the others, and two lists are paired item by item.

        An aspect that its text lacks is skipped, unless the model learnt from such examples or
        `absent_aspects` is given.
        """
        with _public_call():
            options = read_options(**reading)
            rows = given_pairs(inputs, aspect, options)
            results = _warning_once(self._predictor.predict(rows, explain, absent_aspects))
            if as_frame:
                needs = PAIRS if aspect is None else REVIEWS
                return _frame(
                    results, partial(prediction_table, explain=explain), inputs, options, needs
                )
            return [one.to_json() for one in results]

    def stream(
        self,
        inputs: Place | Iterable[Any],
        aspect: str | Iterable[str] | None = None,
        *,
        explain: bool = False,
        absent_aspects: bool = False,
        **reading: Any,
    ) -> Iterator[dict[str, Any]]:
        """Do as `predict`, but read and yield a chunk at a time, so that memory use stays flat."""
        with _public_call():
            rows = given_pairs(inputs, aspect, read_options(**reading))
            results = self._predictor.predict(rows, explain, absent_aspects)
            yield from map(Prediction.to_json, _warning_once(results))

    @overload
    def extract(
        self,
        texts: Place | Iterable[Any],
        *,
        threshold: float | None = None,
        as_frame: Literal[False] = False,
        **reading: Any,
    ) -> list[dict[str, Any]]: ...

    @overload
    def extract(
        self,
        texts: Place | Iterable[Any],
        *,
        threshold: float | None = None,
        as_frame: Literal[True],
        **reading: Any,
    ) -> "DataFrame": ...

    def extract(
        self,
        texts: Place | Iterable[Any],
        *,
        threshold: float | None = None,
        as_frame: bool = False,
        **reading: Any,
    ) -> "list[dict[str, Any]] | DataFrame":
        """Find the aspects of raw reviews, and return one result for each review, in order.

        `texts` is one text, a file, a data frame, or items that are texts or mappings with the
        usual column names. `threshold` is the least confidence of an aspect, and by default that
        which dev data chose. The model must have been trained with `find_aspects`.

        With `as_frame`, the result has a row for each aspect, and one for each review without any.
        """
        with _public_call():
            finder = AspectFinder(self._predictor.bundle, threshold)
            options = read_options(**reading)
            results = _warning_once(finder.extract(given_whole_reviews(texts, options)))
            if as_frame:
                return _frame(results, aspect_table, texts, options, REVIEWS)
            return [one.to_json() for one in results]

    def summarize(
        self,
        reviews: Place | Iterable[Any],
        aspects: str | Sequence[str],
        *,
        explain: bool = False,
        as_frame: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        """Predict each mention of `aspects` in a file, a data frame or a list, and sum them up.

        With `as_frame`, the result's "mentions" and "summary" are data frames.
        """
        summary = AspectSummary(aspects)
        with _public_call():
            options = read_options(**reading)
            rows = given_reviews(reviews, options)
            results = _warning_once(self._predictor.summarize(summary, rows, explain))
            if not as_frame:
                mentions = [one.to_json() for one in results]
                return {"mentions": mentions, **summary.result().to_json()}
            frame = _frame(
                results, partial(prediction_table, explain=explain), reviews, options, REVIEWS
            )

        from absa_fl.inference.frames import summary_frame

        sums = summary.result()
        return {"mentions": frame, **sums.to_json(), "summary": summary_frame(sums)}

    def evaluate(
        self,
        path: Place | Iterable[Any],
        *,
        split: str | None = None,
        threshold: float | None = None,
        **reading: Any,
    ) -> dict[str, Any]:
        """Score the model on a labelled file, data frame or records, or a folder's test split.

        Of data that the model has learnt from, only the rows that training held out are scored,
        unless `split` is "all" or names another split.
        """
        with _public_call():
            options, predictor = read_options(**reading), self._predictor
            how = options, split, predictor.hold_out, bool(predictor.bundle.extraction)
            if isinstance(path, str | os.PathLike):
                data = labelled_files(Path(path).expanduser(), *how)
            elif is_frame(path):
                data = labelled_texts(FrameSource(path, options, LABELLED).texts(), FRAME, *how)
            else:
                data = labelled_texts(given_labelled(path, options), "The input", *how)
        return evaluate(predictor, data, threshold).to_json()


def _frame(
    results: Iterable[_Result],
    table: Callable[[list[_Result], bool], Table],
    given: object,
    options: ReadOptions,
    needs: Sequence[Role],
) -> "DataFrame":
    """Make a data frame of the `results`, which have yet to be computed."""
    if not find_spec("pandas"):
        raise AbsaError("as_frame needs pandas. Install it with: pip install pandas")

    from absa_fl.inference.frames import results_frame

    results = list(results)
    in_columns = any(one.in_columns for one in results)
    read = [] if in_columns else [role for role in needs if options.columns.get(role, role) == role]
    return results_frame(table(results, in_columns), given, read)


def _warning_once(results: Iterable[_Result]) -> Iterator[_Result]:
    """Warn at the first text that cannot be read, as a program may never look at the reasons."""
    warned = False
    for result in results:
        if result.skipped.endswith(CANNOT_READ) and not warned:
            warning = f"Input {result.line} is {result.skipped}. {remedy_for(result.skipped)}"
            warnings.warn(warning, stacklevel=2)
            warned = True
        yield result


@contextmanager
def _public_call() -> Iterator[None]:
    """Print the events of the block, and make every fault that a user can mend an `AbsaError`."""
    try:
        with printing_events():
            yield
    except OSError as error:
        if isinstance(error, AbsaError):
            raise
        raise errors.as_absa_error(type(error), errors.explain(error)) from error
