"""model.json: a model folder's settings, checksums and lineage. Reading it needs no torch.

The lineage lists the runs that have trained the model. A private run consults it, because its
epsilon holds only if the model that it starts from has not learnt the same texts without noise.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field

from absa_fl.config.settings import MaxLength, Memory, Pooling, Revision, Settings
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import check_nameable, sha256_of
from absa_fl.core.versioned import read_json, write_json
from absa_fl.data.categories import Categories
from absa_fl.data.provenance import TrainingFile, TrainingTexts
from absa_fl.data.splits import HoldOut

FORMAT_VERSION = 10

MANIFEST, ENCODER, HEAD, TOPICS = "model.json", "encoder", "head.safetensors", "topics.safetensors"
GRAPH = "graph"
CARD = "README.md"  # It has no checksum in model.json, so its user can edit or remove it.

_REMEDY = "Copy the whole model folder again from the run that made it."
_LOWEST_THRESHOLD = 0.01  # Below this, nearly every word would be an aspect.

_RelativePath = Annotated[str, Field(pattern=r"^\w[\w.-]*(/\w[\w.-]*)*$")]  # It has no `..`.


class Extraction(BaseModel):
    """What a model that finds aspects has learnt beside its weights."""

    threshold: float = Field(gt=0, le=1)  # The least confidence of an aspect, as dev data chose it.
    opinions: bool  # Whether any training text had opinions. If none had, it gives none.
    implicit: bool = False  # The same for opinions that name no aspect.
    reads_categories: bool = False  # Whether it has learnt to file opinions by a category's name.
    categories: Categories = ()  # The list of a simulation's data, which is then the default.


class Graph(BaseModel):
    """What the check of a model's graph has found, and what it takes to run that without torch."""

    precision: Literal["fp32", "int8"]  # The fastest that has passed.
    int8_error: float  # How far int8 moves a probability in the mean, for the head that moves most.
    max_length: int = Field(gt=0)  # The model's own, or less if its encoder has fewer positions.
    unknown_token: int | None

    def runs(self, precision: str) -> bool:
        return precision in ("auto", "fp32", self.precision)


class BaseEncoder(BaseModel):
    """The pretrained encoder that a model began from, which `adapt` needs to train alone."""

    name: str = Field(min_length=1)  # On the model hub, or a folder.
    revision: Revision | None

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_absolute()


class PrivateRun(BaseModel):
    """The weakest guarantee among the nodes of a run that had one."""

    epsilon: float
    delta: float
    by_person: bool  # Whether each of them counted persons, and not texts.
    every_node: bool
    start: str  # As `privacy.start` in metrics.json.
    shared_noise: bool = False  # Whether any of them has relied on its peers' noise.


class TrainingRun(BaseModel):
    """One of the runs that trained a model. It names no site, as later models inherit it."""

    absa_fl: str  # The release.
    secure: bool  # Otherwise its mode was split.
    deployed: bool  # Otherwise it was a simulation.
    finds_aspects: bool
    sample: bool  # Whether its data was the bundled sample.
    benchmarks: list[str]
    base_data: list[str] = []  # A base's data sets. Without any of these three, it had users' own.
    privacy: PrivateRun | None
    public_start: bool  # Whether it first trained on MAMS and DMASTE, as release 0.2 did.
    word_tables: bool  # Whether split mode was free to train them.


# The runs from first to last. None stands for training that is not recorded, and "distilled" for a
# student's taking the place of the model so far.
Lineage = list[TrainingRun | Literal["distilled"] | None]


class Manifest(BaseModel):
    """The content of model.json."""

    polarities: tuple[str, ...]  # The task's classes, in the order of the logits.
    preset: str
    pooling: Pooling
    aspect_segment: bool
    max_length: MaxLength
    memory: Memory
    memory_class: str | None  # A name to show. A folder never makes us import anything.
    temperature: float = Field(gt=0, allow_inf_nan=False)
    learnt_from: TrainingTexts | None  # None if it is not recorded.
    hold_out: HoldOut  # How its training divided the files.
    extraction: Extraction | None  # None unless the model finds aspects.
    base_encoder: BaseEncoder | None  # None if it is unknown or a folder, as a model holds no path.
    lineage: Lineage = Field(min_length=1)
    student_word_tables: bool = False  # Whether it is a student whose word tables were trained.
    languages: list[str] | None  # ISO 639 codes. [] stands for any, and None for its tokenizer's.
    training_files: list[TrainingFile]  # Only simulations record theirs.
    graph: Graph | None = None
    sha256: dict[_RelativePath, str]

    def architecture(self) -> dict[str, object]:
        """Return the settings that give a new model this one's shape, and its preset."""
        keys = {"preset", "pooling", "aspect_segment", "max_length", "memory"}
        return self.model_dump(include=keys) | ({"find_aspects": True} if self.extraction else {})

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, FORMAT_VERSION, self)

    @classmethod
    def read(cls, folder: Path) -> Self:
        file = check_nameable(folder) / MANIFEST
        if not file.is_file():
            raise AbsaError(
                f"{folder} is not a model folder: it has no {MANIFEST}. "
                "Name the model folder of a finished run, such as runs/paper/model."
            )
        return read_json(file, FORMAT_VERSION, cls, _REMEDY, _migrate)

    def check_files(self, folder: Path, remedy: str = _REMEDY) -> None:
        """Refuse a `folder` in which a file is missing, or differs from its checksum."""
        for name in dict.fromkeys([*self.sha256, HEAD]):
            if not (folder / name).is_file() or sha256_of(folder / name) != self.sha256.get(name):
                raise AbsaError(f"{folder / name} is missing or damaged. {remedy}")


