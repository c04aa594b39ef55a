"""One distillation, from the sentences to the saved student."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from absa_fl.card.page import card
from absa_fl.config.manifest import ENCODER, BaseEncoder, Manifest, model_folder
from absa_fl.config.settings import Settings
from absa_fl.data.training_texts import ASPECTS_IN_SENTENCES
from absa_fl.distillation.answers import Answers
from absa_fl.distillation.folder import DistillFolder
from absa_fl.distillation.sentences import as_the_student_reads
from absa_fl.distillation.student import Targets, agreement, train_student
from absa_fl.distillation.teacher import Teacher
from absa_fl.errors import AbsaError
from absa_fl.features.encoding import Featurizer
from absa_fl.features.readability import Readability, languages_of, other_language
from absa_fl.model.adapters import encoder_hash
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import hub_revision, load_encoder
from absa_fl.model.hardware import choose_precision, copy_weights_into_memory, place
from absa_fl.model.out_of_memory import out_of_memory_advice
from absa_fl.prediction.predictor import MORE_MEMORY, Predictor
from absa_fl.runs.cache import load_or_train
from absa_fl.runtime import events
from absa_fl.runtime.events import Progress
from absa_fl.storage.json_model import JsonModel
from absa_fl.tasks.extraction import EXTRACTION
from absa_fl.tasks.polarity import POLARITY
from absa_fl.training.self_check import checked_device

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
