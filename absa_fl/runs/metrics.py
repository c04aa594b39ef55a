"""metrics.json, a finished run's results, as types. docs/reference.md explains its keys."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter

from absa_fl.core.validation import JsonModel
from absa_fl.core.versioned import read_json, write_json
from absa_fl.data.document import SPLITS, Split
from absa_fl.privacy.options import PrivacyUnit
from absa_fl.tasks.calibration import Calibration
from absa_fl.tasks.comparison import Comparison, Measure, judge
from absa_fl.tasks.metrics import AnyScores, ExtractionScores, Scores
from topic_model.topics import TopicSummary

FORMAT_VERSION = 7

POOL = "all nodes"  # The one data set of a run whose nodes keep their own scores.
# What `topics.origin` calls the two texts that a run's default topics can come from.
CORPUS, SAMPLE_TEXT = "the topic corpus", "the bundled sample's text"
SCORE_TITLES = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "term_f1": "Term F1",
    "pair_f1": "Pair F1",
    "triplet_f1": "Triplet F1",
    "complaint_f1": "Complaint F1",
    "category_f1": "Category F1",
    "quad_f1": "Quad F1",
}
# The key in `SCORE_TITLES` of each kind of match.
SCORE_KEYS = {
    "terms": "term_f1",
    "pairs": "pair_f1",
    "triplets": "triplet_f1",
    "complaints": "complaint_f1",
    "categories": "category_f1",
    "quads": "quad_f1",
}

# The numbers of examples. None stands for a number that a node withholds.
BySplit = Annotated[dict[Split, int | None], Field(min_length=len(SPLITS))]
# What a private run has started from: MAMS and DMASTE, the bundled sample, or `--start-from`.
StartOrigin = Literal["public", "sample", "earlier"]


class ReportedSettings(JsonModel):
    """The settings that the report shows. settings.toml has all of them."""

    preset: str
    mode: str
    engine: str
    benchmark: str | None
    dev_share: float
    encoder: str
    pooling: str
    memory: str
    memory_class: str | None
    start_from: str | None
    batch_size: int
    learning_rate: float
    layer_decay: float
    seed: int
    rank: int | None
    round_steps: int | None
    server_rate: float | None
    public_start: bool
    train_word_tables: bool


class DataOrigin(JsonModel):
    """Whether the data is the benchmarks, the sample or the users' own, and any warning on it."""

    source: str
    notice: str | None = None


class LocalBaseline(JsonModel):
    """The scores of a model that was trained on one data set alone."""

    dev: AnyScores | None
    test: AnyScores
    best_epoch: int
    margin: float
    comparison: Comparison  # Of the federation's model with this one.


class EarlierModel(JsonModel):
    """The scores of the model that the run started from, and the new model against it."""

    test: AnyScores
    comparison: Comparison


class CrossValidation(JsonModel):
    """The scores on all of a data set's rows, each from a model that was trained without it."""

    folds: int
    test: AnyScores
    alone: AnyScores | None  # These two need a second data set.
    comparison: Comparison | None


class DataSetResult(JsonModel):
    """One data set's results. A score is None if the split is empty, or its nodes were away."""

    examples: BySplit
    skipped: dict[str, int]
    dev: AnyScores | None
    test: AnyScores | None
    true_test: AnyScores | None = None  # Only a simulation with label noise has this.
    alone: LocalBaseline | None = None
    earlier: EarlierModel | None = None
    folds: CrossValidation | None = None


class Epoch(JsonModel):
    """One finished epoch. Checkpoints store these too."""

    epoch: int
    step: int
    loss: float | None
    mean_dev_f1: float | None  # A final fit has no dev data, so its last epoch is its best.
    dev: dict[str, AnyScores]  # By data set.

    def beats(self, other: "Epoch") -> bool:
        """Compare on the data sets that both were scored on, as a node may have missed one."""
        shared = sorted(self.dev.keys() & other.dev.keys())
        ours, theirs = (sum(one.dev[name].overall_f1 for name in shared) for one in (self, other))
        return ours > theirs or not shared


class LossPoint(JsonModel):
    step: int
    loss: float


class Missed(JsonModel):
    """What a node was away for."""

    train_examples: int
    dev_epochs: list[int]
    test: bool


class NodeResult(JsonModel):
    """One node's data, scores and traffic."""

    examples: dict[str, BySplit]  # By data set.
    test: AnyScores | None
    topic_attention: list[float] | None
    redacts: bool
    label_epsilon: float | None
    missed: Missed
    bytes_sent: int
    bytes_received: int

    @property
    def examples_by_split(self) -> BySplit:
        return summed_by_split(self.examples.values())


