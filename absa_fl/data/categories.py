"""A list of categories, as a user gives it: names in one string, a TOML file, or Python values.

    [categories]
    Fees = "Charges, commissions and exchange rates."
    Login = { description = "Getting into the account.", examples = ["It rejects my PIN."] }

A model reads a category's words, so a new list needs no training.
"""

import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from absa_fl.core.errors import AbsaError
from absa_fl.core.text import decode_lines

MOST_CATEGORIES = 256
MOST_EXAMPLES = 50
LIST_FILE = "categories.toml"  # In a data folder, it describes the categories of its files.
_MOST_BYTES = 2**20

_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=255)]
_Text = Annotated[str, StringConstraints(strip_whitespace=True, max_length=1000)]


class Category(BaseModel):
    """One of a user's categories. Only its name is needed."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: _Name
    description: _Text = ""
    synonyms: Annotated[tuple[_Name, ...], Field(max_length=MOST_EXAMPLES)] = ()
    examples: Annotated[tuple[_Text, ...], Field(max_length=MOST_EXAMPLES)] = ()

    def wordings(self) -> list[str]:
        """Return each way in which the category is named or described."""
        described = [f"{self.name}: {self.description}"] if self.description else []
        return [self.name, *described, *self.synonyms]


Categories = tuple[Category, ...]
# Names with commas between them or a TOML file; a list of names; or the file's table as a mapping.
GivenCategories = str | Path | Iterable[str | Category] | Mapping[str, Any]


def read_categories(given: GivenCategories, place: str = "categories") -> Categories:
    """Return the categories that a user has `given`. Errors call them `place`."""
    if file := category_file(given):
        given, place = _table_in(file), str(file)
    elif isinstance(given, str):
        given = [name for name in given.split(",") if name.strip()]
    if isinstance(given, Mapping):
        entries = [*given.items()]
    elif isinstance(given, Iterable):
        entries = [(item, None) for item in given]
    else:
        raise AbsaError(f"{place} must be a list of names, or a TOML file.")
    if len(entries) > MOST_CATEGORIES:
        raise AbsaError(
            f"{place} has {len(entries):,} categories, and the limit is {MOST_CATEGORIES}. Merge "
            "or remove some."
        )
    by_key: dict[str, Category] = {}
    for category in (_category(name, details, place) for name, details in entries):
        if (first := by_key.setdefault(category_key(category.name), category)) is not category:
            raise AbsaError(f"{place} has both {first.name!r} and {category.name!r}. Keep one.")
    return tuple(by_key.values())


def category_file(given: object) -> Path | None:
    """Return the file that `given` names, if it is not the list itself."""
    is_file = isinstance(given, Path) or (
        isinstance(given, str) and given.lower().endswith(".toml")
    )
    return Path(str(given)).expanduser() if is_file else None


def category_key(name: str) -> str:
    """Return a name as a model reads it, so that FOOD#QUALITY and "Food quality" are the same."""
    return " ".join(re.sub(r"[#_/\\]", " ", name).casefold().split()) or name


def joined_lists(lists: Iterable[Categories]) -> Categories:
    """Return the categories of all `lists`, each once, or none if they are too many for one list."""
    by_key = {category_key(category.name): category for part in lists for category in part}
    return tuple(by_key.values()) if len(by_key) <= MOST_CATEGORIES else ()


def _table_in(file: Path) -> object:
    if not file.is_file():
        raise AbsaError(f"There is no file {file}. Name a TOML file, or give names as in A,B,C.")
    if file.stat().st_size > _MOST_BYTES:
        raise AbsaError(f"{file} has over 1 MiB. Shorten its descriptions and examples.")
    advice = 'Under the line [categories], write one a line, as in Fees = "Charges and rates."'
    try:
        content = tomllib.loads("\n".join(decode_lines(file.read_bytes(), str(file))))
    except tomllib.TOMLDecodeError as error:
        raise AbsaError(
            f"{file} is not valid TOML: {error}. {advice} A name with a space needs quotes."
        ) from error
    tables = [table for key, table in content.items() if key.lower() == "categories"]
    if len(content) != 1 or not (tables and tables[0] and isinstance(tables[0], dict | list)):
        raise AbsaError(f"{file} must hold a list of categories, and nothing else. {advice}")
    return tables[0]


def _category(name: object, details: object, place: str) -> Category:
    if isinstance(name, Category):
        return name
    fields = details if isinstance(details, Mapping) else {"description": details or ""}
    try:
        return Category.model_validate(
            {str(k).lower(): v for k, v in fields.items()} | {"name": name}
        )
    except ValidationError as error:
        fault = error.errors()[0]
        raise AbsaError(
            f"{place}: the category {str(name)[:60]!r} has a fault in `{fault['loc'][0]}`: "
            f"{fault['msg']}. A category has a name, and may have a description, a list of "
            "synonyms and a list of examples."
        ) from error
