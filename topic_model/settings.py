"""The topic model's settings, and the key under which its result is cached."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from absa_fl.storage.files import sha256_of

# Raise this with any change to cleaning or training, so that no cache serves older topics.
_RECIPE = 1


class TopicSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    topics: int = 50
    vocab_size: int = 10_000
    sentences: int = 75_000  # from each domain
    epochs: int = 4
    min_steps: int = 500
    batch_size: int = 256
    learning_rate: float = 5e-3
    hidden_size: int = 128
    seed: int = 0


def cache_key(domains: Sequence[Sequence[Path]], settings: TopicSettings) -> str:
    digest = hashlib.sha256(f"{_RECIPE} {settings.model_dump_json()}".encode())
    for files in domains:
        digest.update(b"domain")
        for file in files:
            digest.update(bytes.fromhex(sha256_of(file)))
    return digest.hexdigest()[:24]
