"""The data sets that a simulation's settings name."""

from dataclasses import replace

from absa_fl.config.settings import BaseData, Settings
from absa_fl.core.environment import data_folder
from absa_fl.core.errors import AbsaError
from absa_fl.data.base_data import base_datasets, has_public_sets
from absa_fl.data.datasets import DataSet, Fold, FoundDataSets, find_datasets


def datasets_of(settings: Settings) -> FoundDataSets:
    """Return the data sets that a simulation's nodes divide among themselves."""
    section, whole_texts = settings.datasets, settings.model.find_aspects
    if section.base_data:
        return FoundDataSets("base", _base_datasets(section.base_data))
    source, datasets = find_datasets(section.data, data_folder(), section.options_for, whole_texts)
    if name := section.benchmark:
        datasets = [dataset for dataset in benchmarks(whole_texts) if dataset.name == name]
    if source == "own":
        datasets = [replace(dataset, hold_out=section.hold_out) for dataset in datasets]
    fold = Fold(section.fold, section.folds) if section.fold and section.folds else None
    datasets = [replace(dataset, dev_share=section.dev_share, fold=fold) for dataset in datasets]
    return FoundDataSets(source, datasets)


def benchmarks(whole_texts: bool = False) -> list[DataSet]:
    """Return the public benchmarks, which must have been downloaded."""
    source, datasets = find_datasets((), data_folder(), whole_texts=whole_texts)
    if source != "benchmarks":
        raise AbsaError(
            f"There are no benchmarks in {data_folder()}, and the bundled sample cannot stand in "
            "for them. Add --download, or set ABSA_FL_DATA to their folder."
        )
    return datasets


def _base_datasets(data: BaseData) -> list[DataSet]:
    if data == "public" and not has_public_sets(data_folder()):
        raise AbsaError(f"The base's public data is not in {data_folder()}. Add --download.")
    return base_datasets(data_folder() if data == "public" else None)
