"""All that a tracker is told. None of it is a path, an example or the name of anyone's data."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean

from absa_fl._version import __version__
from absa_fl.config.flat import FlatSettings
from absa_fl.config.settings import Settings
from absa_fl.runs.figures import figures
from absa_fl.tasks.metrics import Scores
from absa_fl.validation import key_of

# Settings are listed one by one, so that a new one is private until it is added here.
_SHARED = (
    "preset mode engine nodes seed find_aspects pooling max_length memory dropout epochs patience "
    "max_steps batch_size learning_rate layer_decay warmup weight_decay clip_norm rank round_steps "
    "server_rate proximal_mu benchmark dev_share partition redact label_epsilon device precision "
    "update_bits epsilon delta private_steps sampling_rate private_rate aspect_segment "
    "frozen_layers frozen_a public_start train_word_tables epsilon_runs"
).split()


def parameters(settings: Settings) -> dict[str, str]:
    """Return the settings that are numbers or fixed choices, and an encoder on the hub."""
    shared = _SHARED + ["encoder"] * (not Path(settings.model.encoder).is_absolute())
    values = FlatSettings.of(settings).model_dump(include={*shared}, exclude_none=True)
    return {"absa-fl": __version__} | {key_of(name): str(one) for name, one in values.items()}


def shown_names(settings: Settings, source: str, datasets: Iterable[str]) -> dict[str, str]:
    """Return the name under which each data set's scores are tracked.

    A user's own data sets are numbered in the order of their names. On a server they belong to
    other owners, so they get no name and only their mean is tracked.
    """
    if settings.federation.deployed:
        return {}
    numbered = enumerate(sorted(datasets), start=1)
    return {name: f"dataset-{number}" if source == "own" else name for number, name in numbered}


def score_values(
    group: str, scores: Mapping[str, Scores | None], names: Mapping[str, str]
) -> dict[str, float]:
    """Return the data sets' scores under keys such as dev/LAP14/macro_f1, and their mean F1."""
    scored = {name: one for name, one in scores.items() if one}
    values = {f"{group}/mean_f1": fmean(one.f1 for one in scored.values())} if scored else {}
    for name in scored.keys() & names.keys():
        values |= {
            f"{group}/{names[name]}/{key}": one for key, one in figures(scored[name]).items()
        }
    return values
