"""What all pydantic models share: field types, the wording of faults, and a base for results."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from absa_fl.core.errors import AbsaError


class JsonModel(BaseModel):
    """A result whose fields are the keys of its JSON, in order.

    An optional field that was never set is left out of the JSON. Unknown keys of a stored file
    are kept, so that writing it again loses nothing.
    """

    model_config = ConfigDict(strict=True, extra="allow")

    def to_json(self) -> dict[str, Any]:
        """Return the plain dict that the command line prints and the Python interface returns."""
        # The fields hold only JSON's own types. pydantic's JSON mode would garble a key that is a
        # file's name in another encoding than UTF-8.
        return self.model_dump(exclude_unset=True)


def lower_case(value: object) -> object:
    """Return a word without its spaces and capitals, and any other value as it is."""
    return value.strip().lower() if isinstance(value, str) else value


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


AnyCase = BeforeValidator(lower_case)
NoBoolean = BeforeValidator(_no_boolean)
# pydantic would otherwise read `epochs = true` as 1.
Whole = Annotated[int, NoBoolean]
Real = Annotated[float, NoBoolean]


def key_of(name: str) -> str:
    """Spell a field's name as flags and TOML files do: batch_size becomes batch-size."""
    return name.replace("_", "-")


def by_field(table: Mapping[str, Any]) -> dict[str, Any]:
    """Spell a table's keys as fields are named: Batch-Size becomes batch_size."""
    return {key.lower().replace("-", "_"): value for key, value in table.items()}


def describe_faults(error: ValidationError, model: type[BaseModel]) -> list[str]:
    """Word each fault that `model` found, as in "lerning-rate: no such setting. Did you mean"."""
    faults = []
    for problem in error.errors():
        message = problem["msg"].removeprefix("Value error, ")
        path = [part for part in problem["loc"] if isinstance(part, str) and part != "[key]"]
        if problem["type"] == "extra_forbidden":
            close = difflib.get_close_matches(path[-1], model.model_fields, n=1)
            fix = f"Did you mean {key_of(close[0])}?" if close else "Remove it."
            message = f"no such setting. {fix}"
        elif problem["type"] == "tuple_type":
            message = f"Input should be a list of paths, not {problem['input']!r}"
        elif path:
            message += f", not {problem['input']!r}"
        faults.append(f"{key_of('.'.join(path))}: {message}" if path else message)
    return faults


def settings_error(heading: str, faults: Iterable[str]) -> AbsaError:
    """Return the error that lists all `faults` under a `heading`, one on each line."""
    return AbsaError("\n  ".join([f"{heading}:", *dict.fromkeys(faults)]))
