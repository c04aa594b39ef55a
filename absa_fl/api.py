"""The Python interface. docs/python.md is its manual."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from absa_fl import errors
from absa_fl.config.memory_class import class_of, name_of
from absa_fl.config.settings import resolve_settings
from absa_fl.data.given import given_pairs, given_reviews
from absa_fl.data.options import read_options
from absa_fl.errors import AbsaError, Interrupted
from absa_fl.prediction.evaluation import evaluation, examples_in
from absa_fl.prediction.predictor import Predictor
from absa_fl.prediction.summary import AspectSummary
from absa_fl.runtime import interrupt

Place = str | os.PathLike[str]


def train(
    *, config: Place | None = None, download: bool = False, **settings: Any
) -> dict[str, Any]:
    """`absa-fl simulate`, with its settings as keywords. Returns the content of metrics.json.

    Ctrl-C saves a checkpoint and raises `KeyboardInterrupt`.
    """
    from absa_fl.launch.simulation import simulate  # Prediction needs no Flower.

    given = {name: value for name, value in settings.items() if value is not None}
    if isinstance(given.get("data"), str | os.PathLike):
        given["data"] = [given["data"]]
    if isinstance(given.get("encoder"), os.PathLike):
        given["encoder"] = os.fspath(given["encoder"])
    if "memory_class" in given:
        given["memory_class"] = name_of(given["memory_class"])
    try:
        with _one_error_class(), interrupt.listening():
            return simulate(resolve_settings(given, Path(config) if config else None), download)
    except Interrupted as stop:
        raise KeyboardInterrupt(str(stop)) from None


def load(
    folder: Place,
    *,
    device: str = "auto",
    precision: str = "fp32",
    memory_class: type | str | None = None,
) -> "Model":
    """`folder` is a run's folder or the model folder in it. No network is used."""
    own = None if memory_class is None else class_of(name_of(memory_class))
    with _one_error_class():
        return Model(Predictor.load(Path(folder).expanduser(), device, precision, own))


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
        **reading: Any,
    ) -> list[dict[str, Any]]:
        """One result for each input, in order.

        `inputs` is a file, or items that are `(text, aspect)`, `(text, aspect, start)` or mappings
        with the usual column names. With `aspect`, it is one text or several.
        """
        return list(self.stream(inputs, aspect, explain=explain, **reading))

    def stream(
        self,
        inputs: Place | Iterable[Any],
        aspect: str | Iterable[str] | None = None,
        *,
        explain: bool = False,
        **reading: Any,
    ) -> Iterator[dict[str, Any]]:
        """As `predict`, but it reads and yields a chunk at a time, so its memory stays flat."""
        with _one_error_class():
            rows = given_pairs(inputs, aspect, read_options(**reading))
            yield from self._predictor.results(rows, explain)

    def summarize(
        self,
        reviews: Place | Iterable[str | Mapping[str, Any]],
        aspects: str | Sequence[str],
        *,
        explain: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        """Scores each mention of `aspects` in a file or a list of reviews, and sums up."""
        survey = AspectSummary(aspects)
        with _one_error_class():
            rows = given_reviews(reviews, read_options(**reading))
            mentions = list(self._predictor.survey(survey, rows, explain))
        return {"mentions": mentions, **survey.summary()}

    def evaluate(self, path: Place, *, split: str | None = None, **reading: Any) -> dict[str, Any]:
        """Scores on a labelled file, or on a data folder's test split."""
        with _one_error_class():
            examples, skipped = examples_in(Path(path), read_options(**reading), split)
        probabilities = self._predictor.probabilities(examples)
        return evaluation(examples, probabilities, skipped, self._predictor.pooling)


@contextmanager
def _one_error_class() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # It keeps its own class too, for programs that catch that one.
        both = type(type(error).__name__, (AbsaError, type(error)), {})
        raise both(errors.explain(error)) from error
