"""What a node tells its owner before it connects: what the server will learn."""

import textwrap
from collections.abc import Mapping, Sequence

from flwr.app import RecordDict

from absa_fl.core import events
from absa_fl.core.arrays import Ints
from absa_fl.core.errors import AbsaError, ReportableError
from absa_fl.data.document import SPLITS, Document, Split
from absa_fl.federation import records
from absa_fl.federation.records import Payload
from absa_fl.privacy.label_noise import true_share
from absa_fl.runs.tables import points, verdict_sentence
from absa_fl.tasks.base import Task
from absa_fl.tasks.comparison import Paired, compare
from absa_fl.tasks.encoding import Featurizer
from absa_fl.tasks.metrics import ExtractionScores
from absa_fl.tasks.readability import OTHER_ENCODER, Readability, other_language, sample_of
from client_app.config import NodeConfig, NodeOptions
from client_app.protection import secret_file, secret_of
from client_app.shard import Protected, Shard, encoded_split

# MERGED client_app.privacy.consent:
# (the docstring above is this part's)


def _about_finding(config: NodeConfig) -> str:
    if config.label_epsilon:
        return "This node refuses a run with --find-aspects, as label noise does not cover spans."
    but_blank = ", but none that has no mark" * (config.options.unmarked == "skip")
    used = (
        "only your sentences with an aspect are used, since your marks are incomplete"
        if config.options.incomplete_marks
        else f"your texts without an aspect are used too{but_blank}, and every word that you "
        "have not marked counts as no aspect (--incomplete-marks rules out both)"
    )
    if config.epsilon:
        return (
            f"If the server runs with --find-aspects, {used}. The guarantee holds for all of that."
        )
    return (
        f"If the server runs with --find-aspects, {used}. All that is said above of your text and "
        "labels then holds for these texts, for aspects without a polarity, and for your opinion "
        "words. The server also learns whether you have marked opinions and every aspect. The dev "
        "and test counts then include the aspects that are found."
    )


def _wording(row: Document) -> list[str]:
    return [row.text, *(opinion.term for opinion in row.opinions)]


def paragraph(title: str, text: str) -> str:
    """Wrap `text` beside its title. A path in it stays whole."""
    wrapper = textwrap.TextWrapper(
        100, f"{title:9}", " " * 9, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(text)


def explain_consent(config: NodeConfig, shard: Shard, about_mode: Mapping[str, str]) -> str:
    """Return the paragraphs `about_mode`, by title, followed by one for each protection."""
    lines = {**about_mode, "Finding": _about_finding(config)}
    if config.redacts:
        held = [e for split in SPLITS for e in shard.examples(split) if isinstance(e, Protected)]
        changed = sum(_wording(row) != _wording(row.original) for row in held)
        lines["Redacted"] = (
            f"{changed:,} of {len(held):,} examples have something blanked before they are used. "
            "Names and details that fit no pattern and no term remain."
        )
    if epsilon := config.label_epsilon:
        lines["Labels"] = (
            f"Each is randomised once, at epsilon {epsilon:g}, so that {true_share(epsilon):.0%} "
            "of those used are true. The text itself may still show a review's sentiment."
        )
    if config.lift_epsilon:
        lines["Lifted"] = "These texts no longer have an epsilon. This run uses them without noise."
    said = [paragraph(title, text) for title, text in lines.items()]
    if config.has_private_labels and not config.epsilon:
        secret_of(config)
        said.append(f"Secret   {secret_file(config)}: keep it, and give it to nobody")
    return "\n".join(said)


# MERGED client_app.data.statistics:
# Shows an owner the scores that the server gets only with noise, or not at all.


def show_true_scores(state: RecordDict, task: Task, split: Split, rows: Ints, true: Ints) -> None:
    """Take the `true` statistics of some `rows`, and log the scores once the split is complete.

    A large split takes several messages. Each is kept under its first row, as it may come twice.
    """
    key, first = f"{split} statistics", str(rows[:1])
    earlier = state.pop(key, None)
    sizes, parts = records.from_record(earlier) if earlier and 0 not in rows else Payload({}, {})
    sizes[first], parts[first] = len(rows), true.sum(axis=0)
    if sum(sizes.values()) != len(encoded_split(state, split).inputs):
        state[key] = records.to_record(sizes, parts)
        return
    show_scores(task, split, [*parts.values()], None)


def show_scores(task: Task, split: Split, parts: Sequence[Ints], threshold: float | None) -> None:
    """Log the scores of a whole split. Without a `threshold`, they are at the node's own best."""
    scores = task.scores(parts, [0] * len(parts), threshold or task.best_threshold(parts))
    pairs = scores.pairs if isinstance(scores, ExtractionScores) else None
    events.log(
        f"On the true {split} labels, macro-F1 is {points(scores.macro_f1)} and accuracy "
        f"{points(scores.accuracy)}, on {scores.rows:,} rows."
        + (f" Pair F1 is {points(pairs.f1)}." if pairs else "")
        + " These figures stay here."
    )


def show_gain(task: Task, paired: Paired) -> None:
    """Log how the finished model compares with the run's start."""
    said = verdict_sentence(
        compare(paired, task.classes), "the run's start, on this node's test data"
    )
    events.log(f"{said} These figures stay here.")


# MERGED client_app.data.language:
# Stops a node before it trains an encoder on texts that the encoder cannot read.
#
# A node with an epsilon may not let its data decide how it answers the server. So it checks its data
# before it connects, and afterwards only the server's encoder.

_MOST_UNREAD = 0.5


def check_language(shard: Shard, featurizer: Featurizer) -> None:
    """Refuse a data set of which the encoder cannot read most texts."""
    readability = Readability(featurizer)
    for name, splits in shard.part.items():
        share, reason = readability.share_unread([row.text for row in splits["train"]])
        if share > _MOST_UNREAD:
            raise ReportableError(
                f"Most texts of {name} are {reason}. Start a new run with {OTHER_ENCODER}."
            )


def check_is_english(shard: Shard) -> None:
    """Do as `check_language` for a node with an epsilon, whose owner has named no encoder."""
    texts = sample_of([row.text for row in shard.examples("train")])
    if sum(bool(other_language(text, ["en"])) for text in texts) > _MOST_UNREAD * len(texts):
        raise AbsaError(
            "Most of these texts are not in English. Give --encoder the coordinator's encoder, so "
            "that this node can check that it reads them before it connects."
        )


def check_without_data(featurizer: Featurizer, options: NodeOptions) -> None:
    """Refuse an encoder that does not read English, unless the owner has named it."""
    languages = Readability(featurizer).languages
    if languages and "en" not in languages and not options.encoder:
        raise ReportableError(
            "The encoder does not read English. If it reads this node's texts, give the node its "
            "name with --encoder."
        )
