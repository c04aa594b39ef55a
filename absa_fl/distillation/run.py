"""One distillation, from the sentences to the saved student."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Self

import numpy as np
from scipy.special import softmax
from tokenizers import Tokenizer

from absa_fl.config.manifest import ENCODER, BaseEncoder, Manifest, model_folder
from absa_fl.config.settings import Settings
from absa_fl.core import events, interrupt
from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.errors import AbsaError, Interrupted
from absa_fl.core.events import Progress
from absa_fl.core.validation import JsonModel
from absa_fl.data.provenance import ASPECTS_IN_SENTENCES
from absa_fl.distillation.folder import DistillFolder
from absa_fl.distillation.sentences import as_the_student_reads
from absa_fl.distillation.teacher import Answers, Teacher, encode_units
from absa_fl.inference.predictor import MORE_MEMORY, Predictor
from absa_fl.model.adapters import encoder_hash, freeze_word_tables
from absa_fl.model.backends.base import out_of_memory_advice
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.encoder import hub_revision, load_encoder
from absa_fl.model.hardware import choose_precision, copy_weights_into_memory, place
from absa_fl.runs.card import card
from absa_fl.tasks.encoding import Featurizer
from absa_fl.tasks.extraction import EXTRACTION
from absa_fl.tasks.inputs import Inputs
from absa_fl.tasks.polarity import POLARITY
from absa_fl.tasks.readability import Readability, languages_of, other_language
from absa_fl.training.checkpoint import TrainerCheckpoint, load_or_train
from absa_fl.training.self_check import checked_device
from absa_fl.training.trainer import Trainer

# MERGED absa_fl.distillation.student:
# The student: a small encoder without a memory, which reads the text alone.

# Both models' logits are divided by this, so that the unlikely classes teach too (Hinton et al.,
# 2015). The student's own logits then come to equal the teacher's calibrated ones.
_SOFTENING = 2.0


@dataclass(frozen=True)
class Targets:
    """Encoded sentences, and the teacher's logits [U, 3] for their units."""

    inputs: Inputs
    logits: Floats

    @classmethod
    def of(cls, featurizer: Featurizer, sentences: Sequence[str], answers: Answers) -> Self:
        inputs, rows = encode_units(featurizer, sentences, answers.units)
        return cls(inputs, answers.logits[rows])

    @classmethod
    def join(cls, parts: Sequence["Targets"]) -> Self:
        inputs = Inputs.join([one.inputs for one in parts])
        return cls(inputs, np.concatenate([one.logits for one in parts]))

    def take(self, rows: Ints) -> "Targets":
        return Targets(self.inputs.take(rows), self.logits[self.inputs.units_of(rows)])


def agreement(model: AspectClassifier, targets: Targets) -> float:
    """Return the share of the polarities in which the student agrees with the teacher."""
    same = model.infer(targets.inputs).logits.argmax(axis=1) == targets.logits.argmax(axis=1)
    return float(same[targets.inputs.main_units].mean())


def train_student(
    model: AspectClassifier, targets: Targets, settings: Settings, file: Path
) -> None:
    """Train to the last step, from any checkpoint in `file`. Ctrl-C saves it first."""
    size, count = settings.schedule.batch_size, len(targets.inputs)
    source = np.random.default_rng(settings.seed)
    batches = [
        rows
        for _ in range(settings.schedule.epochs)
        for rows in np.split(source.permutation(count), range(size, count, size))
    ]
    # A checkpoint from before release 0.3.0 has trained embeddings, and can only go on so.
    if not (file.exists() and TrainerCheckpoint.trains_every_weight(file)):
        freeze_word_tables(model, words=0)
    trainer = Trainer(model, settings.optimizer, settings.seed, len(batches))
    checkpoint = TrainerCheckpoint(trainer, file, settings.output.checkpoint_seconds)
    checkpoint.load_if_present()
    with events.stage("Training"), interrupt.deferred():
        for batch in map(targets.take, batches[trainer.step :]):
            both = np.stack([trainer.forward(batch.inputs), batch.logits])
            ours, theirs = softmax(both / _SOFTENING, axis=2)
            trainer.backward(_SOFTENING * (ours - theirs))
            events.emit(Progress(trainer.step, trainer.total_steps))
            checkpoint.save_if_due(stopped := interrupt.requested())
            if stopped:
                raise Interrupted(f"Stopped. The student is saved after step {trainer.step:,}.")


# MERGED absa_fl.distillation.run:
# (the docstring above is this part's)

_FEWEST_SENTENCES = 100
_ENOUGH_SENTENCES = 20_000
_AT_ONCE = 1000  # The sentences of one file of answers.
_MOST_UNREADABLE = 0.1
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 1000


@dataclass(frozen=True)
class TeacherOptions:
    folder: Path
    precision: str
    memory_class: type | None


class Distillation(JsonModel):
    """What `distill` reports. The student has not been trained on the `held_out` sentences."""

    model: str
    sentences: int
    answers: int
    held_out: int
    agreement: float


