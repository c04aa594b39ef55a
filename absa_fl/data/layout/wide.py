"""Tables and objects with a column for each aspect, which holds that aspect's label."""

import re
from collections import Counter
from collections.abc import Mapping

from absa_fl.data.columns import Columns, is_counter, plain_name
from absa_fl.data.labels import is_polarity, label_key
from absa_fl.data.layout.reader import Layout, RecordReader
from absa_fl.data.layout.survey import ColumnSurvey, Survey
from absa_fl.data.rows import number
from absa_fl.errors import AbsaError

_WHOLE_REVIEW = {"star", "stars", "rating", "score", "overallrating", "reviewrating"}
_VERDICT = re.compile("label|sentiment|polarity|predict|annotator|rater", re.IGNORECASE)
_SMALL_NUMBERS = {str(value) for value in range(-3, 6)}
_FEW_VALUES = 9


def wide_reader(survey: Survey, columns: Columns, labels: Mapping[str, str]) -> RecordReader | None:
    """Return a reader of the columns that `aspect=a|b` names, or else of those that hold labels."""
    text = columns.places(names := list(survey.columns)).get("text")
    if text is None or "label" in columns.named:
        return None
    if "aspect" in columns.named:
        by_name = {plain_name(name): name for name in names}
        wide = [by_name.get(plain_name(name), "") for name in columns.named["aspect"].split("|")]
        alone = len(wide) == 1 and wide[0] and not _holds_labels(survey.columns[wide[0]], labels)
        if not all(wide) or alone:
            return None
    elif len(wide := _label_columns(survey, columns, labels, names[text])) < 2:
        return None
    values: Counter[str] = Counter()
    for name in wide:
        for value, count in survey.columns[name].short.items():
            values[label_key(value)] += count
    if "label" in columns.needs:
        empty = sum(survey.records - survey.columns[name].filled for name in wide)
        _check_numbers(columns, wide, values, empty, labels)
    # A dash is a negative label only where a plus is the positive one.
    absent = frozenset({"-"} - labels.keys() if "+" not in values else ())
    columns = columns.without("aspect")
    columns.choose(names, ("text", "id"))
    listed = "|".join(name.strip() for name in wide)
    columns.used |= {"aspect": listed, "label": listed}
    layout = Layout(wide=frozenset(wide), absent=absent)
    return None if columns.missing() else RecordReader(columns, labels, layout)


def _label_columns(
    survey: Survey, columns: Columns, labels: Mapping[str, str], text: str
) -> list[str]:
    others = {
        name: column
        for name, column in survey.columns.items()
        if name != text and not is_counter(name) and not name.strip().isdigit()
        if "label" not in columns.roles([name.strip().rstrip("0123456789")])
        if plain_name(name) not in _WHOLE_REVIEW
    }
    words = [name for name, column in others.items() if _holds_words(column, labels)]
    # Beside a column of terms, several columns of labels are several people's verdicts on a term.
    rest = [name for name in others if name not in words]
    if any("aspect" in columns.roles([name]) or survey.share_in(name, text) > 0.9 for name in rest):
        return []
    # "food sentiment" is an aspect, which some texts lack. "true label" is none, and has no gaps.
    if any(map(_VERDICT.search, words)) and all(others[n].filled == survey.records for n in words):
        return []
    if words or "label" not in columns.needs:  # Without labels to map, numbers prove nothing.
        return words
    return [name for name, column in others.items() if _holds_labels(column, labels)]


def _holds_words(column: ColumnSurvey, labels: Mapping[str, str]) -> bool:
    """Say whether a column holds polarities. An unknown mark may fill most of its cells."""

    def is_word(value: str) -> bool:
        return number(value) is None and is_polarity(value, labels)

    few = len(column.short) <= _FEW_VALUES and column.short.total() == column.filled
    return column.mostly(is_word) or (few and any(is_word(v) for v in column.short if v != "-"))


def _holds_labels(column: ColumnSurvey, labels: Mapping[str, str]) -> bool:
    if _holds_words(column, labels):
        return True
    few = len(set(map(label_key, column.short))) <= _FEW_VALUES + len(labels)
    return few and column.mostly(lambda value: label_key(value) in _SMALL_NUMBERS | labels.keys())


def _check_numbers(
    columns: Columns, wide: list[str], values: Counter[str], empty: int, labels: Mapping[str, str]
) -> None:
    """Refuse numbers of which one may stand for an aspect that is not mentioned."""
    numbers = {value for value in values if number(value) is not None}
    if 2 * sum(values[value] for value in numbers) < values.total() or numbers <= labels.keys():
        return
    signed = {"-1"} <= numbers <= {"-1", "0", "1"}
    if signed and not labels and values["0"] < max(empty, 1):  # The empty cells stand for it.
        return
    error = AbsaError(
        f"{columns.file} has a column for each aspect, with numbers whose meaning is ambiguous. "
        'Give a mapping for each, with skip for "not mentioned", as in --labels '
        "0=skip,1=positive,2=negative,3=neutral. If a column is no aspect, list those that are, as "
        "in --columns 'aspect=food|service'"
    )
    error.add_note(
        f"It has the labels {', '.join(sorted(numbers)[:10])}, in "
        f"{', '.join(repr(name[:30]) for name in wide[:20])}."
    )
    raise error
