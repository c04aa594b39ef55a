"""Trains the runs of a grid that have not finished."""

from collections.abc import Sequence

from absa_fl.data.pinned import is_present
from absa_fl.errors import AbsaError, Interrupted
from absa_fl.launch.simulation import fetch_data, simulate
from absa_fl.reproduction.grid import Cell
from absa_fl.runs.datasets import benchmarks
from absa_fl.runs.schema import Metrics
from absa_fl.runtime import events
from absa_fl.runtime.environment import data_folder


def finish(cells: Sequence[Cell], download: bool) -> None:
    if download:
        fetch_data(benchmarks=True, public_start=cells[0].settings.public_start)
    left = [cell for cell in cells if not cell.folder.metrics.exists()]
    _refuse_the_sample(cells, left)
    events.info(
        f"Grid     {len(cells) - len(left)} of {len(cells)} runs are finished, in "
        f"{cells[0].folder.path.parent}"
    )
    for number, cell in enumerate(left, start=1):
        events.info(f"\nStarting {cell.folder.path.name}, {number} of {len(left)}")
        try:
            simulate(cell.settings, download=False)
        except Interrupted as stop:
            raise Interrupted(f"{stop}\nThe same command again continues the whole grid.") from stop
        cell.folder.checkpoint.unlink(missing_ok=True)  # Four fifths of the folder.


def check_topic_corpus() -> None:
    if not is_present("topic_corpus", data_folder()):
        raise AbsaError(
            f"There is no topic corpus in {data_folder()}, and the bundled sample cannot stand in "
            "for it. Add --download."
        )


def _refuse_the_sample(cells: Sequence[Cell], left: Sequence[Cell]) -> None:
    benchmarks()
    needs_topics = any(
        one.settings.model.memory != "off" and not one.settings.model.topics for one in left
    )
    if needs_topics:
        check_topic_corpus()
    for cell in cells:
        if cell not in left and Metrics.read(cell.folder.metrics).data.source != "benchmarks":
            raise AbsaError(
                f"The run in {cell.folder.path} is not on the benchmarks. Move it, or give "
                "another --out."
            )
