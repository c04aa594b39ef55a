"""The data sets that a simulation's settings name."""

from dataclasses import replace

from absa_fl.config.settings import Settings
from absa_fl.core.environment import data_folder
from absa_fl.core.errors import AbsaError
from absa_fl.data.datasets import DataSet, Fold, FoundDataSets, find_datasets


def benchmarks(whole_texts: bool = False) -> list[DataSet]:
    source, datasets = find_datasets((), data_folder(), whole_texts=whole_texts)
    if source != "benchmarks":
        raise AbsaError(
            f"There are no benchmarks in {data_folder()}, and the bundled sample cannot stand in "
            "for them. Add --download, or set ABSA_FL_DATA to their folder."
        )
    return datasets


def datasets_of(settings: Settings) -> FoundDataSets:
    """Return the data sets that a simulation's nodes divide among themselves."""
    named, whole_texts = settings.datasets, settings.model.find_aspects
    source, datasets = find_datasets(named.data, data_folder(), named.options_for, whole_texts)
    if named.benchmark:
        datasets = [one for one in benchmarks(whole_texts) if one.name == named.benchmark]
    if source == "own":
        datasets = [replace(one, hold_out=named.hold_out) for one in datasets]
    fold = Fold(named.fold, named.folds) if named.fold and named.folds else None
    datasets = [replace(one, dev_share=named.dev_share, fold=fold) for one in datasets]
    return FoundDataSets(source, datasets)