class TrainingCost(JsonModel):
    steps: int
    seconds: float
    examples_per_second: float | None
    device: str
    precision: str
    threads: int
    repeated_sums: int


class PaperScores(JsonModel):
    """The published scores of the setting that is nearest to the run's."""

    setting: str
    macro_f1: dict[str, float]  # By benchmark.


class RunTopics(TopicSummary):
    """A run's topics, and how much of the nodes' text they cover. Secure nodes do not tell."""

    word_coverage: float | None
    example_coverage: float | None


class Guarantee(JsonModel):
    """What one node has spent, in this run and in any earlier one on its ledger."""

    epsilon: float
    delta: float
    unit: PrivacyUnit
    limit: float  # Its owner's.
    steps: int | None  # These three are None if it was away at the end.
    sampling_rate: float | None
    noise_multiplier: float | None
    shared_noise: bool = False  # Whether the guarantee rests on the server and the other nodes.


class RunPrivacy(JsonModel):
    """The differential privacy of the finished model. A node not among `nodes` has no guarantee.

    `epsilon` and `delta` are the highest among the `nodes`. In a simulation, they include what the
    run's start has spent.
    """

    epsilon: float
    delta: float
    start: StartOrigin
    nodes: dict[str, Guarantee]


class Metrics(JsonModel):
    """Everything that a finished run reports."""

    version: int
    absa_fl: str
    settings: ReportedSettings
    data: DataOrigin
    server_sees: str
    polarities: list[str]  # The task's classes, in the order of the confusion matrices.
    datasets: dict[str, DataSetResult] = Field(min_length=1)
    best_epoch: int
    history: list[Epoch] = Field(min_length=1)
    losses: list[LossPoint]
    nodes: dict[str, NodeResult] = Field(min_length=1)
    fingerprints: list[str]
    training: TrainingCost
    warnings: list[str]
    paper: PaperScores | None = None
    topics: RunTopics | None
    calibration: Calibration | None
    privacy: RunPrivacy | None = None

    @property
    def extraction_scores(self) -> ExtractionScores | None:
        """Any data set's scores for finding aspects, which all have the same threshold."""
        scored = (result.test or result.dev for result in self.datasets.values())
        return next((scores for scores in scored if isinstance(scores, ExtractionScores)), None)

    @property
    def finds_aspects(self) -> bool:
        return self.extraction_scores is not None

    @property
    def had_dev_data(self) -> bool:
        return any(epoch.mean_dev_f1 is not None for epoch in self.history)

    @property
    def all_warnings(self) -> list[str]:
        return [*self.warnings, self.data.notice] if self.data.notice else self.warnings

    def write(self, file: Path) -> None:
        write_json(file, FORMAT_VERSION, self)

    @classmethod
    def read(cls, file: Path) -> Self:
        remedy = "Remove it and add --resume to write it again."
        return read_json(file, FORMAT_VERSION, cls, remedy, _migrate)


def named_scores(scores: Scores) -> dict[str, float]:
    """Return those of the scores in `SCORE_TITLES` that the data set has, each from 0 to 1."""
    named = {"accuracy": scores.accuracy, "macro_f1": scores.macro_f1} if scores.rows else {}
    if isinstance(scores, ExtractionScores):
        spans = {key: getattr(scores, kind) for kind, key in SCORE_KEYS.items()}
        named |= {key: matches.f1 for key, matches in spans.items() if matches}
    return named


def summed_by_split(parts: Collection[BySplit]) -> BySplit:
    """Add numbers of examples. A sum is withheld if any of its parts is."""
    by_split = {split: [part[split] for part in parts] for split in SPLITS}
    return {
        split: None if None in counts else sum(filter(None, counts))
        for split, counts in by_split.items()
    }


def _migrate(stored: dict[str, Any], version: int) -> None:
    """Fill in what an earlier metrics.json lacks. Before 6, its version told only its features.

    Version 7 added the scores of whole opinions, which are None where a file lacks them.
    """
    stored["version"] = FORMAT_VERSION
    settings = stored["settings"]
    settings.setdefault("public_start", False)
    settings.setdefault("train_word_tables", settings["mode"] == "split")
    for result in stored["datasets"].values():
        if (alone := result.get("alone")) and not alone.get("comparison"):
            # Its margin is a wider, unpaired one, which can still give a verdict.
            baseline, test = TypeAdapter(list[AnyScores]).validate_python(
                [alone["test"], result["test"]]
            )
            measure: Measure = "pair F1" if result["test"].get("pairs") else "macro-F1"
            alone["comparison"] = judge(
                measure, baseline.f1, test.f1, alone["margin"], test.rows, test.rows, []
            ).to_json()
