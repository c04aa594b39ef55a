"""The presets' and a student's rates of prediction, side by side in one process."""

import random
import time
from collections.abc import Sequence

from absa_fl.api import Model
from absa_fl.config.presets import STUDENT
from absa_fl.config.resolve import resolve_settings
from absa_fl.core import console
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from absa_fl.model.hardware import choose_device
from absa_fl.training.topics import topics_for
from benchmarks.speed.contest import spread
from benchmarks.speed.workload import as_loaded, machine, pooled_examples


def compare(names: Sequence[str], examples: int, rounds: int) -> None:
    """Time `Model.predict` on the same examples in turn. The first round is not counted."""
    pool, chance, device = pooled_examples(), random.Random(0), choose_device("cpu")
    models = {(name, one): _untrained(name, one) for name in names for one in ("fp32", "int8")}
    rates: dict[tuple[str, str], list[float]] = {key: [] for key in models}
    for _ in range(rounds + 1):
        asked = [(one.text, one.aspect, one.start) for one in chance.choices(pool, k=examples)]
        for key, model in models.items():
            began = time.perf_counter()
            model.predict(asked)
            rates[key].append(examples / (time.perf_counter() - began))
    console.say(machine(device))
    console.show_table(
        ["examples/s", "fp32", "int8"],
        [[name, *(spread(rates[name, one][1:], 1) for one in ("fp32", "int8"))] for name in names],
    )


def _untrained(name: str, precision: str) -> Model:
    """Return a model of the preset's shape, which takes as long as a trained one."""
    settings = resolve_settings(STUDENT if name == "student" else {"preset": name}).model
    bundle = ModelBundle.start(load_encoder(settings.encoder), topics_for(settings, 0), settings, 0)
    return as_loaded(bundle, "cpu", precision)
