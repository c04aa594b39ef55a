"""The data sets that a simulation's settings name."""

from dataclasses import replace

from absa_fl.data.datasets import DataSet, Source, find_datasets
from absa_fl.environment import data_folder
from absa_fl.errors import AbsaError
from absa_fl.settings import Settings


def datasets_of(settings: Settings) -> tuple[Source, list[DataSet]]:
    source, datasets = find_datasets(settings.data, data_folder(), settings.options_for)
    if settings.benchmark:
        if source != "benchmarks":
            raise AbsaError(f"There is no {settings.benchmark} in {data_folder()}. Add --download.")
        datasets = [one for one in datasets if one.name == settings.benchmark]
    return source, [replace(one, dev_share=settings.dev_share) for one in datasets]
