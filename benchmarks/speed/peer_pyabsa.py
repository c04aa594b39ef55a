"""PyABSA as a contender, in an environment of its own. BERT_SPC is its lightest model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.speed.pacing import Job, Pacer


@contextmanager
def _offline() -> Iterator[None]:
    # It asks several hosts for notices, versions and data sets, and has no switch against that.
    # The encoder is in the cache by now.
    os.environ |= {"HF_HUB_OFFLINE": "1", "GIT_ALLOW_PROTOCOL": "none"}
    import requests

    with patch.object(requests.Session, "request", side_effect=requests.ConnectionError):
        yield


@_offline()
def trainer(job: Job, pacer: Pacer) -> None:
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


@_offline()
def extractor(job: Job, pacer: Pacer) -> None:
    """FAST_LCF_ATEPC, after one short epoch. It reads 80 tokens, so it is given sentences."""
    from pyabsa import AspectTermExtraction as atepc

    (folder := Path("atepc_datasets", "reviews")).mkdir(parents=True)
    blocks = job.settings["tagged"].split("\n\n")
    for split, held in (("train", blocks), ("test", blocks[:16])):
        (folder / f"reviews.{split}.dat.atepc").write_text("\n\n".join(held), encoding="utf-8")
    config: Any = atepc.ATEPCConfigManager.get_atepc_config_english()
    config.model = atepc.ATEPCModelList.FAST_LCF_ATEPC
    config.pretrained_bert, config.spacy_model = job.settings["encoder"], "blank:en"
    config.num_epoch, config.learning_rate = 1, 2e-4
    config.cache_dataset, config.log_step = False, -1
    trained = atepc.ATEPCTrainer(config, str(folder), checkpoint_save_mode=0, auto_device="cpu")
    model = trained.load_trained_model()

    def extract(rows: list[int], size: int) -> int:
        texts = [one for row in rows for one in job.settings["sentences"][row]]
        results = model.predict(texts, save_result=False, print_result=False, eval_batch_size=size)
        return sum(len(one["aspect"]) for one in results)

    pacer.run_extractor(extract)
