"""PyABSA as a contender, in an environment of its own. BERT_SPC is its lightest model."""

import os
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.speed.pacing import Job, Pacer


def trainer(job: Job, pacer: Pacer) -> None:
    # It asks several hosts for notices, versions and data sets, and has no switch against that.
    # The encoder is in the cache by now.
    os.environ |= {"HF_HUB_OFFLINE": "1", "GIT_ALLOW_PROTOCOL": "none"}
    import requests

    with patch.object(requests.Session, "request", side_effect=requests.ConnectionError):
        _train(job, pacer)


def _train(job: Job, pacer: Pacer) -> None:
    from pyabsa import AspectPolarityClassification as apc

    lines = []
    for row in (row for batch in job.batches for row in batch):
        text, aspect, start, label = job.examples[row]
        first = start or 0
        lines += [f"{text[:first]}$T${text[first + len(aspect) :]}", aspect, str(label)]
    (folder := Path("apc_datasets", "reviews")).mkdir(parents=True)
    (folder / "reviews.train.dat.apc").write_text("\n".join(lines), encoding="utf-8")

    config: Any = apc.APCConfigManager.get_apc_config_english()
    config.model = apc.APCModelList.BERT_SPC
    config.pretrained_bert = job.settings["encoder"]
    config.batch_size = job.settings["batch_size"]
    config.spacy_model = "blank:en"  # BERT_SPC reads no parse, and another would be downloaded.
    config.cache_dataset, config.log_step = False, -1
    pacer.note = f"padded to {config.max_seq_len}"
    pacer.follow_the_optimizer()
    apc.APCTrainer(config, str(folder), checkpoint_save_mode=0, auto_device="cpu")
