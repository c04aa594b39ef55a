"""The model folder, which needs nothing outside itself.

model.json            the format's version, the model's settings and each file's SHA-256
encoder/              the trained encoder and its tokenizer, in Hugging Face's format
head.safetensors      the trained memory, W_phi included, and the output layers
topics.safetensors    the topic file that the memory started from, if there is a memory
graph/                the same model for ONNX Runtime, if its kind can have one
README.md             the model card, which loading does not read
"""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
import transformers

from absa_fl.config.manifest import (
    CARD,
    ENCODER,
    GRAPH,
    HEAD,
    TOPICS,
    BaseEncoder,
    Extraction,
    Graph,
    Lineage,
    Manifest,
    check_task,
    model_folder,
)
from absa_fl.config.settings import Memory, ModelSettings
from absa_fl.core import events
from absa_fl.core.errors import AbsaError, first_line
from absa_fl.core.files import restrict, scratch_folder, sha256_of
from absa_fl.data.provenance import TrainingFile, TrainingTexts
from absa_fl.data.splits import HoldOut
from absa_fl.model.backends.packed import can_pack
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.encoder import Pretrained, length_limit, load_encoder
from absa_fl.model.extractor import AspectExtractor, create_classifier
from absa_fl.model.graph.writer import can_have_graph, check_graph_place, remove_graph, write_graph
from absa_fl.model.memory import TopicMemory
from absa_fl.tasks.base import POLARITY, Task
from absa_fl.tasks.encoding import Featurizer
from absa_fl.tasks.extraction import EXTRACTION
from absa_fl.tasks.inputs import InputLimits
from absa_fl.tasks.readability import Readability
from topic_model.topics import Topics


