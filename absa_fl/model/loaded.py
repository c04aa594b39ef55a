"""A trained model that is ready to answer, on whichever runtime suits it and the machine."""

import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from absa_fl.config.manifest import (
    ENCODER,
    HEAD,
    TOPICS,
    Extraction,
    Manifest,
    check_graph,
    check_task,
    model_folder,
)
from absa_fl.config.settings import Pooling
from absa_fl.core.arrays import Floats, Ints, starts
from absa_fl.core.errors import AbsaError
from absa_fl.data.categories import Categories
from absa_fl.data.provenance import TrainingFile, TrainingTexts, local_training_files
from absa_fl.data.splits import HoldOut
from absa_fl.model.runtime import Batch, Runtime, require_finite
from absa_fl.tasks.base import POLARITY, Task
from absa_fl.tasks.categories import Statement, category_logits, filed, with_examples
from absa_fl.tasks.encoding import Featurizer, encode_words
from absa_fl.tasks.extraction import EXTRACTION
from absa_fl.tasks.found import NO_SPAN, Found
from absa_fl.tasks.inputs import HeadNumber, Inputs
from absa_fl.tasks.opinions import find
from absa_fl.tasks.readability import Readability
from topic_model.topics import Topics

if TYPE_CHECKING:
    from absa_fl.model.bundle import ModelBundle

PRECISIONS = "auto", "fp32", "bf16", "int8"