@out_of_memory_advice(MORE_MEMORY)
def distill(
    teacher: TeacherOptions, sentences: Sequence[str], settings: Settings, folder: DistillFolder
) -> Distillation:
    """Train a student with these `settings`, or go on with one that was stopped."""
    manifest = Manifest.read(model_folder(teacher.folder))
    sentences, languages = _in_the_teachers_languages(sentences, teacher.folder, manifest)
    _require_enough(len(sentences))  # Before the encoder is fetched.
    revision = hub_revision(settings.model.encoder)
    pretrained = load_encoder(settings.model.encoder, settings.model.dropout, revision)
    task = EXTRACTION if manifest.extraction else POLARITY
    student = ModelBundle.start(pretrained, None, settings.model, settings.seed, task)
    model, config = student.classifier, pretrained.encoder.config
    _check_readable(student.featurizer(), sentences[:_AT_ONCE])
    if not manifest.extraction:
        sentences = as_the_student_reads(sentences, student.featurizer())
    events.info(f"Student  {settings.model.encoder}, on {len(sentences):,} sentences")
    _check_size(len(sentences))
    device = checked_device(settings.hardware.device, config, "auto", graphs=False).device

    with folder.locked():
        targets = _targets(teacher, manifest, sentences, student, device.type, folder)
        count = len(targets.inputs)
        held_out = max(1, min(_MOST_HELD_OUT, round(_HELD_OUT_SHARE * count)))
        unseen, seen = map(targets.take, np.split(np.arange(count), [held_out]))
        origin = _teacher_facts(teacher, manifest), sentences, encoder_hash(pretrained.encoder)
        recipe = settings.schedule.model_dump(), settings.optimizer.model_dump(), settings.seed
        copy_weights_into_memory(model.encoder)
        exact = teacher.precision == "fp32"  # A timed choice can differ from one start to the next.
        place(model, device, "fp32" if exact else choose_precision(device, config))
        train_student(model, seen, settings, folder.checkpoint([origin, recipe]))

        result = Distillation(
            model=str(folder.model),
            sentences=count,
            answers=targets.inputs.units,
            held_out=held_out,
            agreement=agreement(model, unseen),
        )
        base = BaseEncoder(name=settings.model.encoder, revision=revision)
        # It reads no language in which its teacher has not taught it.
        student = replace(student, languages=student.readability().languages or languages)
        _recorded(student, manifest, base).save(
            folder.model, settings.preset, "off", partial(card, metrics=None)
        )
        folder.remove_checkpoints()
    return result


def _in_the_teachers_languages(
    sentences: Sequence[str], teacher: Path, manifest: Manifest
) -> tuple[list[str], list[str]]:
    """Return the sentences that the teacher can read, and its languages."""
    manifest.check_files(folder := model_folder(teacher))
    tokenizer = Tokenizer.from_file(str(folder / ENCODER / "tokenizer.json"))
    tokenizer.no_padding()
    languages = languages_of(tokenizer) if manifest.languages is None else manifest.languages
    readable = [one for one in sentences if not other_language(one, languages, tokenizer)]
    if left_out := len(sentences) - len(readable):
        events.info(
            f"Skipped  {left_out:,} of the sentences, in a language that the teacher cannot read"
        )
    return readable, languages


def _require_enough(sentences: int) -> None:
    if sentences < _FEWEST_SENTENCES:
        raise AbsaError(
            f"The text has {sentences} distinct sentences, and a student needs at least "
            f"{_FEWEST_SENTENCES}. Add a --text with more reviews."
        )


def _check_size(sentences: int) -> None:
    _require_enough(sentences)
    if sentences < _ENOUGH_SENTENCES:
        events.warn(
            f"From {sentences:,} sentences a student learns only a part of what its teacher knows. "
            "Give it tens of thousands."
        )


def _check_readable(featurizer: Featurizer, sentences: Sequence[str]) -> None:
    """Warn before the teacher's long work if the student is for another language."""
    if (share := Readability(featurizer).share_unread(sentences)[0]) > _MOST_UNREADABLE:
        events.warn(
            f"The student's tokenizer cannot read {share:.0%} of the sentences. Give --encoder one "
            "for their language. docs/data.md names one."
        )


def _teacher_facts(options: TeacherOptions, manifest: Manifest) -> list[object]:
    """Return what the teacher's answers depend on, apart from the sentences."""
    return [manifest.sha256, manifest.temperature, options.precision]


def _targets(
    options: TeacherOptions,
    manifest: Manifest,
    sentences: Sequence[str],
    student: ModelBundle,
    device: str,
    folder: DistillFolder,
) -> Targets:
    """Ask the teacher about the sentences whose answers the folder does not hold yet."""

    @cache
    def teacher() -> Teacher:
        where = "cpu" if options.precision == "int8" else device
        loaded = Predictor.load(options.folder, where, options.precision, options.memory_class)
        return Teacher(loaded.bundle)

    def answer(own: Sequence[str]) -> Answers:
        return teacher().answer(own)

    parts, featurizer = [], student.featurizer()
    with events.stage("Teacher"):
        for first in range(0, len(sentences), _AT_ONCE):
            own = sentences[first : first + _AT_ONCE]
            file = folder.answers([*_teacher_facts(options, manifest), own])
            answers = load_or_train(file, Answers.load, partial(answer, own), "teacher's answers")
            parts.append(Targets.of(featurizer, own, answers))
            events.emit(Progress(first + len(own), len(sentences)))
    return Targets.join(parts)


def _recorded(student: ModelBundle, teacher: Manifest, base: BaseEncoder) -> ModelBundle:
    """Give the student its teacher's record. It has itself seen only aspects in sentences."""
    if teacher.learnt_from and teacher.learnt_from.absent_aspects:
        events.warn("Unlike its teacher, the student judges no aspect that its text lacks.")
    return replace(
        student,
        learnt_from=ASPECTS_IN_SENTENCES,
        hold_out=teacher.hold_out,
        extraction=teacher.extraction,
        training_files=teacher.training_files,
        base_encoder=None if base.is_folder else base,
        lineage=[*(teacher.lineage or [None]), "distilled"],
    )
