"""A simulated run, for the command line and for Python alike."""

from absa_fl.config.datasets import datasets_of
from absa_fl.config.manifest import manifest_of, start_refusal, unaccounted_training
from absa_fl.config.settings import Settings
from absa_fl.core import events
from absa_fl.core.environment import data_folder, download_host
from absa_fl.core.errors import AbsaError
from absa_fl.data.check import missing_classes, unknown_labels
from absa_fl.data.datasets import read_splits, split_examples, training_files
from absa_fl.data.pinned import pinned_files
from absa_fl.privacy.redaction import read_terms
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import Metrics
from absa_fl.runs.tracking import check_tracker
from topic_model.topics import Topics


def simulate(settings: Settings, download: bool) -> Metrics:
    """Run it, or what is left of it, and return its results. cross_validation.py adds `folds`."""
    folder = RunFolder(settings.output.out)
    folder.check_free(settings)
    check_tracker(settings.output)
    if not (finished := settings.output.resume and folder.metrics.exists()):
        check_files(settings)
    finds_aspects = settings.model.find_aspects
    if download:
        private_start = bool(settings.protection.epsilon) and not settings.model.start_from
        fetch_data(
            not settings.datasets.data, finds_aspects, private_start or settings.public_start
        )
    if settings.datasets.benchmark or (finds_aspects and not finished):
        datasets_of(settings)  # Refuses here what a node would refuse later.
    if settings.protection.epsilon and not finished:
        _check_start(settings)
    if settings.federation.engine == "ray":
        from absa_fl.simulation.on_ray import run_on_ray

        run_on_ray(settings)
    else:
        from absa_fl.simulation.embedded import run_embedded

        run_embedded(settings)
    return Metrics.read(folder.metrics)


def fetch_data(benchmarks: bool, spans: bool = False, public_start: bool = False) -> None:
    from absa_fl.data.pinned import fetch

    files = pinned_files("benchmarks") if benchmarks else []
    files += pinned_files("spans") if benchmarks and spans else []
    files += pinned_files("public_start") if public_start else []
    fetch(files + pinned_files("topic_corpus"), data_folder(), download_host())


def check_files(settings: Settings) -> None:
    """Find faults in the files now. Nodes would find them later, and may not quote the files."""
    if settings.protection.redact_terms:
        read_terms(settings.protection.redact_terms)
    if settings.datasets.data:
        for dataset in datasets_of(settings).datasets:
            lacking = missing_classes(dataset.name, split_examples(dataset))
            for warning in unknown_labels(dataset) + lacking:
                events.warn(warning)


def check_folds(settings: Settings, folds: int) -> None:
    """Refuse a file with too few texts for so many folds."""
    for dataset in datasets_of(settings.in_folds(folds)[0]).datasets:
        read_splits(dataset)


def _check_start(settings: Settings) -> None:
    """Refuse a private run whose start or topics may have learnt its texts without noise."""
    (source, datasets), model = datasets_of(settings), settings.model
    origins = Topics.load(model.topics).origin.split(", ") if model.topics else []
    if own := [path for path in settings.datasets.data if path.name in origins]:
        raise AbsaError(
            f"The topics list the words of {own[0].name}, so the epsilon would not hold for the "
            "finished model. Drop --topics, or train them on public text."
        )
    if not (earlier := manifest_of(model.encoder)):
        return
    learnt = {digest for file in earlier.training_files for digest in file.digests}
    for dataset in datasets:
        if any(learnt.intersection(file.digests) for file in training_files(dataset, False)):
            raise AbsaError(
                f"The model that this run starts from has learnt {dataset.name} without noise, so "
                "the epsilon would not hold for the finished one. Start from the plain encoder."
            )
    public = {"own": [], "sample": ["sample"]}.get(source, [one.name for one in datasets])
    doubt = unaccounted_training(earlier.lineage or [None], deployed=False, public_data=public)
    if doubt and not settings.protection.unrelated_start:
        raise AbsaError(start_refusal(doubt))
