"""`absa-fl simulate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from absa_fl.config import flags
from absa_fl.config.flags import with_run_flags
from absa_fl.config.resolve import resolve_settings
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.data.reading_flags import with_reading_flags


@with_run_flags
@with_reading_flags(labelled=True)
def simulate(
    given: dict[str, Any],
    config: Path | None,
    nodes: Annotated[int | None, Option(help="Default: one for each data set.")] = None,
    data: flags.Data = None,
    benchmark: Annotated[str | None, Option(help="Only LAP14, REST14 or TWITTER.")] = None,
    dev_share: Annotated[
        float | None, Option(help="Held out to choose the epoch: 0.1. 0 trains on all.")
    ] = None,
    folds: Annotated[
        int | None, Option(help="Then cross-validate on all rows, and compare with training alone.")
    ] = None,
    partition: Annotated[
        str | None, Option(help="Spread the pooled data over the nodes: iid or dirichlet:ALPHA.")
    ] = None,
    redact: flags.Redact = False,
    redact_terms: flags.RedactTerms = None,
    label_epsilon: flags.LabelEpsilon = None,
    epsilon: flags.Epsilon = None,
    delta: flags.Delta = None,
    epsilon_runs: flags.EpsilonRuns = None,
    unrelated_start: flags.UnrelatedStart = False,
    shared_noise: flags.SharedNoise = False,
    download: flags.Download = False,
    engine: Annotated[str | None, Option(help="embedded (default) or ray.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a federation on this machine."""
    settings = resolve_settings(given, config)

    from absa_fl.simulation.experiment import simulate_with_folds

    with result_output(as_json) as emit:
        emit(simulate_with_folds(settings, download))
