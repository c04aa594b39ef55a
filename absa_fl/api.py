"""The Python interface. docs/python.md is its manual."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from absa_fl.config.model_names import find_model
from absa_fl.config.own_code import load_memory_class, memory_class_name
from absa_fl.core import errors, interrupt
from absa_fl.core.errors import AbsaError, Interrupted
from absa_fl.core.files import check_files, private_as
from absa_fl.core.text import printable
from absa_fl.data.categories import GivenCategories, category_file, read_categories
from absa_fl.data.frames import FRAME, FrameSource, is_frame
from absa_fl.data.options import ReadOptions, Role, read_options
from absa_fl.data.python_inputs import (
    input_labelled,
    input_pairs,
    input_reviews,
    review_source,
    summary_rows,
)
from absa_fl.data.source import LABELLED, PAIRS, REVIEWS, Source
from absa_fl.inference import tables
from absa_fl.inference.evaluation import labelled_files, labelled_texts, score_model
from absa_fl.inference.finder import AspectFinder
from absa_fl.inference.predictor import Predictor
from absa_fl.inference.results import Result, remedy_for
from absa_fl.inference.summary import AspectSummary
from absa_fl.runs.printing import printing_events
from absa_fl.tasks.readability import CANNOT_READ

if TYPE_CHECKING:
    from pandas import DataFrame

    from absa_fl.insights.vectors import OpinionVectors
    from absa_fl.runs.tracking import OnEvent

Place = str | os.PathLike[str]


def train(
    *,
    config: Place | None = None,
    download: bool = False,
    on_event: "OnEvent | None" = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train one model across simulated sites, as `absa-fl simulate` does.

    Ctrl-C saves a checkpoint and raises `KeyboardInterrupt`. An exception from `on_event` does
    likewise.

    Args:
        config: A TOML file of settings, which the keywords overrule.
        download: Whether to fetch any public data that the run needs.
        on_event: A function that is called with each of `absa_fl.events`.
        **settings: The command's settings, with `_` for `-`. `data` is a path or a data frame, a
            list of those, or a mapping of site names to frames. Frames are written into the run's
            folder until this returns, and a resumed run needs them again.

    Returns:
        The content of the run's metrics.json.

    Example:
        >>> sites = ["examples/laptops.csv", "examples/hotels.csv"]
        >>> run = absa_fl.train(data=sites, find_aspects=True, preset="quick", out="runs/python")
        >>> sorted(run["datasets"])
        ['hotels', 'laptops']
    """
    with errors.naming_what_to_install(trains=True):  # Prediction needs no Flower.
        from absa_fl.runs.tracking import calling_on_event
        from absa_fl.simulation.experiment import simulate_from_keywords

    chosen = {name: value for name, value in settings.items() if value is not None}
    config_file = Path(config) if config else None
    try:
        with interrupt.listening(), calling_on_event(on_event), _public_call():
            return simulate_from_keywords(chosen, config_file, download).to_json()
    except Interrupted as stop:
        raise KeyboardInterrupt(str(stop)) from None


def load(
    folder: Place,
    *,
    device: str = "auto",
    precision: str = "auto",
    memory_class: type | str | None = None,
    context: str = "auto",
) -> "Model":
    """Load a trained model. Only one that is named as on the hub uses the network.

    Args:
        folder: A run's folder, the model folder in it, "base", or "hf://OWNER/NAME".
        device: "auto", "cpu", "cuda" or "mps".
        precision: "auto" is "int8" if that has passed the model's check, and else "fp32". "bf16"
            needs torch, and suits a GPU.
        memory_class: The class of the model's memory, or its "file.py:Class", if it was trained
            with your own. A model folder holds no code.
        context: How much of a long text is read for one aspect: its "sentence", the whole "text",
            or with "auto" whichever the model learnt from.

    Returns:
        The model, ready to use.

    Example:
        >>> model = absa_fl.load("runs/python", device="cpu")
    """
    if not isinstance(folder, str | os.PathLike):
        raise AbsaError(f"Pass the path of a model's folder, and not {type(folder).__name__}.")
    with _public_call():
        memory = (
            None if memory_class is None else load_memory_class(memory_class_name(memory_class))
        )
        return Model(Predictor.load(find_model(folder), device, precision, memory, context))


