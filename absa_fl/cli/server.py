"""`absa-fl server`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from absa_fl.cli.output import JsonFlag, result_output
from absa_fl.cli.run_flags import with_run_flags
from absa_fl.config.resolve import resolve_settings
from absa_fl.deployment.address import Address
from absa_fl.errors import AbsaError


@with_run_flags
def server(
    given: dict[str, Any],
    config: Path | None,
    folder: Path,
    nodes: Annotated[int | None, Option(help="Needed to start. Default: all invited.")] = None,
    min_nodes: Annotated[int | None, Option(help="Needed to go on. Default: half.")] = None,
    node_timeout: Annotated[
        float | None, Option(help="Seconds before the run goes on without a node.")
    ] = None,
    wait: Annotated[float | None, Option(help="Seconds before too few nodes end the run.")] = None,
    listen: Annotated[
        str | None, Option(help="HOST:PORT on this machine, if a router forwards the address.")
    ] = None,
    download: Annotated[
        bool, Option("--download", help="Fetch the topic corpus and the public start's data.")
    ] = False,
    data: Annotated[list[Path] | None, Option(hidden=True)] = None,  # To say where it belongs.
    as_json: JsonFlag = False,
) -> None:
    """Train with nodes on other machines.

    FOLDER is from `absa-fl federation init`.
    """
    from absa_fl.deployment.folder import FederationFolder

    federation = FederationFolder(folder)
    if not (invited := len(federation.roster().contributors)):
        raise AbsaError(
            f"Too few nodes: {folder} has none with data. Use `absa-fl federation add`."
        )
    settings = resolve_settings(given, config, invited)
    local = Address.parse(listen, "--listen") if listen else None

    from absa_fl.launch.server import serve

    with result_output(as_json) as emit:
        emit(serve(federation, settings, local, download))
