"""`absa-fl serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.config import flags
from absa_fl.config.manifest import Manifest, check_finds_aspects, check_threshold, model_folder
from absa_fl.config.own_code import class_of
from absa_fl.service.access import TOKEN_VARIABLE, Access, ip_address, open_port
from absa_fl.service.limits import Limits


def serve(
    model: Path,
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
    threshold: flags.Threshold = None,
    context: flags.Context = "auto",
    device: flags.Device = "auto",
    precision: flags.Precision = "fp32",
    memory_class: flags.MemoryClass = None,
) -> None:
    """Answer `predict` and `extract` over HTTP, and show a page on which to try the model.

    MODEL is a run's folder, or the model folder in it.
    """
    address = ip_address(host)
    access = Access.of(address, no_token)
    manifest = Manifest.read(model_folder(model))
    if check_threshold(threshold):
        check_finds_aspects(manifest.extraction)

    with open_port(address, port) as listening:  # A busy port shows before the model loads.
        from absa_fl.inference.predictor import Predictor
        from absa_fl.service.batcher import ServedModel
        from absa_fl.service.server import serve_until_stopped

        predictor = Predictor.load(model, device, precision, class_of(memory_class), context)
        limits = Limits(queued_requests=queue)
        serve_until_stopped(ServedModel(predictor, threshold), listening, access, limits)
