"""The model folder, which needs nothing outside itself.

model.json            the format's version, the model's settings and each file's SHA-256
encoder/              the trained encoder and its tokenizer, in Hugging Face's format
head.safetensors      the trained memory, W_phi included, and the output layer
topics.safetensors    the topic file that the memory started from, if there is a memory
"""

import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
import transformers
from pydantic import BaseModel

from absa_fl.data.example import POLARITIES
from absa_fl.encoding import Codec
from absa_fl.errors import AbsaError
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.encoder import length_limit, load_encoder
from absa_fl.settings import Pooling, Settings
from topic_model.topics import Topics

FORMAT_VERSION = 1

_MANIFEST, _ENCODER, _HEAD = "model.json", "encoder", "head.safetensors"
_TOPICS = "topics.safetensors"
_REMEDY = "Copy the whole model folder again from the run that made it."


class _Manifest(BaseModel):
    version: int
    polarities: tuple[str, ...]
    pooling: Pooling
    max_length: int
    sha256: dict[str, str]


@dataclass(frozen=True)
class ModelBundle:
    """A classifier with all that it takes to encode its inputs."""

    classifier: AspectClassifier
    tokenizer: Any
    topics: Topics | None
    max_length: int

    @classmethod
    def start(
        cls,
        encoder: transformers.PreTrainedModel,
        tokenizer: Any,
        topics: Topics | None,
        settings: Settings,
    ) -> Self:
        """A new memory and output layer on a pretrained encoder."""
        torch.manual_seed(settings.seed)
        classifier = AspectClassifier(encoder, _w_phi(topics), settings.pooling, settings.dropout)
        return cls(classifier, tokenizer, topics, length_limit(encoder, settings.max_length))

    def codec(self) -> Codec:
        vocabulary = self.topics.vocabulary if self.topics else []
        return Codec(self.tokenizer.backend_tokenizer.to_str(), vocabulary, self.max_length)

    def save(self, folder: Path) -> None:
        partial = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        transformers.logging.disable_progress_bar()
        head = {
            name: weight
            for name, weight in self.classifier.state_dict().items()
            if not name.startswith("encoder.")
        }
        try:
            self.classifier.encoder.save_pretrained(partial / _ENCODER)
            self.tokenizer.save_pretrained(partial / _ENCODER)
            safetensors.torch.save_file(head, partial / _HEAD)
        except safetensors.SafetensorError as error:
            raise AbsaError(
                f"Could not write {folder} ({error}). Free some disk space and add --resume."
            ) from error
        if self.topics:
            self.topics.save(partial / _TOPICS)
        files = sorted(file for file in partial.rglob("*") if file.is_file())
        manifest = _Manifest(
            version=FORMAT_VERSION,
            polarities=POLARITIES,
            pooling=self.classifier.pooling,
            max_length=self.max_length,
            sha256={file.relative_to(partial).as_posix(): _sha256(file) for file in files},
        )
        (partial / _MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
        for file in files:
            shutil.copymode(partial / _MANIFEST, file)  # safetensors ignores the umask.
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """`folder` is a model folder, or the run folder around one."""
        if (folder / "model").is_dir():
            folder /= "model"
        manifest = _read_manifest(folder)
        for name, digest in manifest.sha256.items():
            if not (folder / name).is_file() or _sha256(folder / name) != digest:
                raise AbsaError(f"{folder / name} is missing or damaged. {_REMEDY}")
        encoder, tokenizer = load_encoder(str(folder / _ENCODER))
        topics = Topics.load(folder / _TOPICS) if _TOPICS in manifest.sha256 else None
        classifier = AspectClassifier(encoder, _w_phi(topics), manifest.pooling)
        head = safetensors.torch.load_file(folder / _HEAD)
        classifier.load_state_dict(encoder.state_dict(prefix="encoder.") | head)
        return cls(classifier, tokenizer, topics, manifest.max_length)


def _read_manifest(folder: Path) -> _Manifest:
    file = folder / _MANIFEST
    if not file.is_file():
        raise AbsaError(
            f"{folder} is not a model folder: it has no {_MANIFEST}. "
            "Name the model folder of a finished run, such as runs/paper/model."
        )
    try:
        stored = json.loads(file.read_bytes())
        if (version := stored["version"]) != FORMAT_VERSION:
            raise AbsaError(f"{file} has format version {version}. Upgrade absa-fl to read it.")
        return _Manifest.model_validate(stored)
    except (ValueError, KeyError, TypeError) as error:
        raise AbsaError(f"{file} is damaged. {_REMEDY}") from error


def _w_phi(topics: Topics | None) -> torch.Tensor | None:
    return torch.tensor(topics.w_phi) if topics else None


def _sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
