"""A simulated run, for the command line and for Python alike."""

from typing import Any

from absa_fl.config.settings import Settings
from absa_fl.data.check import missing_classes
from absa_fl.data.datasets import read_splits
from absa_fl.data.pinned import pinned_files
from absa_fl.privacy.redaction import read_terms
from absa_fl.runs.datasets import datasets_of
from absa_fl.runs.folder import RunFolder
from absa_fl.runtime.environment import data_folder, download_host
from absa_fl.terminal import console


def simulate(settings: Settings, download: bool) -> dict[str, Any]:
    """The content of metrics.json."""
    folder = RunFolder(settings.out)
    folder.check_free(settings)
    if not (settings.resume and folder.metrics.exists()):
        check_files(settings)
    if download:
        fetch_data(benchmarks=not settings.data)
    if settings.benchmark:
        datasets_of(settings)  # Refuses here what a node would refuse later.
    if settings.engine == "ray":
        from absa_fl.launch.on_ray import run_on_ray

        run_on_ray(settings)
    else:
        from absa_fl.launch.embedded import run_embedded

        run_embedded(settings)
    return folder.read_metrics()


def fetch_data(benchmarks: bool) -> None:
    from absa_fl.data.download import fetch

    files = pinned_files("benchmarks") if benchmarks else []
    fetch(files + pinned_files("topic_corpus"), data_folder(), download_host())


def check_files(settings: Settings) -> None:
    """The nodes would find the same faults, but later, and they may not quote the files."""
    if settings.redact_terms:
        read_terms(settings.redact_terms)
    if settings.data:
        for dataset in datasets_of(settings)[1]:
            for warning in missing_classes(dataset.name, read_splits(dataset)):
                console.warn(warning)
