"""Makes the model at step 0 of a private run, from public data alone, and caches it."""

import copy
import hashlib
import json
import random
import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from absa_fl.config.settings import OptimizerSettings, Settings
from absa_fl.core import events
from absa_fl.core.environment import cache_folder, data_folder
from absa_fl.core.files import sha256_of
from absa_fl.core.versioned import TensorFormat
from absa_fl.data.document import Document, Opinion
from absa_fl.data.public import private_start_files, public_sentences
from absa_fl.data.sentences import SHORT_TEXT
from absa_fl.model.adapters import Adapters, encoder_hash, freeze_word_tables
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.hardware import choose_precision, place
from absa_fl.model.subspace import Factors, PrivateStart
from absa_fl.runs.metrics import StartOrigin
from absa_fl.tasks.base import LabelledInputs
from absa_fl.tasks.inputs import Inputs
from absa_fl.training.checkpoint import load_or_train
from absa_fl.training.clipping import find_directions
from absa_fl.training.loop import Recipe, fit, label_loss
from absa_fl.training.topics import default_corpus
from topic_model.corpus import text_lines

_FORMAT = TensorFormat("private start", 1, "Restore it from a copy, or start a new run.")
_RECIPE = 2  # Raise this with any change that should replace the cached starts.
_RANK, _BATCH_SIZE = 32, 32
_RATES = {"quick": 1e-3}  # By preset.
_USUAL_RATE = 5e-4
# The directions are found from so many labelled examples, and lines of the topic corpus.
_LABELLED_PROBES, _PROBES_OF_A_DOMAIN, _LINES_OF_A_FILE = 800, 250, 2000


class Start(NamedTuple):
    """A private run's model at step 0, and what it has learnt from."""

    origin: StartOrigin
    model: PrivateStart

    def save(self, file: Path) -> None:
        _FORMAT.write(file, {"origin": self.origin}, self.model.arrays())

    @classmethod
    def load(cls, file: Path) -> "Start":
        fields, arrays = _FORMAT.read(file)
        return cls(fields["origin"], PrivateStart.from_arrays(arrays))


def start_for(bundle: ModelBundle, settings: Settings, device: torch.device) -> Start:
    """Train a copy of a new model on public data, and find the directions for any model."""
    source, files = private_start_files(data_folder())
    earlier = settings.model.start_from

    def make() -> Start:
        return Start("earlier" if earlier else source, _build(bundle, settings, device, files))

    if earlier or settings.model.memory_class:  # The key covers neither that model nor that code.
        return make()
    cached = cache_folder() / "private-starts" / f"{_key(bundle, settings, files)}.safetensors"
    return load_or_train(cached, Start.load, make, "starting weights")


def _build(
    bundle: ModelBundle, settings: Settings, device: torch.device, files: list[Path]
) -> PrivateStart:
    task, featurizer = bundle.classifier.task, bundle.featurizer()
    public = task.encode_labelled(featurizer, public_sentences(files))
    model, adapters = copy.deepcopy(bundle.classifier), {}
    if not settings.model.start_from:
        events.info(f"Training the start on {len(public.inputs):,} public examples, once")
        adapters = _train(model, public, bundle.limits().words, settings, device)
    place(model, device, "fp32")
    rows = np.random.default_rng(0).permutation(len(public.inputs))[:_LABELLED_PROBES]
    unlabelled = task.encode_labelled(featurizer, _corpus_sentences()).inputs
    with events.stage("Directions"):
        directions = find_directions(model, Inputs.join([public.inputs.take(rows), unlabelled]))
    weights = {
        name: weight.cpu().numpy()
        for name, weight in model.state_dict().items()
        if not name.startswith("encoder.")
    }
    return PrivateStart(weights, adapters, directions)


def _train(
    model: AspectClassifier,
    public: LabelledInputs,
    words: int,
    settings: Settings,
    device: torch.device,
) -> dict[str, Factors]:
    """Train adapters for one epoch, merge them, and return them, since nodes need them too."""
    torch.manual_seed(1)
    freeze_word_tables(model, words)
    adapters = Adapters(model, _RANK)
    place(model, device, choose_precision(device, model.encoder.config))
    optimizer = OptimizerSettings(learning_rate=_RATES.get(settings.preset, _USUAL_RATE))
    recipe = Recipe(optimizer, seed=0, batch_size=_BATCH_SIZE, even_batches=True)
    fit(model, public.inputs, label_loss(model, public.labels), recipe, "Public start")
    factors = {
        f"encoder.{name}": Factors(*(side.half().cpu().numpy() for side in sides))
        for name, sides in adapters.factors().items()
    }
    adapters.merge()
    return factors


def _corpus_sentences() -> list[Document]:
    """Return lines from each domain of the topic corpus, each with some word as its aspect.

    They bring kinds of text that the labelled data lacks, such as tweets. Their labels are unused.
    """
    generator, sentences = random.Random(0), []
    for files in default_corpus().domains:
        heads = (islice(text_lines(file), _LINES_OF_A_FILE) for file in files)
        lines = [line[:SHORT_TEXT].strip() for head in heads for line in head]
        for line in generator.sample(lines, min(_PROBES_OF_A_DOMAIN, len(lines))):
            if words := list(re.finditer(r"\w{4,}", line)):
                sentences.append(Document(line, (Opinion(0, generator.choice(words).span()),)))
    return sentences


def _key(bundle: ModelBundle, settings: Settings, files: list[Path]) -> str:
    """Digest all that a start depends on. Runs with different seeds share one."""
    model, featurizer = bundle.classifier, bundle.featurizer()
    facts = [
        *(_RECIPE, settings.preset, settings.model.dropout),
        *(type(model.task).__name__, model.pooling),
        *(encoder_hash(model.encoder), featurizer.vocabulary_digest, featurizer.max_length),
        *(featurizer.topic_vocab, default_corpus().origin, *map(sha256_of, files)),
    ]
    facts += ["text alone"] * (not featurizer.aspect_segment)
    digest = hashlib.sha256(json.dumps(facts).encode())
    digest.update(bundle.topics.w_phi.tobytes() if bundle.topics else b"")
    return digest.hexdigest()[:16]
