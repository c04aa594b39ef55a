"""The process that trains a base for another run. `training/base_cache.py` starts it.

It takes the base's settings as JSON, and prints the steps done and planned after each step.
"""

import sys

from absa_fl.base.run import train_in_cache
from absa_fl.config.resolve import from_run_config
from absa_fl.core import events, interrupt
from absa_fl.core.errors import USER_FAULTS, explain
from absa_fl.runs.events import StepFinished


def _print_step(event: events.Event) -> None:
    if isinstance(event, StepFinished):
        print(event.step, event.total_steps, flush=True)


if __name__ == "__main__":
    interrupt.listen()
    try:
        with events.muted(StepFinished), events.listening(_print_step):
            train_in_cache(from_run_config({"resolved": sys.argv[1]}))
    except USER_FAULTS as error:
        sys.exit(explain(error))