class Model:
    """A trained model, which `absa_fl.load` gives.

    Its methods take a file, a data frame or a list, and return what the commands print as JSON. A
    row that cannot be scored keeps its place, and has the reason under "skipped". These keywords
    mean the same in each method that has them.

    Args:
        as_frame: Whether to return a pandas data frame. If the input was one, each result has the
            index and the columns of its row.
        **reading: How to read the input, as on the command line: `columns`, `labels`, `encoding`,
            `sheet`, `hidden_rows`, `incomplete_marks` and `unmarked`.

    Example:
        >>> model = absa_fl.load("runs/python")
        >>> table = model.extract("reviews.xlsx", columns={"text": "Body"}, as_frame=True)
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._vectors: OpinionVectors | None = None  # Those of the last list given to `insights`.

    @property
    def categories(self) -> dict[str, dict[str, Any]]:
        """The list that the model remembers from its training data, and `extract`'s default.

        It maps each name to its "description", "synonyms" and "examples", and may be empty. Edit
        it and pass it as `categories`, to start from that list.

        Example:
            >>> model.categories
            {}
        """
        learnt = self._predictor.model.extraction
        return {
            category.name: category.model_dump(mode="json", exclude={"name"})
            for category in (learnt.categories if learnt else ())
        }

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
        """Judge the polarity of aspects that you name.

        Args:
            inputs: A file, a data frame, or items: `(text, aspect)`, `(text, aspect, start)` or
                mappings with the usual column names. With `aspect`, it is one text or several.
            aspect: One aspect or several. One text or one aspect goes with each of the others,
                and two lists are paired item by item.
            explain: Whether to add the "topics" and "words" behind each result.
            absent_aspects: Whether to score an aspect that its text lacks. By default that is
                skipped, unless the model learnt from such examples.
            as_frame: Whether to return a data frame.
            **reading: How to read the input. See `Model`.

        Returns:
            One result for each input, in order, with its "text", "aspect", "start", "polarity"
            and "probabilities".

        Example:
            >>> results = model.predict("Hot soup, but a rude waiter.", ["soup", "waiter"])
            >>> [(result["aspect"], result["start"]) for result in results]
            [('soup', 4), ('waiter', 21)]
        """
        with _public_call():
            options = read_options(**reading)
            rows = input_pairs(inputs, aspect, options)
            results = self._predictor.predict(rows, explain, absent_aspects)
            answers = tables.EXPLAINED if explain else tables.PREDICTED
            needs = PAIRS if aspect is None else REVIEWS
            return _collect(results, as_frame, answers, inputs, options, needs)

    def stream(
        self,
        inputs: Place | Iterable[Any],
        aspect: str | Iterable[str] | None = None,
        *,
        explain: bool = False,
        absent_aspects: bool = False,
        **reading: Any,
    ) -> Iterator[dict[str, Any]]:
        """Do as `predict`, but read a chunk at a time, so that memory use stays flat.

        Args:
            inputs: As for `predict`. It may be an endless iterator.
            aspect: As for `predict`, and so are `explain` and `absent_aspects`.
            **reading: How to read the input. See `Model`.

        Returns:
            An iterator over the results of `predict`.

        Example:
            >>> for result in model.stream("examples/hotels.csv"):
            ...     print(result["row"], result["polarity"])
        """
        with _public_call():
            rows = input_pairs(inputs, aspect, read_options(**reading))
            results = self._predictor.predict(rows, explain, absent_aspects)
            yield from (result.to_json() for result in _warning_once(results))

    @overload
    def extract(
        self,
        texts: Place | Iterable[Any],
        *,
        categories: GivenCategories | None = None,
        threshold: float | None = None,
        as_frame: Literal[False] = False,
        **reading: Any,
    ) -> list[dict[str, Any]]: ...

    @overload
    def extract(
        self,
        texts: Place | Iterable[Any],
        *,
        categories: GivenCategories | None = None,
        threshold: float | None = None,
        as_frame: Literal[True],
        **reading: Any,
    ) -> "DataFrame": ...

    def extract(
        self,
        texts: Place | Iterable[Any],
        *,
        categories: GivenCategories | None = None,
        threshold: float | None = None,
        as_frame: bool = False,
        **reading: Any,
    ) -> "list[dict[str, Any]] | DataFrame":
        """Find the opinions in raw reviews. The model must have been trained with `find_aspects`.

        Args:
            texts: One text, a file, a data frame, or items that are texts or mappings with the
                usual column names. A `Path` may also be a folder or a pattern.
            categories: The list to file opinions under: names, a mapping of names to descriptions
                or to `{"description": ..., "examples": [...]}`, or a TOML file. By default it is
                the model's own `categories`, and `[]` is no list.
            threshold: The least confidence of an aspect, from 0.01 to 1. By default it is the one
                that dev data chose.
            as_frame: Whether to return a data frame.
            **reading: How to read the input. See `Model`.

        Returns:
            One result for each review, in order. Each of its "opinions" has a "polarity" and a
            "confidence", and may have a "category", an "aspect" and "words". Its "aspects" have
            the named aspects alone, with the "probabilities" of each polarity. A data frame has a
            row for each aspect, for each further opinion, and for each review without either.

        Example:
            >>> (review,) = model.extract("The bed was lumpy.")
            >>> for opinion in review["opinions"]:
            ...     print(opinion["polarity"], opinion["aspect"], opinion["words"])
        """
        with _public_call():
            listed = None if categories is None else read_categories(categories)
            finder = AspectFinder(self._predictor.model, threshold, listed)
            options = read_options(**reading)
            results = finder.extract(input_reviews(texts, options))
            answers = tables.extracted_columns(finder.categories)
            return _collect(results, as_frame, answers, texts, options, REVIEWS)

    def summarize(
        self,
        reviews: Place | Iterable[Any],
        aspects: str | Sequence[str],
        *,
        explain: bool = False,
        as_frame: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        """Judge each mention of some aspects in raw reviews, and sum them up by aspect.

        Args:
            reviews: A file, a data frame, or a list of texts.
            aspects: A list, or one string with commas. Only whole words match, so an aspect may
                list its other spellings, as in "battery|batteries".
            explain: Whether to add the "topics" and "words" behind each mention.
            as_frame: Whether "mentions" and "summary" are to be data frames.
            **reading: How to read the input. See `Model`.

        Returns:
            The "mentions", each as `predict` gives it, the "summary" with each aspect's counts and
            "score", and the counts "reviews", "without_mention" and "skipped".

        Example:
            >>> result = model.summarize("examples/reviews.csv", ["battery", "screen"])
            >>> result["summary"]["battery"]["mentions"]
            8
        """
        summary = AspectSummary(aspects)
        with _public_call():
            options = read_options(**reading)
            results = self._predictor.summarize(summary, summary_rows(reviews, options), explain)
            answers = tables.EXPLAINED if explain else tables.PREDICTED
            mentions = _collect(results, as_frame, answers, reviews, options, REVIEWS)
        sums = summary.result()
        result = {"mentions": mentions, **sums.to_json()}
        return result | {"summary": tables.summary_frame(sums)} if as_frame else result

    def insights(
        self,
        reviews: Place | Iterable[Any],
        *,
        by: str | None = None,
        date: str | None = None,
        stars: str | None = None,
        categories: GivenCategories | None = None,
        themes: Place | None = None,
        aspects: str | Sequence[str] | None = None,
        date_order: str | None = None,
        as_of: str | None = None,
        threshold: float | None = None,
        out: Place | Iterable[Place] = (),
        overwrite: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        """Rank the complaints in raw reviews, and say what each costs and what is new.

        Args:
            reviews: A file, a data frame, or a list of texts or mappings. Each may also be what
                `extract` has given, which is then not read again.
            by: The column of groups, such as branches.
            date: The column of dates. `date_order` and `as_of` are as on the command line.
            stars: The column of ratings.
            categories: The themes, as for `extract`. By default they are found in the reviews.
            themes: A TOML file that makes themes of lists of terms.
            aspects: The only aspects to look for, as for `summarize`.
            threshold: As for `extract`.
            out: One or several files to write: the page as .html, the figures as .json or .csv,
                and the themes as a .toml file for `categories`.
            overwrite: Whether those may replace existing files.
            **reading: How to read the input. See `Model`.

        Returns:
            The ranked "complaints", the findings under "changes", and all "themes".

        Example:
            >>> results = model.extract("examples/branches.csv")
            >>> report = model.insights(results, by="branch", date="date")
            >>> for complaint in report["complaints"][:3]:
            ...     print(complaint["theme"], complaint["reviews"])
        """
        from absa_fl.insights.output import write_files
        from absa_fl.insights.question import Question, check_outputs, column_choices
        from absa_fl.insights.run import answer
        from absa_fl.insights.theme_file import ThemeRules, read_theme_file
        from absa_fl.insights.vectors import OpinionVectors

        with _public_call():
            named = [out] if isinstance(out, str | os.PathLike) else out
            targets = [Path(target).expanduser() for target in named]
            source = review_source(reviews, read_options(**reading))
            file = source.file if isinstance(source, Source) else None
            theme_file = Path(themes).expanduser() if themes else None
            question = Question(
                column_choices(str(source.columns.file), by, date, date_order, as_of, stars),
                categories=() if categories is None else read_categories(categories),
                names_a_list=categories is not None,
                rules=read_theme_file(theme_file) if theme_file else ThemeRules(),
                aspects=None if aspects is None else AspectSummary(aspects),
                threshold=threshold,
                saves_list=check_outputs(targets, None),
            )
            check_files(targets, [file, theme_file, category_file(categories)], overwrite)
            collection, model = question.collect(source), self._predictor.model
            if file:
                vectors = OpinionVectors(model, file if collection.saved else None)
            else:
                vectors = self._vectors = self._vectors or OpinionVectors(model)
            analysis = answer(question, collection, self._predictor, vectors)
            with private_as([file]):
                write_files(analysis, printable(file.name) if file else "", targets, None)
            for warning in analysis.result.warnings:
                warnings.warn(warning, stacklevel=2)
            return analysis.result.to_json()

    def evaluate(
        self,
        path: Place | Iterable[Any],
        *,
        split: str | None = None,
        threshold: float | None = None,
        **reading: Any,
    ) -> dict[str, Any]:
        """Score the model on labelled data.

        Args:
            path: A labelled file, a data folder, a data frame, or a list of mappings.
            split: "test", "dev" or "train", as training divides a file, or "all". By default it
                is a folder's test split, and all rows of other data. Of data that the model has
                learnt from, it is the rows that training held out.
            threshold: As for `extract`.
            **reading: How to read the input. See `Model`.

        Returns:
            The "accuracy", "macro_f1", "confusion" and "calibration_error", and which "split" and
            how many "examples" were scored. A model that finds aspects adds exact-match scores for
            "terms", "pairs" and "triplets", and for "complaints", "categories" and "quads". Each
            is None unless the data marks what it needs.

        Example:
            >>> scores = model.evaluate("examples/hotels.csv", split="test")
            >>> print(scores["macro_f1"], scores["pairs"]["f1"])
        """
        with _public_call():
            options, bundle = read_options(**reading), self._predictor.model
            how = options, split, bundle.hold_out, bool(bundle.extraction)
            if isinstance(path, str | os.PathLike):
                data = labelled_files(Path(path).expanduser(), *how)
            elif is_frame(path):
                data = labelled_texts([*FrameSource(path, options, LABELLED).texts()], FRAME, *how)
            else:
                data = labelled_texts([*input_labelled(path, options)], "The input", *how)
        return score_model(self._predictor, data, threshold).to_json()


def _collect(
    results: Iterable[Result],
    as_frame: bool,
    answers: Sequence[str],
    inputs: object,
    options: ReadOptions,
    needs: Sequence[Role],
) -> "list[dict[str, Any]] | DataFrame":
    """Compute the `results`, as JSON or as a frame with the columns `answers`.

    The other arguments say which columns of the `inputs` the frame is to keep.
    """
    results = _warning_once(results)
    if not as_frame:
        return [result.to_json() for result in results]
    if not find_spec("pandas"):
        raise AbsaError("as_frame needs pandas. Install it with: pip install pandas")
    read = [role for role in needs if options.columns.get(role, role) == role]
    return tables.results_frame(list(results), answers, inputs, read)


def _warning_once(results: Iterable[Result]) -> Iterator[Result]:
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
        with errors.naming_what_to_install(), printing_events():
            yield
    except OSError as error:
        if isinstance(error, AbsaError):
            raise
        raise errors.as_absa_error(type(error), errors.explain(error)) from error
