"""The Python interface. docs/python.md is its manual."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from absa_fl import errors
from absa_fl.config.memory_class import class_of, name_of
from absa_fl.config.resolve import resolve_settings
from absa_fl.data.given import given_labelled, given_pairs, given_reviews, given_whole_reviews
from absa_fl.data.options import read_options
from absa_fl.errors import AbsaError, Interrupted
from absa_fl.prediction.evaluation import evaluation, examples_given, examples_in
from absa_fl.prediction.finder import AspectFinder
from absa_fl.prediction.notes import REMEDIES, UNREADABLE
from absa_fl.prediction.predictor import Predictor
from absa_fl.prediction.results import ExtractedText, Prediction
from absa_fl.prediction.span_evaluation import with_matches
from absa_fl.prediction.summary import AspectSummary
from absa_fl.runtime import interrupt
from absa_fl.terminal.listener import printing_events

Place = str | os.PathLike[str]
_Result = TypeVar("_Result", Prediction, ExtractedText)


def train(
    *, config: Place | None = None, download: bool = False, **settings: Any
) -> dict[str, Any]:
    """Do as `absa-fl simulate`, with its settings as keywords, and return metrics.json as a dict.

    Ctrl-C saves a checkpoint and raises `KeyboardInterrupt`.
    """
    from absa_fl.launch.cross_validation import simulate_with_folds  # Prediction needs no Flower.

    given = {name: value for name, value in settings.items() if value is not None}
    if isinstance(given.get("data"), str | os.PathLike):
        given["data"] = [given["data"]]
    if isinstance(given.get("encoder"), os.PathLike):
        given["encoder"] = os.fspath(given["encoder"])
    if "memory_class" in given:
        given["memory_class"] = name_of(given["memory_class"])
    try:
        with _public_call(), interrupt.listening():
            chosen = resolve_settings(given, Path(config) if config else None)
            return simulate_with_folds(chosen, download).to_json()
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
    `encoding`, `sheet` and `hidden_rows`, as on the command line."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def predict(
        self,
        inputs: Place | Iterable[Any],
        aspect: str | Iterable[str] | None = None,
        *,
        explain: bool = False,
        absent_aspects: bool = False,
        **reading: Any,
    ) -> list[dict[str, Any]]:
        """Return one result for each input, in order.

        `inputs` is a file, or items that are `(text, aspect)`, `(text, aspect, start)` or mappings
        with the usual column names. With `aspect`, it is one text or several. One text or one
        aspect goes with each of the others, and two lists are paired item by item.

        An aspect that its text lacks is skipped, unless the model learnt from such examples or
        `absent_aspects` is given.
        """
        return list(
            self.stream(inputs, aspect, explain=explain, absent_aspects=absent_aspects, **reading)
        )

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

    def extract(
        self,
        texts: Place | Iterable[str | Mapping[str, Any]],
        *,
        threshold: float | None = None,
        **reading: Any,
    ) -> list[dict[str, Any]]:
        """Find the aspects of raw reviews, and return one result for each review, in order.

        `texts` is one text, a file, or items that are texts or mappings with the usual column
        names. `threshold` is the least confidence of an aspect, and by default that which dev data
        chose. The model must have been trained with `find_aspects`.
        """
        with _public_call():
            finder = AspectFinder(self._predictor.bundle, threshold)
            results = finder.extract(given_whole_reviews(texts, read_options(**reading)))
            return [one.to_json() for one in _warning_once(results)]

    def summarize(
        self,
        reviews: Place | Iterable[str | Mapping[str, Any]],
        aspects: str | Sequence[str],
        *,
        explain: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        """Predict each mention of `aspects` in a file or a list of reviews, and sum them up."""
        summary = AspectSummary(aspects)
        with _public_call():
            rows = given_reviews(reviews, read_options(**reading))
            results = self._predictor.summarize(summary, rows, explain)
            mentions = [one.to_json() for one in _warning_once(results)]
        return {"mentions": mentions, **summary.result().to_json()}

    def evaluate(
        self,
        path: Place | Iterable[Mapping[str, Any]],
        *,
        split: str | None = None,
        threshold: float | None = None,
        **reading: Any,
    ) -> dict[str, Any]:
        """Score the model on a labelled file, a data folder's test split, or labelled records."""
        with _public_call():
            options, predictor = read_options(**reading), self._predictor
            marked = bool(predictor.bundle.extraction) or threshold is not None
            finder = AspectFinder(predictor.bundle, threshold) if marked else None
            if isinstance(path, str | os.PathLike):
                file = Path(path).expanduser()
                labelled = examples_in(file, options, split, predictor.hold_out, marked)
            elif split is None:
                labelled = examples_given(given_labelled(path, options), options, marked)
            else:
                raise AbsaError("Only a file or a folder has splits. Drop split, or pass its path.")
        scores = evaluation(labelled, predictor.probabilities(labelled.examples), predictor)
        return (with_matches(scores, labelled.texts or [], finder) if finder else scores).to_json()


def _warning_once(results: Iterable[_Result]) -> Iterator[_Result]:
    """Warn at the first text that cannot be read, as a program may never look at the notes."""
    warned = False
    for result in results:
        if result.note == UNREADABLE and not warned:
            warning = f"Input {result.line}: {UNREADABLE}. {REMEDIES[UNREADABLE]}"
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
        # It keeps its own class too, for programs that catch that one.
        both = type(type(error).__name__, (AbsaError, type(error)), {})
        raise both(errors.explain(error)) from error
