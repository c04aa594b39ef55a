"""Switches on the printing of events, for commands, the Python interface and both Flower apps."""

from contextlib import AbstractContextManager

from absa_fl.core import events


def printing_events() -> AbstractContextManager[None]:
    """Print every event while the block runs."""
    return events.listening(_show)


def _show(event: events.Event) -> None:
    # This imports all that a run reports, which would add a fifth to the time of one prediction.
    from absa_fl.runs.terminal import show

    show(event)
