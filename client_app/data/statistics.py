"""Shows an owner the scores on the true labels, which the server gets only with noise."""

from flwr.app import RecordDict

from absa_fl.arrays import Ints
from absa_fl.data.example import Split
from absa_fl.protocol import records
from absa_fl.report.tables import points
from absa_fl.runtime import events
from absa_fl.tasks.base import Task
from client_app.data.encoded import encoded_split


def show_true_scores(state: RecordDict, task: Task, split: Split, rows: Ints, true: Ints) -> None:
    """Take the `true` statistics of some `rows`, and log the scores once the split is complete.

    A large split takes several messages. Each is kept under its rows, since it may come twice.
    """
    key, parts = f"{split} statistics", {}
    if key in state and 0 not in rows:
        parts = records.from_record(state.pop(key)).arrays
    parts[f"{rows[:1]} {len(rows)}"] = true.sum(axis=0)
    if sum(int(name.split()[-1]) for name in parts) != len(encoded_split(state, split).inputs):
        state[key] = records.to_record({}, parts)
        return
    state.pop(key, None)
    scores = task.scores([*parts.values()], [0] * len(parts))
    events.log(
        f"On the true {split} labels, macro-F1 is {points(scores.macro_f1)} and accuracy "
        f"{points(scores.accuracy)}. These figures stay here."
    )
