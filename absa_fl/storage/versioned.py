"""JSON files that carry the version of their format."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, StrictInt, ValidationError

from absa_fl.errors import AbsaError, first_line
from absa_fl.storage.files import write_text

Stored = TypeVar("Stored", bound=BaseModel)


class _Versioned(BaseModel):
    version: StrictInt


def write_json(file: Path, version: int, content: BaseModel, mode: int | None = None) -> None:
    fields = {"version": version} | content.model_dump(mode="json")
    write_text(file, json.dumps(fields, indent=2) + "\n", mode)


def read_json(file: Path, version: int, kind: type[Stored], remedy: str) -> Stored:
    """Read a file of this `version` or of an earlier one."""
    if not file.is_file():
        raise AbsaError(f"{file} is missing. {remedy}")
    try:
        stored = json.loads(file.read_bytes())
        if not 1 <= (found := _Versioned.model_validate(stored).version) <= version:
            raise AbsaError(f"{file} has format version {found}. Upgrade absa-fl to read it.")
        return kind.model_validate(stored)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join([*map(str, problem["loc"]), problem["msg"]])
    except (ValueError, RecursionError) as error:
        cause = first_line(error)
    raise AbsaError(f"{file} is damaged ({cause}). {remedy}")