@dataclass(frozen=True)
class ModelBundle:
    """A classifier with all that it takes to encode its inputs."""

    classifier: AspectClassifier
    tokenizer: Any
    topics: Topics | None
    max_length: int
    temperature: float = 1
    learnt_from: TrainingTexts | None = None  # It is None if that is unknown.
    hold_out: HoldOut = "by-text"
    extraction: Extraction | None = None  # A trained model that finds aspects has this.
    base_encoder: BaseEncoder | None = None
    lineage: Lineage | None = None
    aspect_segment: bool = True
    languages: Sequence[str] | None = None  # Without a record, they are those of the tokenizer.
    training_files: Sequence[TrainingFile] = ()
    student_word_tables: bool = False  # Whether distillation has just trained its word tables.
    head_digest: str = ""  # It identifies a model that was loaded from a folder.
    base_folder: Path | None = None  # The base model that a run's initial weights come from.

    @classmethod
    def start(
        cls,
        pretrained: Pretrained,
        topics: Topics | None,
        settings: ModelSettings,
        seed: int,
        task: Task = POLARITY,
        memory_class: type | None = None,
    ) -> Self:
        """Put a new memory and a new output layer on a pretrained encoder."""
        encoder = pretrained.encoder
        torch.manual_seed(seed)
        classifier = create_classifier(
            encoder, task, _w_phi(topics), settings.pooling, settings.dropout, memory_class
        )
        length = length_limit(encoder, settings.max_length)
        segment = settings.aspect_segment
        return cls(classifier, pretrained.tokenizer, topics, length, aspect_segment=segment)

    def with_weights_of(self, folder: Path) -> Self:
        """Load the base model in `folder` into this new one, which has the same pretrained encoder.

        It takes the encoder's weights, each head that it has too, and the record of their training.
        Its task, pooling, segment and memory stay its own.
        """
        manifest, classifier = Manifest.read(folder), self.classifier
        manifest.check_files(folder, "Restore it from a copy, or start a new run.")
        classifier.encoder.load_state_dict(load_encoder(str(folder / ENCODER)).encoder.state_dict())
        shapes = {name: weight.shape for name, weight in classifier.state_dict().items()}
        if manifest.polarities != classifier.task.classes:
            del shapes["head.weight"], shapes["head.bias"]
        heads = safetensors.torch.load_file(folder / HEAD).items()
        fitting = {name: weight for name, weight in heads if shapes.get(name) == weight.shape}
        classifier.load_state_dict(fitting, strict=False)
        return replace(
            self,
            extraction=manifest.extraction if classifier.task.finds_aspects else None,
            lineage=manifest.lineage,
            training_files=manifest.training_files,
            base_folder=folder,
        )

    @property
    def memory_class(self) -> str | None:
        """The name of the memory's class, if it is a researcher's own."""
        memory = self.classifier.memory
        return None if memory is None or type(memory) is TopicMemory else type(memory).__name__

    def featurizer(self) -> Featurizer:
        vocabulary = self.topics.vocabulary if self.topics else []
        serialised, unknown = self.tokenizer.backend_tokenizer.to_str(), self.tokenizer.unk_token_id
        return Featurizer(serialised, vocabulary, self.max_length, unknown, self.aspect_segment)

    def readability(self) -> Readability:
        return Readability(self.featurizer(), self.languages)

    def limits(self) -> InputLimits:
        """Return the largest inputs that the model can read."""
        config = self.classifier.encoder.config
        segments = getattr(config, "type_vocab_size", 0)
        reads_segments = segments > 1 or can_pack(config)
        return InputLimits(
            tokens=config.vocab_size,
            segments=segments if reads_segments else 128,  # Any int8 will do.
            words=len(self.topics.vocabulary) if self.topics else 0,
            length=self.max_length,
        )

    def save(
        self, folder: Path, preset: str, memory: Memory, card: Callable[[Manifest], bytes]
    ) -> None:
        """Write the folder under another name first, so that it is either whole or absent.

        `card` makes the model card from the finished manifest.
        """
        folder.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(folder) as scratch:
            self._write(partial := scratch / folder.name, preset, memory)
            if can_have_graph(self.classifier):
                try:
                    add_graph(partial)
                except Exception as error:  # No fault of an exporter may cost a trained model.
                    events.warn(f"The model will run only on torch. {first_line(error)}.")
            (partial / CARD).write_bytes(card(Manifest.read(partial)))
            usual = (partial / CARD).stat().st_mode  # safetensors ignores the umask.
            for file in filter(Path.is_file, partial.rglob("*")):
                restrict(file, usual)
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)

    def _write(self, partial: Path, preset: str, memory: Memory) -> None:
        transformers.logging.disable_progress_bar()
        head = {
            name: weight.contiguous().clone()  # An own memory may share or slice its weights.
            for name, weight in self.classifier.state_dict().items()
            if not name.startswith("encoder.")
        }
        try:
            self.classifier.encoder.save_pretrained(partial / ENCODER)
            self.tokenizer.save_pretrained(partial / ENCODER)
            safetensors.torch.save_file(head, partial / HEAD)
        except Exception as error:  # tokenizers reports a full disk as a bare `Exception`.
            if not isinstance(error, safetensors.SafetensorError) and "os error" not in str(error):
                raise
            raise AbsaError(
                f"Could not write the model ({error}). Free some disk space, and repeat the "
                "command. A run needs --resume for that."
            ) from error
        if self.topics:
            self.topics.save(partial / TOPICS)
        files = sorted(file for file in partial.rglob("*") if file.is_file())
        Manifest(
            polarities=self.classifier.task.classes,
            preset=preset,
            pooling=self.classifier.pooling,
            aspect_segment=self.aspect_segment,
            max_length=self.max_length,
            memory=memory,
            memory_class=self.memory_class,
            temperature=self.temperature,
            learnt_from=self.learnt_from,
            hold_out=self.hold_out,
            extraction=self.extraction,
            base_encoder=self.base_encoder,
            lineage=self.lineage or [None],
            languages=[*self.readability().languages],
            training_files=[*self.training_files],
            student_word_tables=self.student_word_tables,
            sha256={file.relative_to(partial).as_posix(): sha256_of(file) for file in files},
        ).write(partial)

    @classmethod
    def load(
        cls,
        folder: Path,
        memory_class: type | None = None,
        dropout: float = 0,
        task: Task | None = None,
        trains: bool = False,
    ) -> Self:
        """Load a model folder, or the one in a run's folder, once its checksums match.

        Any head of the `task` that the model lacks starts untrained. It is used only if the model
        `trains` on.
        """
        folder = model_folder(folder)
        manifest = Manifest.read(folder)
        task = task or (EXTRACTION if manifest.extraction else POLARITY)
        if manifest.memory_class and not memory_class:
            raise AbsaError(
                f"{folder} has a memory of its own, and a model folder holds no code. Name the "
                f"class with --memory-class FILE.py:{manifest.memory_class}, or in Python with "
                f"memory_class={manifest.memory_class}."
            )
        if memory_class not in (None, TopicMemory) and not manifest.memory_class:
            raise AbsaError(f"{folder} was trained without a memory class of its own. Name none.")
        check_task(folder, manifest, task.classes)
        manifest.check_files(folder)
        encoder, tokenizer = load_encoder(str(folder / ENCODER), dropout)
        topics = Topics.load(folder / TOPICS) if TOPICS in manifest.sha256 else None
        pooling = "aspect" if task.finds_aspects else manifest.pooling
        classifier = create_classifier(
            encoder, task, _w_phi(topics), pooling, dropout, memory_class
        )
        _load_heads(classifier, folder / HEAD)
        if (
            isinstance(classifier, AspectExtractor)
            and (learnt := manifest.extraction)
            and not trains
        ):
            classifier.finds_implicit, classifier.finds_words = learnt.implicit, learnt.opinions
        return cls(
            classifier,
            tokenizer,
            topics,
            length_limit(encoder, manifest.max_length),
            temperature=manifest.temperature,
            learnt_from=manifest.learnt_from,
            hold_out=manifest.hold_out,
            extraction=manifest.extraction,
            base_encoder=manifest.base_encoder,
            lineage=manifest.lineage,
            aspect_segment=manifest.aspect_segment,
            languages=manifest.languages,
            training_files=manifest.training_files,
            head_digest=manifest.sha256[HEAD],
        )


