"""One simulated run, and the checks that find faults before it trains."""

from absa_fl.config.datasets import datasets_of
from absa_fl.config.manifest import (
    Manifest,
    manifest_of_encoder,
    start_refusal,
    unaccounted_training,
)
from absa_fl.config.settings import Settings
from absa_fl.core import events
from absa_fl.core.environment import data_folder, download_host
from absa_fl.core.errors import AbsaError
from absa_fl.data.base_data import public_files
from absa_fl.data.check import missing_class_warnings, unknown_label_warnings
from absa_fl.data.datasets import read_splits, split_examples, training_files
from absa_fl.data.pinned import Group, fetch, pinned_files
from absa_fl.privacy.redaction import read_terms
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import Metrics
from absa_fl.runs.tracking import check_tracker
from absa_fl.training.base_cache import base_for
from topic_model.topics import Topics


def simulate(settings: Settings, download: bool) -> Metrics:
    """Train the run, or what is left of it, and return its results. This ignores `folds`."""
    folder = RunFolder(settings.output.out)
    folder.check_free(settings)
    check_tracker(settings.output)
    finished = settings.output.resume and folder.metrics.exists()
    if not finished:
        check_files(settings)
    if download:
        download_data(settings)
    if settings.datasets.benchmark or (settings.model.find_aspects and not finished):
        datasets_of(settings)  # Refuses here what a node would refuse later.
    if settings.protection.epsilon and not finished:
        _check_private_start(settings)

    # These import torch, and a fault should show before that.
    from absa_fl.simulation.engines import run_embedded, run_on_ray

    engine = run_on_ray if settings.federation.engine == "ray" else run_embedded
    engine(settings)
    return Metrics.read(folder.metrics)


def download_data(settings: Settings) -> None:
    """Fetch the public files that a run with these settings or its base reads."""
    groups: list[Group] = []
    if not settings.datasets.data:
        groups += ["benchmarks", "spans"] if settings.model.find_aspects else ["benchmarks"]
    if settings.needs_topic_corpus:
        groups.append("topic_corpus")
    files = [file for group in groups for file in pinned_files(group)]
    if settings.model.from_base == "yes" or settings.datasets.base_data == "public":
        files += public_files()
    fetch(files, data_folder(), download_host())


def check_files(settings: Settings) -> None:
    """Find faults in the files now. Nodes would find them later, and may not quote the files."""
    if settings.protection.redact_terms:
        read_terms(settings.protection.redact_terms)
    if settings.datasets.data:
        for dataset in datasets_of(settings).datasets:
            missing = missing_class_warnings(dataset.name, split_examples(dataset))
            for warning in unknown_label_warnings(dataset) + missing:
                events.warn(warning)


def check_folds(settings: Settings, folds: int) -> None:
    """Refuse a file with too few texts for so many folds."""
    for dataset in datasets_of(settings.in_folds(folds)[0]).datasets:
        read_splits(dataset)


def _check_private_start(settings: Settings) -> None:
    """Refuse a private run whose start or topics may have learnt its texts without noise."""
    (source, datasets), model = datasets_of(settings), settings.model
    origins = Topics.load(model.topics).origin.split(", ") if model.topics else []
    if files := [path for path in settings.datasets.data if path.name in origins]:
        raise AbsaError(
            f"The topics list the words of {files[0].name}, so the epsilon would not hold for the "
            "finished model. Drop --topics, or train them on public text."
        )
    earlier = manifest_of_encoder(model.encoder)
    if model.from_base == "yes" and not settings.output.resume:
        earlier = Manifest.read(RunFolder(base_for(settings).output.out).model)
    if not earlier:
        return
    learnt = {digest for file in earlier.training_files for digest in file.digests}
    for dataset in datasets:
        if any(learnt.intersection(file.digests) for file in training_files(dataset, False)):
            raise AbsaError(
                f"The model that this run starts from has learnt {dataset.name} without noise, so "
                "the epsilon would not hold for the finished one. Give --start-from none."
            )
    public = {"own": [], "sample": ["sample"]}.get(source, [dataset.name for dataset in datasets])
    doubt = unaccounted_training(earlier.lineage, deployed=False, public_data=public)
    if doubt and not settings.protection.unrelated_start:
        raise AbsaError(start_refusal(doubt))
