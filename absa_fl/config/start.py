"""Whether a private run's start could already know its texts. A claim covers all of a lineage."""

from collections.abc import Collection
from pathlib import Path

from absa_fl.config.manifest import (
    ENCODER,
    MANIFEST,
    Lineage,
    Manifest,
    PrivateRun,
    model_folder,
    runs_of,
)
from absa_fl.config.settings import Settings


def start_refusal(doubt: str) -> str:
    return (
        f"The model that this run starts from {doubt}, so the epsilon might not hold for the "
        "finished one. Start from the plain encoder, or from the model of a private run. If it has "
        "never learnt from these texts, their owner can say so with --unrelated-start."
    )


def manifest_of(encoder: str | None) -> Manifest | None:
    """Return the manifest of the trained model that an encoder's name leads to, if there is one."""
    if encoder and (path := Path(encoder).expanduser()).is_dir():
        folder = path.resolve().parent if path.resolve().name == ENCODER else model_folder(path)
        return Manifest.read(folder) if (folder / MANIFEST).is_file() else None
    return None


def lineage_of(encoder: str | None) -> Lineage | None:
    """Return the runs behind an encoder, or None unless it is that of a trained model."""
    manifest = manifest_of(encoder)
    return (manifest.lineage or [None]) if manifest else None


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
        public = {*run.benchmarks, *["sample"] * run.sample}
        if public and public.isdisjoint(public_data):
            continue
        if not (run.privacy and run.privacy.every_node):
            return f"has learnt {'this data' if public else 'the data of a site'} without noise"
        if deployed and not run.deployed:
            return "has spent epsilon in a simulation, which no ledger has counted"
    return None


def spent_before(settings: Settings) -> list[PrivateRun]:
    """Return the start's private runs that may have used a simulation's texts.

    An owner's ledger counts such runs, but a simulation's begins at 0.
    """
    if settings.federation.deployed or settings.protection.unrelated_start:
        return []
    runs = runs_of(lineage_of(settings.model.encoder))
    return [run.privacy for run in runs if run and run.privacy]
