"""model.json, which describes a model folder. Reading it needs no torch."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field

from absa_fl.data.example import POLARITIES
from absa_fl.errors import AbsaError
from absa_fl.versioned import read_json

FORMAT_VERSION = 1

MANIFEST, ENCODER, HEAD, TOPICS = "model.json", "encoder", "head.safetensors", "topics.safetensors"
REMEDY = "Copy the whole model folder again from the run that made it."

Pooling = Literal["sentence", "aspect"]
Memory = Literal["pretrained", "random", "off"]


class Manifest(BaseModel):
    version: int = FORMAT_VERSION
    polarities: tuple[str, ...] = POLARITIES
    preset: str
    pooling: Pooling
    max_length: int
    memory: Memory
    memory_class: str | None  # A name to show. A folder never makes us import anything.
    temperature: float = Field(gt=0, allow_inf_nan=False)
    sha256: dict[str, str]

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(self.model_dump_json(indent=2), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        file = folder / MANIFEST
        if not file.is_file():
            raise AbsaError(
                f"{folder} is not a model folder: it has no {MANIFEST}. "
                "Name the model folder of a finished run, such as runs/paper/model."
            )
        return read_json(file, FORMAT_VERSION, cls, REMEDY)


def model_folder(folder: Path) -> Path:
    """`folder` is a model folder, or the run folder around one."""
    return folder / "model" if (folder / "model").is_dir() else folder
