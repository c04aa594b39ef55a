"""Measures the figures of `extract` in docs/results.md.

    python -m benchmarks.inference start MODEL
    python -m benchmarks.inference rate MODEL REVIEWS [--student MODEL]
    python -m benchmarks.inference scale MODEL REVIEWS [--rows 100000]

OMP_NUM_THREADS sets the cores of every contender. OpenVINO takes part if openvino and nncf are
installed, and is kept from reporting to its makers.
"""

import typer

from benchmarks.inference.processes import scale, start
from benchmarks.inference.rate import rate

app = typer.Typer(add_completion=False, no_args_is_help=True)
for command in (start, rate, scale):
    app.command()(command)
app()
