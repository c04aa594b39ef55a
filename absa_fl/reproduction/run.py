"""Trains what is missing of the papers' grid."""

from collections.abc import Sequence

from absa_fl.config.datasets import benchmarks
from absa_fl.core import events
from absa_fl.core.environment import data_folder
from absa_fl.core.errors import AbsaError, Interrupted
from absa_fl.data.pinned import is_present
from absa_fl.reproduction.grid import Cell
from absa_fl.runs.metrics import Metrics
from absa_fl.simulation.run import download_data, simulate


def finish_grid(cells: Sequence[Cell], download: bool) -> None:
    """Train each of the runs that has not finished."""
    if download:
        download_data(cells[0].settings)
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


def _refuse_the_sample(cells: Sequence[Cell], left: Sequence[Cell]) -> None:
    """Refuse a grid where the bundled sample stands in for the benchmarks or the topic corpus."""
    benchmarks()  # It raises an error if they are missing.
    models = [cell.settings.model for cell in left]
    if any(model.memory != "off" and not model.topics for model in models):
        _check_topic_corpus()
    for cell in cells:
        if cell not in left and Metrics.read(cell.folder.metrics).data.source != "benchmarks":
            raise AbsaError(
                f"The run in {cell.folder.path} is not on the benchmarks. Move it, or give "
                "another --out."
            )


def _check_topic_corpus() -> None:
    if not is_present("topic_corpus", data_folder()):
        raise AbsaError(
            f"There is no topic corpus in {data_folder()}, and the bundled sample cannot stand in "
            "for it. Add --download."
        )
