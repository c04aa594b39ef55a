"""The `absa-fl serve` command."""

import ipaddress
from typing import Annotated

from typer import Option

from absa_fl.config import flags
from absa_fl.config.manifest import check_finds_aspects, check_reads_categories, check_threshold
from absa_fl.core.address import IP, Address, open_port
from absa_fl.core.errors import AbsaError
from absa_fl.inference.command_io import CategoriesFlag, ModelFlags, read_categories_flag
from absa_fl.service.access import TOKEN_VARIABLE, Access
from absa_fl.service.limits import Limits


def serve(
    model: flags.Model,
    port: Annotated[int, Option(min=0, max=2**16 - 1, help="0 takes any free one.")] = 8000,
    host: Annotated[
        str,
        Option(help=f"The IP address to listen on. Any but loopback needs ${TOKEN_VARIABLE}."),
    ] = "127.0.0.1",
    no_token: Annotated[
        bool, Option("--no-token", help="Answer whoever reaches the port, without a token.")
    ] = False,
    queue: Annotated[
        int, Option(min=1, help="How many requests may wait for the model. More get 503.")
    ] = Limits.queued_requests,
    categories: CategoriesFlag = None,
    threshold: flags.Threshold = None,
    context: flags.Context = "auto",
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    memory_class: flags.MemoryClass = None,
) -> None:
    """Answer `predict` and `extract` over HTTP, and show a page on which to try the model.

    MODEL is a run's folder, or the model folder in it.
    """
    ip = _parse_host(host)
    access = Access.of(ip, no_token)
    listed = read_categories_flag(categories)
    named_model = ModelFlags(model, device, precision, memory_class, context)
    manifest = named_model.manifest()
    if check_threshold(threshold) or listed:
        check_reads_categories(check_finds_aspects(manifest.extraction), listed)

    # The port is opened first, so that a busy one is reported before the model loads.
    with open_port(Address(str(ip), port), "--port", "Give another --host") as listening:
        from absa_fl.service.batcher import ServedModel
        from absa_fl.service.server import serve_until_stopped

        limits = Limits(queued_requests=queue)
        served = ServedModel(named_model.load(), threshold, listed)
        serve_until_stopped(served, listening, access, limits)


def _parse_host(host: str) -> IP:
    """Read `--host`. A name could stand for any address, so only localhost is taken."""
    try:
        return ipaddress.ip_address("127.0.0.1" if host == "localhost" else host.strip("[]"))
    except ValueError:
        raise AbsaError(
            f"--host: {host!r} is not an IP address. Give one of this machine, such as "
            "127.0.0.1, or 0.0.0.0 for all of them."
        ) from None
