"""The data sets that a simulation's settings name."""

from dataclasses import replace

from absa_fl.config.settings import Settings
from absa_fl.data.datasets import DataSet, Fold, FoundDataSets, find_datasets
from absa_fl.data.marked_datasets import with_spans
from absa_fl.data.options import with_hidden_rows
from absa_fl.errors import AbsaError
from absa_fl.runtime.environment import data_folder


def benchmarks() -> list[DataSet]:
    source, datasets = find_datasets((), data_folder())
    if source != "benchmarks":
        raise AbsaError(
            f"There are no benchmarks in {data_folder()}, and the bundled sample cannot stand in "
            "for them. Add --download, or set ABSA_FL_DATA to their folder."
        )
    return datasets


def datasets_of(settings: Settings) -> FoundDataSets:
    """Return the data sets that a simulation's nodes divide among themselves."""
    named = settings.datasets
    source, datasets = find_datasets(named.data, data_folder(), named.options_for)
    if named.benchmark:
        datasets = [one for one in benchmarks() if one.name == named.benchmark]
    if settings.model.find_aspects:
        source, datasets = with_spans(FoundDataSets(source, datasets), data_folder())
    if source == "own":
        datasets = [replace(one, hold_out=settings.federation.hold_out) for one in datasets]
    if settings.protection.data_rules == 1:
        datasets = [replace(one, options=with_hidden_rows(one.options)) for one in datasets]
    fold = Fold(named.fold, named.folds) if named.fold and named.folds else None
    datasets = [replace(one, dev_share=named.dev_share, fold=fold) for one in datasets]
    return FoundDataSets(source, datasets)
