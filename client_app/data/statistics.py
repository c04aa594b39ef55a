"""Shows an owner the scores that the server gets only with noise, or not at all."""

from collections.abc import Sequence

from flwr.app import RecordDict

from absa_fl.arrays import Ints
from absa_fl.data.document import Split
from absa_fl.protocol import records
from absa_fl.protocol.records import Payload
from absa_fl.report.tables import points
from absa_fl.report.verdicts import sentence
from absa_fl.runtime import events
from absa_fl.tasks.base import Task
from absa_fl.tasks.metrics import ExtractionScores
from absa_fl.tasks.outcomes import Paired
from absa_fl.tasks.verdict import compare
from client_app.data.encoded import encoded_split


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
    said = sentence(compare(paired, task.classes), "the run's start, on this node's test data")
    events.log(f"{said} These figures stay here.")
