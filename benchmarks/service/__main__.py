"""Measures the service's figures in docs/results.md.

    python -m benchmarks.service rate runs/finder
    python -m benchmarks.service rate runs/finder --file REVIEWS --texts 256
    python -m benchmarks.service overload runs/finder

The texts are the benchmarks' training sentences, or the lines of `--file`, drawn with seed 0.
"""

import random
from pathlib import Path
from typing import Annotated

import typer

from absa_fl.data.rows import MAX_TEXT_CHARACTERS
from benchmarks.service.overload import measure_overload
from benchmarks.service.rate import compare_rates
from benchmarks.speed.workload import pooled_examples
from topic_model.corpus import text_lines

app = typer.Typer(add_completion=False, no_args_is_help=True)

File = Annotated[Path | None, typer.Option(help="Reviews, one on each line.")]


@app.command()
def rate(
    model: Path,
    file: File = None,
    texts: Annotated[int, typer.Option(help="In each round.")] = 1024,
    rounds: int = 5,
    clients: int = 32,
    together: Annotated[int, typer.Option(help="Texts in a request.")] = 1,
    peers: Annotated[bool, typer.Option(help="Also run the plain FastAPI handlers.")] = True,
) -> None:
    """Compare the service with `extract` on a file, and with handlers around pipelines."""
    pool, source = _texts(file), random.Random(0)
    turns = [source.sample(pool, texts) for _ in range(rounds + 1)]
    compare_rates(model, turns, clients, peers, together)


@app.command()
def overload(model: Path, file: File = None, seconds: float = 600, clients: int = 400) -> None:
    """Send more than the service can answer, and follow its memory."""
    measure_overload(model, _texts(file), seconds, clients)


def _texts(file: Path | None) -> list[str]:
    lines = text_lines(file) if file else (example.text for example in pooled_examples())
    distinct = dict.fromkeys(line.strip() for line in lines)
    return [text for text in distinct if 0 < len(text) <= MAX_TEXT_CHARACTERS]


app()
