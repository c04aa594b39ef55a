"""One distillation, from the sentences to the saved student.

The student is a small encoder without a topic memory, which reads the text alone. Its word
embeddings stay frozen, since their changed rows would list the words of the sentences.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.special import rel_entr
from tokenizers import Tokenizer

from absa_fl.config.manifest import ENCODER, BaseEncoder, Manifest, model_folder
from absa_fl.config.settings import Settings
from absa_fl.core import events
from absa_fl.core.arrays import Floats, Ints, softmax
from absa_fl.core.errors import AbsaError
from absa_fl.core.events import Progress
from absa_fl.core.validation import JsonModel
from absa_fl.data.provenance import ASPECTS_IN_SENTENCES
from absa_fl.distillation.folder import DistillFolder
from absa_fl.distillation.sentences import lower_if_uncased
from absa_fl.distillation.teacher import Answers, Teacher, encode_units, lists_to_teach
from absa_fl.model.adapters import encoder_hash, freeze_word_tables
from absa_fl.model.backends.base import out_of_memory_advice
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.encoder import hub_revision, keep_layers, load_encoder
from absa_fl.model.hardware import choose_precision, copy_weights_into_memory, place
from absa_fl.model.loaded import LoadedModel
from absa_fl.model.runtime import MORE_MEMORY
from absa_fl.runs.card import card
from absa_fl.tasks.base import POLARITY, Loss
from absa_fl.tasks.encoding import Featurizer
from absa_fl.tasks.extraction import EXTRACTION
from absa_fl.tasks.inputs import Inputs
from absa_fl.tasks.readability import Readability, languages_of, other_language
from absa_fl.training.checkpoint import Checkpoint, load_or_train
from absa_fl.training.loop import Recipe, fit
from absa_fl.training.self_check import checked_device

# Both models' logits are divided by this, so that the unlikely classes teach too (Hinton et al.,
# 2015). The student's own logits then come to equal the teacher's calibrated ones.
_SOFTENING = 2.0

_FEWEST_SENTENCES = 100
_ENOUGH_SENTENCES = 20_000
_AT_ONCE = 1000  # The sentences of one file of answers.
_MOST_UNREADABLE = 0.1
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 1000


@dataclass(frozen=True)
class TeacherOptions:
    """Where the teacher is, and how to load it."""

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


@dataclass(frozen=True)
class _Targets:
    """Encoded sentences, and the teacher's logits [U, C] for their units."""

    inputs: Inputs
    logits: Floats

    def take(self, rows: Ints) -> "_Targets":
        return _Targets(self.inputs.take(rows), self.logits[self.inputs.units_of(rows)])


@out_of_memory_advice(MORE_MEMORY)
def distill(
    teacher: TeacherOptions,
    sentences: Sequence[str],
    settings: Settings,
    folder: DistillFolder,
    layers: int | None = None,
) -> Distillation:
    """Train a student with these `settings` and so many `layers`, or go on with a stopped one."""
    manifest = Manifest.read(model_folder(teacher.folder))
    sentences, languages = _in_the_teachers_languages(sentences, teacher.folder, manifest)
    _require_enough(len(sentences))  # Before the encoder is fetched.
    revision = hub_revision(settings.model.encoder)
    pretrained = load_encoder(settings.model.encoder, settings.model.dropout, revision)
    if layers:
        keep_layers(pretrained.encoder, layers)
    task = EXTRACTION if manifest.extraction else POLARITY
    student = ModelBundle.start(pretrained, None, settings.model, settings.seed, task)
    model, config = student.classifier, pretrained.encoder.config
    _check_readable(student.featurizer(), sentences[:_AT_ONCE])
    if not manifest.extraction:
        sentences = lower_if_uncased(sentences, student.featurizer())
    events.info(f"Student  {settings.model.encoder}, on {len(sentences):,} sentences")
    _require_enough(len(sentences))
    if len(sentences) < _ENOUGH_SENTENCES:
        events.warn(
            f"From {len(sentences):,} sentences a student learns only a part of what its teacher "
            "knows. Give it tens of thousands."
        )
    device = checked_device(settings.hardware.device, config, "auto", graphs=False).device

    with folder.locked():
        targets = _targets(teacher, manifest, sentences, student, device.type, folder)
        count = len(targets.inputs)
        held_out = max(1, min(_MOST_HELD_OUT, round(_HELD_OUT_SHARE * count)))
        unseen, seen = map(targets.take, np.split(np.arange(count), [held_out]))
        origin = _teacher_facts(teacher, manifest), sentences, encoder_hash(pretrained.encoder)
        copy_weights_into_memory(model.encoder)
        exact = teacher.precision == "fp32"  # A timed choice can differ from one start to the next.
        place(model, device, "fp32" if exact else choose_precision(device, config))
        trains_word_tables = _train(model, seen, settings, folder, origin)

        result = Distillation(
            model=str(folder.model),
            sentences=count,
            answers=targets.inputs.units,
            held_out=held_out,
            agreement=_agreement(model, unseen),
        )
        base = BaseEncoder(name=settings.model.encoder, revision=revision)
        # It reads no language in which its teacher has not taught it.
        student = replace(
            student,
            languages=student.readability().languages or languages,
            student_word_tables=trains_word_tables,
        )
        # With fewer layers, it can no longer be built from its encoder's name.
        _with_provenance(student, manifest, None if layers or base.is_folder else base).save(
            folder.model, settings.preset, "off", partial(card, metrics=None)
        )
        folder.remove_checkpoints()
    return result


