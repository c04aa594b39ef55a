"""What a user asks of `insights`. All that can be checked without the model is checked here."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from absa_fl.config.manifest import (
    Extraction,
    check_finds_aspects,
    check_reads_categories,
    check_threshold,
)
from absa_fl.core.errors import AbsaError
from absa_fl.data.categories import Categories, Category
from absa_fl.data.reviews import rows_with_columns
from absa_fl.data.source import Source, TextSource
from absa_fl.inference.command_io import check_words
from absa_fl.inference.summary import AspectSummary
from absa_fl.insights.collection import Collection, ColumnChoices, collect_reviews
from absa_fl.insights.dates import ORDERS
from absa_fl.insights.saved import is_saved_result, saved_results
from absa_fl.insights.theme_file import MOST_THEMES, ThemeRules

PAGE, FIGURES_AS_JSON, LIST = ".html", ".json", ".toml"
FORMATS = PAGE, FIGURES_AS_JSON, ".csv", LIST


@dataclass(frozen=True)
class Question:
    """The columns to compare, and what makes the themes."""

    choices: ColumnChoices
    categories: Categories | None = ()  # None stands for the model's own list.
    names_a_list: bool = False  # If not, a saved extraction keeps the list that it was made with.
    rules: ThemeRules = field(default_factory=ThemeRules)
    aspects: AspectSummary | None = None
    threshold: float | None = None
    saves_list: bool = False

    def __post_init__(self) -> None:
        check_threshold(self.threshold)
        if self.aspects and self.threshold is not None:
            raise AbsaError(
                "--threshold is for aspects that the model finds. Drop it, or --aspects."
            )
        if self.aspects and self.categories != ():
            raise AbsaError("--categories and --aspects both set the themes. Give one of them.")
        if self.aspects and self.saves_list:
            raise AbsaError(f"With --aspects, no themes are found. Drop it, or the {LIST} file.")
        if self.aspects and (count := len(self.aspects.terms)) > MOST_THEMES:
            raise AbsaError(f"--aspects names {count} themes. Give up to {MOST_THEMES}.")

    def categories_for(self, extraction: Extraction | None) -> Categories:
        """Return the list to file under, or refuse a model that cannot answer."""
        if self.aspects:
            return ()
        if not extraction and self.categories == ():
            raise AbsaError(
                "This model cannot find aspects. Name them, as in --aspects battery,screen, "
                "or train one with --find-aspects."
            )
        learnt = check_finds_aspects(extraction)
        if self.saves_list:  # The model must be able to read such a list.
            check_reads_categories(learnt, (Category(name="any"),))
        categories = check_reads_categories(learnt, self.categories)
        if self.categories is None and not categories:
            raise AbsaError(
                "This model remembers no categories. Give --categories A,B,C or FILE.toml."
            )
        return categories

    def collect(self, source: TextSource) -> Collection:
        """Read the reviews, with their opinions if the `source` is a result of `extract`."""
        first = next(source.records(), None)
        if not (first and is_saved_result(first)):
            if isinstance(source, Source):
                source.check_size()
            collection = collect_reviews(rows_with_columns(source), self.choices)
            return replace(collection, text_columns=source.text_columns)
        if self.threshold is not None:
            raise AbsaError(
                f"{self.choices.file} has its opinions already. Give --threshold to `extract`."
            )
        results = list(saved_results(source.records(), self.choices.file))
        collection = collect_reviews((result.review for result in results), self.choices)
        return replace(collection, saved=[results[place] for place in collection.places])


def column_choices(
    file: str,
    by: str | None,
    date: str | None,
    date_order: str | None,
    as_of: str | None,
    stars: str | None,
) -> ColumnChoices:
    """Check the flags that name columns."""
    for flag, value in {"--as-of": as_of, "--date-order": date_order}.items():
        if value is not None and not date:
            raise AbsaError(f"{flag} needs --date.")
    order = next((known for known in ORDERS if known == str(date_order).lower()), None)
    if date_order is not None and not order:
        raise AbsaError(
            f"There is no --date-order {date_order!r}. Choose from {', '.join(ORDERS)}."
        )
    return ColumnChoices(
        file,
        _column_name("--by", by),
        _column_name("--date", date),
        order,
        _column_name("--as-of", as_of),
        _column_name("--stars", stars),
    )


def check_outputs(out: Sequence[Path], reviews: Path | None) -> bool:
    """Refuse a file whose name asks for no known format. Return whether one is for the themes."""
    for target in out:
        if target.suffix.lower() not in FORMATS:
            raise AbsaError(f"{target}: give --out a file that ends in {', '.join(FORMATS)}.")
    if reviews and reviews.suffix.lower() != ".csv":
        raise AbsaError(f"{reviews}: --reviews writes a table. Give it a file that ends in .csv.")
    return any(target.suffix.lower() == LIST for target in out)


def _column_name(flag: str, name: object) -> str | None:
    if name is None:
        return None
    check_words(flag, text := str(name))
    return text.strip()
