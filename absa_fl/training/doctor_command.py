"""`absa-fl doctor`."""

import platform
import sys
from importlib.metadata import version
from typing import Annotated

from typer import Option

from absa_fl._version import __version__
from absa_fl.config import flags
from absa_fl.core import console
from absa_fl.core.console import JsonFlag, result_output

_LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "flwr", "numpy", "httpx")


def doctor(
    device: flags.Device = "auto",
    encoder: Annotated[
        str | None, Option(help="Check this encoder's architecture. Default: BERT-base's.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Print the versions and the device, and check that it trains correctly. For bug reports."""
    import torch
    from transformers import BertConfig

    from absa_fl.model.backends.packed import can_pack
    from absa_fl.model.encoder import load_config
    from absa_fl.model.hardware import choose_device, choose_precision, hardware_name
    from absa_fl.training import self_check

    with result_output(as_json) as emit:
        versions = {"absa-fl": __version__, "python": platform.python_version()}
        versions |= {name: version(name) for name in _LIBRARIES}
        console.say(f"Versions {', '.join(map(' '.join, versions.items()))}")
        cuda, threads = torch.version.cuda, torch.get_num_threads()
        built = f"torch is built {f'for CUDA {cuda}' if cuda else 'without CUDA'}"
        console.say(f"System   {platform.platform()}, {threads} threads; {built}")

        config = load_config(encoder) if encoder else BertConfig()
        chosen = choose_device(device)
        name, precision = hardware_name(chosen), choose_precision(chosen, config)
        console.say(f"Device   {chosen.type} ({name}), {precision}")
        checks = {}
        for title, graphs in (("plain steps", False), ("CUDA graphs", True)):
            if not graphs or (chosen.type == "cuda" and can_pack(config)):
                fault = self_check.fault_in(self_check.trial_of(config, chosen, precision, graphs))
                checks[title] = f"failed ({fault})" if fault else "passed"
                console.say(f"Check    {title}: {checks[title]}")
        hardware = {"type": chosen.type, "name": name, "precision": precision, "cuda": cuda}
        system = {"versions": versions, "system": platform.platform(), "threads": threads}
        emit(system | {"device": hardware, "checks": checks})
    if set(checks.values()) != {"passed"}:
        sys.exit(1)
