"""Who wrote each text, from the column that `--columns person=NAME` names."""

import unicodedata
from collections.abc import Iterable, Iterator

from absa_fl.data.annotated import AnnotatedText
from absa_fl.data.columns import plain_name
from absa_fl.data.rows import NO_VALUE, cell
from absa_fl.errors import AbsaError


def with_persons(
    texts: Iterable[AnnotatedText], column: str, file: object
) -> Iterator[AnnotatedText]:
    """Yield the texts with their persons, whose letter case and spaces do not count.

    A text with an empty cell has none.
    """
    wanted, found = plain_name(column), False
    for text in texts:
        fields = zip(text.record.names, text.record.values, strict=False) if text.record else ()
        values = [value for name, value in fields if plain_name(name) == wanted]
        if len(values) > 1:
            raise AbsaError(
                f"{file} has {len(values)} columns called {column}. Rename all but one."
            )
        if values and isinstance(values[0], list | dict):
            raise AbsaError(
                f"{file}: line {text.line} has a list or an object as its {column}. Name a column "
                "with one name or number in --columns person=NAME."
            )
        name = unicodedata.normalize("NFKC", cell(values[0])).strip() if values else ""
        person = "" if name in NO_VALUE else "".join(name.casefold().split())
        found |= bool(person)
        yield text._replace(person=person)
    if not found:
        raise AbsaError(
            f"{file} has no text with a {column} beside it. Give --columns person=NAME the column "
            "that says who wrote each text, or leave it out."
        )