def add_graph(folder: Path) -> Graph:
    """Give a model folder its graph, unless it has one. model.json names it once it is checked."""
    if (manifest := Manifest.read(folder)).graph:
        return manifest.graph
    if manifest.memory_class:
        raise AbsaError(f"{folder} has a memory of its own, and so runs only on torch.")
    bundle = ModelBundle.load(folder)
    if not can_have_graph(bundle.classifier):
        raise AbsaError(f"{folder} is not built like BERT or RoBERTa, and so runs only on torch.")
    check_graph_place(folder)
    remove_graph(folder)  # A killed process may have left a part of one.
    try:
        manifest.graph = write_graph(folder, bundle.classifier, bundle.featurizer())
    except BaseException:
        remove_graph(folder)
        raise
    for file in sorted((folder / GRAPH).iterdir()):
        restrict(file, file.stat().st_mode)
        manifest.sha256[f"{GRAPH}/{file.name}"] = sha256_of(file)
    manifest.write(folder)
    return manifest.graph


def _load_heads(classifier: AspectClassifier, file: Path) -> None:
    """Load all weights but the encoder's, which are in place. Only whole heads may be missing."""
    stored, heads = safetensors.torch.load_file(file), classifier.heads_by_layer()

    def head_of(weight: str) -> int | None:
        return heads.get(weight.rpartition(".")[0])

    new_heads = classifier.head_modules.keys() - set(map(head_of, stored))
    try:
        missing, unexpected = classifier.load_state_dict(stored, strict=False)
        missing = [name for name in missing if not name.startswith("encoder.")]
        if unfit := unexpected + [name for name in missing if head_of(name) not in new_heads]:
            raise RuntimeError(unfit)
    except RuntimeError as error:
        if "span_heads." in str(error):
            raise AbsaError(
                f"{file} has other heads than this task. Load it with the task that trained it."
            ) from error
        raise AbsaError(
            f"The weights in {file} do not fit {type(classifier.memory).__name__}. "
            "Use the memory class as it was in training."
        ) from error


def _w_phi(topics: Topics | None) -> torch.Tensor | None:
    return torch.tensor(topics.w_phi) if topics else None