def model_folder(folder: Path) -> Path:
    """Return the model folder in a run's `folder`, or else `folder` itself."""
    return folder / "model" if (folder / "model").is_dir() else folder


def model_files(folder: Path) -> list[Path]:
    """List all that is read from a model folder, or from the run folder around one."""
    folder = model_folder(folder)
    return [folder / name for name in (MANIFEST, *Manifest.read(folder).sha256)]


def card_files(folder: Path) -> list[Path]:
    """List the card of a model folder, or of the run folder around one, if it has a card."""
    file = model_folder(folder) / CARD
    return [file] if file.is_file() else []


def check_task(folder: Path, manifest: Manifest, classes: tuple[str, ...]) -> None:
    """Refuse a model that predicts other `classes`."""
    if manifest.polarities != classes:
        raise AbsaError(
            f"{folder} predicts {', '.join(manifest.polarities)}, and so is for another task. "
            f"Name a model that predicts {', '.join(classes)}."
        )


def check_graph(folder: Path, manifest: Manifest, precision: str) -> None:
    """Refuse a model that cannot run in this `precision` without torch."""
    if not manifest.graph:
        raise AbsaError(
            f"{folder} has no graph, and so needs torch. Add one with `absa-fl optimize`, which "
            "the full install has."
        )
    if not manifest.graph.runs(precision):
        raise AbsaError(f"This model needs torch for {precision}. Use --precision auto.")


def check_finds_aspects(extraction: Extraction | None) -> Extraction:
    """Return a model's `extraction`, or refuse a model that has none."""
    if extraction is None:
        raise AbsaError(
            "This model judges the aspects that you name, and cannot find any. Train one with "
            "--find-aspects, which can --start-from this one."
        )
    return extraction


def check_reads_categories(extraction: Extraction, categories: Categories | None) -> Categories:
    """Return the list to file opinions under: the user's `categories`, or else the model's own."""
    if categories and not extraction.reads_categories:
        raise AbsaError(
            "This model has not learnt to read categories. Use the model `base`, or train one that "
            "starts from it with --start-from base."
        )
    return extraction.categories if categories is None else categories


def check_threshold(threshold: float | None) -> float | None:
    """Return the least confidence that a user asks of an aspect, if it is in range."""
    is_number = isinstance(threshold, int | float)
    if threshold is not None and not (is_number and _LOWEST_THRESHOLD <= threshold <= 1):
        raise AbsaError(
            f"The threshold is a confidence from {_LOWEST_THRESHOLD} to 1, and not {threshold!r}."
        )
    return threshold


def manifest_of_encoder(encoder: str | None) -> Manifest | None:
    """Return the manifest of the trained model that an encoder's name leads to, if there is one."""
    if encoder and (path := Path(encoder).expanduser()).is_dir():
        folder = path.resolve().parent if path.resolve().name == ENCODER else model_folder(path)
        return Manifest.read(folder) if (folder / MANIFEST).is_file() else None
    return None


def lineage_of_encoder(encoder: str | None) -> Lineage | None:
    """Return the runs behind an encoder, or None unless it is that of a trained model."""
    manifest = manifest_of_encoder(encoder)
    return manifest.lineage if manifest else None


def training_runs(lineage: Lineage) -> list[TrainingRun | None]:
    """Return the runs that trained on labelled data."""
    return [run for run in lineage if run != "distilled"]


def unaccounted_training(
    lineage: Lineage, deployed: bool, public_data: Collection[str] = ()
) -> str | None:
    """Describe a part of a `lineage` that may have learnt a run's texts outside its epsilon.

    A simulation's texts may be `public_data`: the names of benchmarks, or "sample". A `deployed`
    node's ledger has the private runs on separate machines, and lacks those that were simulated.
    """
    for run in lineage:
        if run is None:
            return "has had training that it does not record"
        if run == "distilled":
            return "is a student, which has learnt its unlabelled text without noise"
        public = {*run.benchmarks, *["sample"] * run.sample, *run.base_data}
        if public and public.isdisjoint(public_data):
            continue
        if not (run.privacy and run.privacy.every_node):
            return f"has learnt {'this data' if public else 'the data of a site'} without noise"
        if deployed and not run.deployed:
            return "has spent epsilon in a simulation, which no ledger has counted"
    return None


def start_refusal(doubt: str) -> str:
    """Word why a private run refuses its start. `doubt` is from `unaccounted_training`."""
    return (
        f"The model that this run starts from {doubt}, so the epsilon might not hold for the "
        "finished one. Start from the base, or from the model of a private run. If it has "
        "never learnt from these texts, their owner can say so with --unrelated-start."
    )


def spent_before(settings: Settings) -> list[PrivateRun]:
    """Return the start's private runs that may have used a simulation's texts.

    An owner's ledger counts such runs, but a simulation's begins at 0.
    """
    if settings.federation.deployed or settings.protection.unrelated_start:
        return []
    runs = training_runs(lineage_of_encoder(settings.model.encoder) or [])
    return [run.privacy for run in runs if run and run.privacy]


def _migrate(stored: dict[str, Any], version: int) -> None:
    """Fill in what an earlier model.json lacks, with None for what it cannot know."""
    if version < 2:
        stored |= {"learnt_from": None, "hold_out": "by-count"}
    for key in ("extraction", "base_encoder", "languages"):
        stored.setdefault(key, None)
    stored.setdefault("aspect_segment", True)
    stored.setdefault("training_files", [])
    stored["lineage"] = stored.get("lineage") or [None]
    for run in stored["lineage"]:
        if isinstance(run, dict):
            run.setdefault("privacy", None)
            run.setdefault("public_start", False)
            run.setdefault("word_tables", not run["secure"])
    stored["student_word_tables"] = stored["lineage"][-1] == "distilled"