def _targets(
    options: TeacherOptions,
    manifest: Manifest,
    sentences: Sequence[str],
    student: ModelBundle,
    device: str,
    folder: DistillFolder,
) -> _Targets:
    """Ask the teacher about the sentences whose answers the folder does not hold yet."""

    @cache
    def teacher() -> Teacher:
        where = "cpu" if options.precision == "int8" else device
        return Teacher(
            LoadedModel.load(options.folder, where, options.precision, options.memory_class)
        )

    def answer(part: Sequence[str]) -> Answers:
        return teacher().answer(part)

    inputs, logits, featurizer = [], [], student.featurizer()
    facts = _teacher_facts(options, manifest)
    with events.stage("Teacher"):
        for first in range(0, len(sentences), _AT_ONCE):
            part = sentences[first : first + _AT_ONCE]
            file = folder.answers([*facts, part])
            answers = load_or_train(file, Answers.load, partial(answer, part), "teacher's answers")
            encoded, rows = encode_units(featurizer, part, answers.units, answers.names)
            inputs.append(encoded)
            logits.append(answers.logits[rows])
            events.emit(Progress(first + len(part), len(sentences)))
    return _Targets(Inputs.join(inputs), np.concatenate(logits))


def _train(
    model: AspectClassifier,
    targets: _Targets,
    settings: Settings,
    folder: DistillFolder,
    origin: object,
) -> bool:
    """Train the student, from the checkpoint that has the same `origin` and settings, if any.

    Return whether its word tables were trained. A stopped student goes on as it began.
    """
    schedule, optimizer = settings.schedule, settings.optimizer
    facts = origin, [schedule.model_dump(), optimizer.model_dump(), settings.seed]
    checkpoint = Checkpoint(folder.checkpoint(facts), settings.output.checkpoint_seconds)
    recipe = Recipe(optimizer, settings.seed, schedule.batch_size, schedule.epochs)
    loss = partial(_imitation_loss, targets.logits)
    if trains_word_tables := checkpoint.trains_every_weight():
        events.warn(
            "This student began with trained word embeddings, so they will list the words of its "
            "text. To train one that does not, give another --out."
        )
    else:
        freeze_word_tables(model, words=0)
    fit(model, targets.inputs, loss, recipe, "Training", checkpoint)
    return trains_word_tables


def _imitation_loss(teacher_logits: Floats, logits: Floats, units: Ints) -> Loss:
    """Return the KL divergence of the student's softened probabilities from the teacher's."""
    student, teacher = softmax(np.stack([logits, teacher_logits[units]]) / _SOFTENING)
    divergence = rel_entr(teacher, student).sum(axis=1)
    return Loss(_SOFTENING**2 * divergence, _SOFTENING * (student - teacher))


def _agreement(model: AspectClassifier, targets: _Targets) -> float:
    """Return the share of the polarities in which the student agrees with the teacher."""
    same = model.infer(targets.inputs).logits.argmax(axis=1) == targets.logits.argmax(axis=1)
    return float(same[targets.inputs.main_units].mean())


def _in_the_teachers_languages(
    sentences: Sequence[str], teacher: Path, manifest: Manifest
) -> tuple[list[str], list[str]]:
    """Return the sentences that the teacher can read, and its languages."""
    manifest.check_files(folder := model_folder(teacher))
    tokenizer = Tokenizer.from_file(str(folder / ENCODER / "tokenizer.json"))
    tokenizer.no_padding()
    languages = languages_of(tokenizer) if manifest.languages is None else manifest.languages
    readable = [text for text in sentences if not other_language(text, languages, tokenizer)]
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


def _check_readable(featurizer: Featurizer, sentences: Sequence[str]) -> None:
    """Warn before the teacher's long work if the student is for another language."""
    if (share := Readability(featurizer).share_unread(sentences)[0]) > _MOST_UNREADABLE:
        events.warn(
            f"The student's tokenizer cannot read {share:.0%} of the sentences. Give --encoder one "
            "for their language. docs/data.md names one."
        )


def _teacher_facts(options: TeacherOptions, manifest: Manifest) -> list[object]:
    """Return what the teacher's answers depend on, apart from the sentences."""
    lists = [[item.model_dump() for item in part] for part in lists_to_teach(manifest.extraction)]
    return [manifest.sha256, manifest.temperature, options.precision, *lists]


def _with_provenance(
    student: ModelBundle, teacher: Manifest, base: BaseEncoder | None
) -> ModelBundle:
    """Record that the student comes from this teacher. It has seen only aspects in sentences."""
    if teacher.learnt_from and teacher.learnt_from.absent_aspects:
        events.warn("Unlike its teacher, the student judges no aspect that its text lacks.")
    return replace(
        student,
        learnt_from=ASPECTS_IN_SENTENCES,
        hold_out=teacher.hold_out,
        extraction=teacher.extraction,
        training_files=teacher.training_files,
        base_encoder=base,
        lineage=[*teacher.lineage, "distilled"],
    )