@dataclass(frozen=True)
class LoadedModel:
    """A runtime with all that it takes to encode its inputs and to read its outputs."""

    runtime: Runtime
    featurizer: Featurizer
    task: Task
    pooling: Pooling
    topics: Topics | None
    temperature: float
    extraction: Extraction | None  # A model that finds aspects has this.
    learnt_from: TrainingTexts | None  # It is None if that is unknown.
    hold_out: HoldOut
    languages: Sequence[str] | None  # Without a record, they are those of the tokenizer.
    training_files: Sequence[TrainingFile] = ()
    head_digest: str = ""  # It identifies a model that was loaded from a folder.
    wants_graph: bool = False  # Whether it runs on a CPU, and `absa-fl optimize` would speed it up.

    @classmethod
    def load(
        cls,
        folder: Path,
        device: str = "auto",
        precision: str = "auto",
        memory_class: type | None = None,
    ) -> Self:
        """Load a model's or a run's folder. A CPU runs the model's graph, if it has one."""
        if precision not in PRECISIONS:
            raise AbsaError(
                f"There is no precision {precision!r}. Choose from {', '.join(PRECISIONS)}."
            )
        manifest = Manifest.read(folder := model_folder(folder))
        if device == "auto" and (precision == "int8" or not has_gpu()):
            device = "cpu"
        has_own_memory = memory_class or manifest.memory_class
        graph = manifest.graph if device == "cpu" and not has_own_memory else None
        if graph and graph.runs(precision):
            return cls._with_graph(folder, manifest, precision)
        if not find_spec("torch"):
            check_graph(folder, manifest, precision)

        from absa_fl.model.bundle import ModelBundle
        from absa_fl.model.graph.writer import can_have_graph
        from absa_fl.model.hardware import choose_device, place_to_predict

        chosen, bundle = choose_device(device), ModelBundle.load(folder, memory_class)
        place_to_predict(bundle.classifier, chosen, precision)
        could_have = chosen.type == "cpu" and can_have_graph(bundle.classifier)
        return replace(cls.of(bundle), wants_graph=could_have and not manifest.graph)

    @classmethod
    def of(cls, bundle: "ModelBundle") -> Self:
        """Return a model that is already in torch."""
        from absa_fl.model.torch_runtime import TorchRuntime

        classifier = bundle.classifier
        return cls(
            TorchRuntime(classifier),
            bundle.featurizer(),
            classifier.task,
            classifier.pooling,
            bundle.topics,
            bundle.temperature,
            bundle.extraction,
            bundle.learnt_from,
            bundle.hold_out,
            bundle.languages,
            bundle.training_files,
            bundle.head_digest,
        )

    @classmethod
    def _with_graph(cls, folder: Path, manifest: Manifest, precision: str) -> Self:
        task, graph = EXTRACTION if manifest.extraction else POLARITY, manifest.graph
        assert graph is not None
        check_task(folder, manifest, task.classes)
        with ThreadPoolExecutor(1) as pool:  # The files are hashed while ONNX Runtime is imported.
            checked = pool.submit(manifest.check_files, folder)
            from absa_fl.model.graph.runtime import GraphRuntime

            checked.result()
        topics = Topics.load(folder / TOPICS) if TOPICS in manifest.sha256 else None
        featurizer = Featurizer(
            (folder / ENCODER / "tokenizer.json").read_text(encoding="utf-8"),
            topics.vocabulary if topics else [],
            graph.max_length,
            graph.unknown_token,
            manifest.aspect_segment,
        )
        return cls(
            GraphRuntime(folder, graph.precision if precision == "auto" else precision),
            featurizer,
            task,
            "aspect" if manifest.extraction else manifest.pooling,
            topics,
            manifest.temperature,
            manifest.extraction,
            manifest.learnt_from,
            manifest.hold_out,
            manifest.languages,
            manifest.training_files,
            manifest.sha256[HEAD],
        )

    @property
    def identity(self) -> str:
        """Two models with the same one give the same vectors."""
        return f"{self.head_digest} {self.runtime.precision}"

    @property
    def reads_categories(self) -> bool:
        return bool(self.extraction and self.extraction.reads_categories)

    def readability(self) -> Readability:
        return Readability(self.featurizer, self.languages)

    def known_files(self) -> list[TrainingFile]:
        """Return the files that the model has learnt from, as far as this machine can know."""
        return [*self.training_files, *local_training_files(self.head_digest)]

    def find(self, batch: Batch, thresholds: Floats, names: Floats | None) -> Found:
        """Find the aspects and opinions of a batch, numbered as all of the examples are.

        Args:
            batch: Its examples have a unit for each word.
            thresholds: The least confidence of an aspect in each of all the examples.
            names: The `category_vectors` of the list to file the opinions under, if there is one.
        """
        learnt, inputs = self.extraction, batch.inputs
        assert learnt is not None
        words = inputs.unit_table()[inputs.heads == HeadNumber.ASPECT_TAG]
        least = thresholds[batch.rows, None]

        def logits_of(head: int, units: Ints) -> Floats:
            return require_finite(batch.logits(head, units))

        found = find(logits_of, words, least, learnt.implicit, learnt.opinions)

        def list_logits(units: Ints) -> tuple[Floats, Ints]:
            assert names is not None
            logits = category_logits(batch.opinion_vectors(units), names)
            return logits.ravel(), np.full(len(units), len(names))

        return (found if names is None else filed(found, list_logits)).renumbered(batch.rows)

    def category_vectors(
        self,
        categories: Categories,
        opinion_vectors: Callable[[Sequence[Statement]], Floats] | None = None,
    ) -> Floats | None:
        """Return a vector for each of the `categories`, from its wordings and its examples.

        A caller that remembers the examples' vectors gives its own `opinion_vectors`.
        """
        if not categories:
            return None
        wordings = [category.wordings() for category in categories]
        vectors = self.runtime.name_vectors(*self.featurizer.category_names([*chain(*wordings)]))
        ends = np.cumsum([*map(len, wordings)])
        names = np.stack([part.mean(axis=0) for part in np.split(vectors, ends[:-1])])
        examples = [[*filter(None, category.examples)] for category in categories]
        if not any(examples):
            return names
        # Without examples of its own, a category is shown by its wordings, as a contrast.
        examples = [own or texts for own, texts in zip(examples, wordings, strict=True)]
        shown = (opinion_vectors or self.opinion_vectors)([*map(Statement, chain(*examples))])
        return with_examples(names, shown, [*map(len, examples)])

    def opinion_vectors(self, statements: Sequence[Statement]) -> Floats:
        """Return a vector for each of these opinions, which says what it is about.

        It is the category head's. If that has learnt nothing, it is the mean of the aspect's
        tokens, or else of the words or the sentence, a third of the way up the encoder.
        """
        numbers: dict[str, int] = {}
        examples = np.array([numbers.setdefault(s.sentence, len(numbers)) for s in statements])
        encoded = encode_words(self.featurizer, [*numbers])
        characters = np.array([[s.aspect or NO_SPAN, s.words or NO_SPAN] for s in statements])
        spans = encoded.in_tokens(examples.repeat(2), characters.reshape(-1, 2)).reshape(-1, 4)
        if not self.reads_categories:
            return self._lower_means(encoded.inputs, examples, spans)

        def of_batch(batch: Batch) -> tuple[Ints, Floats]:
            chosen = np.flatnonzero(np.isin(examples, batch.rows))
            return chosen, batch.vectors_of(examples[chosen], spans[chosen])

        places, vectors = zip(*self.runtime.each_batch(encoded.inputs, of_batch), strict=True)
        return np.concatenate(vectors)[np.argsort(np.concatenate(places))]

    def _lower_means(self, inputs: Inputs, examples: Ints, spans: Ints) -> Floats:
        states, firsts = self.runtime.lower_states(inputs), starts(inputs.lengths)
        means = []
        for example, (aspect, words) in zip(examples, spans.reshape(-1, 2, 2), strict=True):
            first, after = aspect if aspect[1] else words if words[1] else (0, None)
            sentence = states[firsts[example] :][: inputs.lengths[example]]
            means.append(sentence[first:after].mean(axis=0))
        return np.array(means)


def has_gpu() -> bool:
    """Return whether torch has a GPU. Importing it takes seconds, so a driver is sought first."""
    has_driver = shutil.which("nvidia-smi") or any(map(os.path.exists, _GPU_DEVICES))
    if not (has_driver and find_spec("torch")) or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return False

    from absa_fl.model.hardware import choose_device

    return choose_device("auto").type == "cuda"


_GPU_DEVICES = "/dev/nvidiactl", "/dev/kfd"  # NVIDIA's and AMD's.
