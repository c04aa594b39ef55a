"""The options with which a data set is read, and its name."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError

from absa_fl.core.validation import AnyCase, describe_faults, settings_error
from absa_fl.data.labels import LABELS_EXAMPLE, SKIP, WORDS, label_key

Role = Literal["text", "aspect", "label", "start", "ordinal", "id", "person", "category"]

COLUMNS_EXAMPLE = "text=Body,aspect=Topic,label=Verdict"


def _columns(value: object) -> dict[str, str]:
    return {role.strip().lower(): name.strip() for role, name in _pairs(value, COLUMNS_EXAMPLE)}


def _labels(value: object) -> dict[str, str]:
    meanings = WORDS | {SKIP: SKIP}
    pairs = [(label_key(label), label_key(word)) for label, word in _pairs(value, LABELS_EXAMPLE)]
    if any(word not in meanings for _, word in pairs):
        raise ValueError(f"Each label should become negative, neutral, positive or {SKIP}")
    return {label: meanings[word] for label, word in pairs}


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("Input should be an encoding such as cp1251 or shift_jis") from None
    return name


class ReadOptions(BaseModel):
    """The options for reading a file. docs/data.md explains each."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    columns: Annotated[dict[Role, str], BeforeValidator(_columns)] = {}
    labels: Annotated[dict[str, str], BeforeValidator(_labels)] = {}
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    sheet: str | None = None
    hidden_rows: bool = False
    incomplete_marks: bool = False  # Whether its texts may have aspects that are not marked.
    # What a text without any mark is. None leaves that to what is plausible.
    unmarked: Annotated[Literal["skip", "no-aspect"], AnyCase] | None = None


def read_options(**options: Any) -> ReadOptions:
    """Check the options, and list all their faults in one error. None stands for the default."""
    try:
        return ReadOptions(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        faults = describe_faults(error, ReadOptions)
        raise settings_error("Correct the options for reading files", faults) from None


def dataset_name(path: Path) -> str:
    return path.absolute().name if path.is_dir() else path.stem


def _pairs(value: object, example: str) -> list[tuple[str, str]]:
    if isinstance(value, Mapping):
        return [(str(key), str(item)) for key, item in value.items()]
    pairs = [part.partition("=") for part in re.split(r",(?=[^,=]+=)", str(value))]
    if not all(key.strip() and item.strip() for key, _, item in pairs):
        raise ValueError(f"Input should look like {example}")
    if len({key.strip().lower() for key, _, _ in pairs}) < len(pairs):
        raise ValueError("Input should name each key once")
    return [(key, item) for key, _, item in pairs]
