"""A list of categories, as a user gives it: names in one string, a TOML file, or Python values.

    [categories]
    Fees = "Charges, commissions and exchange rates."
    Login = { description = "Getting into the account.", examples = ["It rejects my PIN."] }

A model reads a category's words, so a new list needs no training.
"""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from absa_fl.core.errors import AbsaError
from absa_fl.core.text import decode_lines
from absa_fl.data.labels import is_absent

MOST_CATEGORIES = 256
MOST_EXAMPLES = 50
LIST_FILE = "categories.toml"  # In a data folder, it describes the categories of its files.
_MOST_BYTES, _LONGEST_NAME = 2**20, 255
_OTHER_FILE = re.compile(r"[^,]+\.(?:txt|csv|tsv|xlsx|json|ya?ml)", re.IGNORECASE)
_MARKDOWN_ESCAPE = re.compile(r"\\+(?=[_#&*])")

_Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=_LONGEST_NAME)
]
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
        if _OTHER_FILE.fullmatch(given.strip()):
            raise AbsaError(f"{place}: {given} is no TOML file. Name one, or give names: A,B,C.")
        given = [name for name in re.split("[,;\\n\\uff0c\\u3001]", given) if name.strip()]
    if isinstance(given, Mapping):
        entries = [*given.items()]
    elif isinstance(given, Iterable):
        entries = [*map(_named, given)]
    else:
        raise AbsaError(f"{place} must be a list of names, or a TOML file.")
    if len(entries) > MOST_CATEGORIES:
        raise AbsaError(
            f"{place} has {len(entries):,} categories, and the limit is {MOST_CATEGORIES}. Merge "
            "or remove some."
        )
    by_key: dict[str, Category] = {}
    for category in (_category(name, details, place) for name, details in entries):
        if (first := by_key.setdefault(category_key(category.name), category)) != category:
            raise AbsaError(f"{place} has both {first.name!r} and {category.name!r}. Keep one.")
    return tuple(by_key.values())


def as_toml(categories: Categories) -> str:
    """Return the file that `read_categories` reads as this list."""
    import tomli_w

    details = {c.name: c.model_dump(exclude={"name"}, exclude_defaults=True) for c in categories}
    return tomli_w.dumps({"categories": details})


def category_file(given: object) -> Path | None:
    """Return the file that `given` names, if it is not the list itself."""
    is_file = isinstance(given, Path) or (
        isinstance(given, str) and given.lower().endswith(".toml")
    )
    return Path(str(given)).expanduser() if is_file else None


def list_file_in(folder: Path) -> Path | None:
    """Return the file that describes a data folder's categories, if it has one."""
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return next((file for file in files if file.name.lower() == LIST_FILE), None)


def category_names(cell: str) -> list[str]:
    """Return the categories in a labelled file's cell, where ; or | may stand between several."""
    names = (" ".join(name.split()) for name in re.split("[;|]", _MARKDOWN_ESCAPE.sub("", cell)))
    return [name[:_LONGEST_NAME].strip() for name in names if not is_absent(name.strip("-"))]


@lru_cache(maxsize=4096)
def category_key(name: str) -> str:
    """Return a name as a model reads it, so that FOOD#QUALITY and "Food quality" are the same."""
    folded = unicodedata.normalize("NFC", name.casefold())
    return " ".join(re.sub(r"[#_/\\]", " ", folded).split()) or name


def joined_lists(lists: Iterable[Categories]) -> Categories:
    """Return the categories of all `lists`, or none if they are too many for one list.

    Of two with one name, the first is kept, unless only the other says more than its name.
    """
    by_key: dict[str, Category] = {}
    for category in (category for part in lists for category in part):
        first = by_key.setdefault(key := category_key(category.name), category)
        if _is_bare(first) and not _is_bare(category):
            by_key[key] = category
    return tuple(by_key.values()) if len(by_key) <= MOST_CATEGORIES else ()


def _is_bare(category: Category) -> bool:
    return not (category.description or category.synonyms or category.examples)


def _named(item: object) -> tuple[object, object]:
    """Return the name and the details of a list's item, which may be a table with a `name`."""
    if not isinstance(item, Mapping):
        return item, None
    details = {str(key).lower(): value for key, value in item.items()}
    return details.pop("name", ""), details


def _table_in(file: Path) -> Any:
    if not file.is_file():
        raise AbsaError(f"There is no file {file}. Name a TOML file, or give names as in A,B,C.")
    if file.stat().st_size > _MOST_BYTES:
        raise AbsaError(f"{file} has over 1 MiB. Shorten its descriptions and examples.")
    advice = 'Under the line [categories], write one a line, as in Fees = "Charges and rates."'
    lines = decode_lines(file.read_bytes(), str(file))
    try:
        # Text that was copied from a web page has no-break spaces.
        content = tomllib.loads("\n".join(lines).replace("\xa0", " "))
    except tomllib.TOMLDecodeError as error:
        raise AbsaError(
            f"{file} is not valid TOML: {error}. {advice} A name with a space, a # or "
            "another sign needs quotes."
        ) from error
    tables = [table for key, table in content.items() if key.lower() == "categories"]
    if len(content) != 1 or not (tables and tables[0] and isinstance(tables[0], dict | list)):
        raise AbsaError(f"{file} must hold a list of categories, and nothing else. {advice}")
    return tables[0]


def _category(name: object, details: object, place: str) -> Category:
    if isinstance(name, Category):
        return name
    if not isinstance(details, Mapping):
        details = {} if details is None else {"description": details}
    fields = {str(key).lower(): value for key, value in details.items()}
    if "name" in fields:
        raise AbsaError(f"{place}: the category {str(name)[:60]!r} has a second name. Remove it.")
    try:
        return Category.model_validate(fields | {"name": name})
    except ValidationError as error:
        fault = error.errors()[0]
        raise AbsaError(
            f"{place}: the category {str(name)[:60]!r} has a fault in `{fault['loc'][0]}`: "
            f"{fault['msg']}. A category has a name, and may have a description, a list of "
            "synonyms and a list of examples. In TOML, a name with a dot needs quotes."
        ) from error
