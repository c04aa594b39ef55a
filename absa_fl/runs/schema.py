"""metrics.json, a finished run's results. docs/reference.md explains its keys.

The classes name the keys that the report, the summaries and a resumed run read, so that a file
without one is refused by that key's name. The file has further keys.
"""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from absa_fl.data.example import SPLITS, Split
from absa_fl.storage.files import write_text
from absa_fl.storage.versioned import read_json

FORMAT_VERSION = 1


class _Part(BaseModel):
    model_config = ConfigDict(strict=True)


class _Settings(_Part):
    preset: str
    mode: str
    engine: str
    encoder: str
    pooling: str
    memory: str
    memory_class: str | None
    start_from: str | None
    batch_size: int
    learning_rate: float
    seed: int


class _Data(_Part):
    source: str


class _Scores(_Part):
    accuracy: float
    macro_f1: float
    confusion: list[list[int]]


class _Alone(_Part):
    test: _Scores
    margin: float


class _DataSet(_Part):
    skipped: dict[str, int]
    dev: _Scores | None
    test: _Scores | None
    true_test: _Scores | None = None
    alone: _Alone | None = None


class _Epoch(_Part):
    epoch: int
    mean_dev_f1: float | None
    dev: dict[str, _Scores]


class _Loss(_Part):
    step: int
    loss: float


class _Missed(_Part):
    test: bool


class _Node(_Part):
    examples: dict[str, Annotated[dict[Split, int], Field(min_length=len(SPLITS))]]
    test: _Scores | None
    topic_attention: list[float] | None
    label_epsilon: float | None
    missed: _Missed
    bytes_sent: int
    bytes_received: int


class _Training(_Part):
    steps: int
    seconds: float
    examples_per_second: float
    device: str
    precision: str
    threads: int


class _Topics(_Part):
    origin: str
    topics: int
    words: int
    top_words: list[list[str]]
    topic_npmi: list[float] | None
    npmi: float | None
    word_coverage: float | None


class _Calibration(_Part):
    temperature: float
    dev_loss_before: float
    dev_loss_after: float


class _Paper(_Part):
    setting: str
    macro_f1: dict[str, float]


class _Metrics(_Part):
    absa_fl: str
    settings: _Settings
    data: _Data
    server_sees: str
    polarities: list[str]
    datasets: dict[str, _DataSet] = Field(min_length=1)
    best_epoch: int
    history: list[_Epoch] = Field(min_length=1)
    losses: list[_Loss] = Field(min_length=1)
    nodes: dict[str, _Node] = Field(min_length=1)
    fingerprints: list[str]
    training: _Training
    warnings: list[str]
    topics: _Topics | None
    calibration: _Calibration | None
    paper: _Paper | None = None


def write_metrics(file: Path, metrics: dict[str, Any]) -> None:
    write_text(file, json.dumps({"version": FORMAT_VERSION, **metrics}, indent=2) + "\n")


def read_metrics(file: Path) -> dict[str, Any]:
    read_json(file, FORMAT_VERSION, _Metrics, "Remove it and add --resume to write it again.")
    metrics: dict[str, Any] = json.loads(file.read_bytes())
    return metrics
