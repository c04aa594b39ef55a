"""Training a model that finds opinions, beside the grouped `Trainer` on a token classifier.

The peer has the same encoder, frozen parts, adapters, batch size and precision. It has one head
where absa-fl has eight, and no messages or masks.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from absa_fl.config.datasets import datasets_of
from absa_fl.config.presets import secure_rank
from absa_fl.config.resolve import resolve_settings
from absa_fl.config.settings import SecureSettings, Settings
from absa_fl.model.adapters import usual_frozen_layers
from absa_fl.model.encoder import length_limit, load_encoder
from absa_fl.reproduction.small_sites_data import check_present, one_trade
from benchmarks.speed.contest import Contender, hold, show_results
from benchmarks.speed.pacing import JobExample
from benchmarks.speed.workload import Workload, pooled_documents, sizes

_SITES = 3
_LINES = 184  # At each site. An epoch is then one round of twelve steps.


def time_base(given: dict[str, Any], rounds: int, steps: int) -> None:
    """Time so many `steps` of the base's run in each turn."""
    with TemporaryDirectory() as out:
        work = _workload(resolve_settings(given | {"out": out}))
        job, grouped = (work.training_job(rounds + 1, steps, one) for one in (False, True))
        contenders = {
            "absa-fl": Contender("ours", "federated", job),
            "Trainer, grouped": Contender("peer_transformers", "token_trainer", grouped),
        }
        show_results(hold(contenders, work.limit(job, 3), sizes(job), Path(out)), "absa-fl")


def time_secure_rounds(given: dict[str, Any], rounds: int) -> None:
    """Time an epoch of three sites' course reviews in each turn."""
    check_present()
    with TemporaryDirectory() as out:
        sites = [site.first(_LINES) for site in one_trade()[:_SITES]]
        run = {"mode": "secure", "find_aspects": True, "start_from": "none", "epochs": rounds + 1}
        data = {"data": [site.write(Path(out, site.name)) for site in sites], "dev_share": 0}
        work = _workload(resolve_settings(given | run | data | {"out": out}))
        job = work.epochs_job(rounds + 1, _SITES)
        contenders = {
            "absa-fl": Contender("ours", "secure_epochs", job),
            "Trainer, grouped": Contender("peer_transformers", "token_trainer", job),
        }
        show_results(hold(contenders, None, sizes(job), Path(out)), "absa-fl")


def _workload(settings: Settings) -> Workload:
    encoder, tokenizer = load_encoder(settings.model.encoder)
    settings = settings.updated(max_length=length_limit(encoder, settings.model.max_length))
    datasets = datasets_of(settings).datasets
    texts = [row.text for row in pooled_documents(datasets, settings.federation.nodes)]
    if isinstance(mode := settings.mode, SecureSettings):  # The peer needs these too.
        rank, frozen = secure_rank(len(texts)), usual_frozen_layers(encoder)
        settings = replace(settings, mode=replace(mode, rank=rank, frozen_layers=frozen))
    tokens = tokenizer(texts, truncation=True, max_length=settings.model.max_length)["input_ids"]
    examples: list[JobExample] = [(text, "", None, 0) for text in texts]
    work = Workload(settings, encoder.config, examples, np.array([*map(len, tokens)]))
    work.announce(f"{len(texts):,} sentences")
    return work
