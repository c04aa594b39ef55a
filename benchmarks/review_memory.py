"""Whether the topic memory helps a finder, if it reads the whole review and not one sentence.

    python -m benchmarks.review_memory [--seeds 2] [--epochs 2]

`quick` trains on DMASTE's four training files, without a memory and with one. The encoder reads a
sentence either way. The scores are on the dev files of all eight domains.
"""

from dataclasses import replace

import numpy as np
import torch
import typer

from absa_fl.config.resolve import resolve_settings
from absa_fl.core import console
from absa_fl.data.conventions import Conventions
from absa_fl.data.sentences import document_windows
from absa_fl.model.adapters import freeze_word_tables
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from absa_fl.model.extractor import AspectExtractor
from absa_fl.model.hardware import choose_precision, place
from absa_fl.runs.tables import points
from absa_fl.tasks.base import LabelledInputs
from absa_fl.tasks.extraction import EXTRACTION
from absa_fl.tasks.metrics import PAIRS, Scores
from absa_fl.training.loop import Recipe, fit, label_loss
from absa_fl.training.topics import topics_for
from benchmarks.opinions import DMASTE, f1, read

_TRAINED = "beauty", "electronics", "fashion", "home"


def encoded(bundle: ModelBundle, domains: tuple[str, ...], split: str) -> LabelledInputs:
    """Encode each sentence, with the topic words of its whole review."""
    reviews = [text for name in domains for text in read(f"spans/dmaste/{name}/{split}.txt")]
    reviews = [*map(Conventions.of(reviews).applied_to, reviews)]
    pairs = [(window, review.text) for review in reviews for window in document_windows(review)]
    encode = EXTRACTION.encode_labelled if split == "train" else EXTRACTION.encode_to_score
    labelled = encode(bundle.featurizer(), [window for window, _ in pairs])
    words, counts = bundle.featurizer().topic_words([review for _, review in pairs])
    return labelled._replace(inputs=replace(labelled.inputs, words=words, word_counts=counts))


def trial(memory: str, seed: int, epochs: int) -> list[str]:
    """Return the pair F1 at its best threshold, and the macro-F1 of the true aspects' polarity."""
    given = {"preset": "quick", "find_aspects": True, "memory": memory}
    settings, cpu = resolve_settings(given), torch.device("cpu")
    encoder = load_encoder(settings.model.encoder, settings.model.dropout)
    topics = topics_for(settings.model, seed)
    bundle = ModelBundle.start(encoder, topics, settings.model, seed, EXTRACTION)
    model = bundle.classifier
    assert isinstance(model, AspectExtractor)
    freeze_word_tables(model, bundle.limits().words)
    place(model, cpu, choose_precision(cpu, model.encoder.config))
    inputs, labels, _ = encoded(bundle, _TRAINED, "train")
    recipe = Recipe(settings.optimizer, seed, batch_size=32, epochs=epochs)
    fit(model, inputs, label_loss(model, labels), recipe, "Training")

    inputs, labels, gold = encoded(bundle, _TRAINED + DMASTE, "dev")
    assert gold
    (logits, _), found = model.assess(inputs)
    pairs = max(map(f1, gold.counts(np.arange(len(inputs)), found)[:, PAIRS]))
    confusion = np.zeros((3, 3), dtype=np.int64)
    np.add.at(confusion, (labels[inputs.main_units], logits[inputs.main_units].argmax(axis=1)), 1)
    return [points(pairs), points(Scores.of(confusion).macro_f1)]


def main(seeds: int = 2, epochs: int = 2) -> None:
    trials = [(memory, seed) for memory in ("off", "pretrained") for seed in range(seeds)]
    rows = [[memory, str(seed), *trial(memory, seed, epochs)] for memory, seed in trials]
    console.show_table(["memory", "seed", "pair F1", "polarity macro-F1"], rows)


if __name__ == "__main__":
    typer.run(main)
