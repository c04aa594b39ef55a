"""A contender's process: MODULE FUNCTION JOB."""

import importlib
import sys

from benchmarks.speed.pacing import Job, Pacer

if __name__ == "__main__":
    module, function, file = sys.argv[1:]
    pacer = Pacer(job := Job.read(file))
    getattr(importlib.import_module(f"benchmarks.speed.{module}"), function)(job, pacer)
