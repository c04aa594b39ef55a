"""Contenders take turns, each in its own process, so that a drifting machine slows all alike."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from absa_fl.core import console
from benchmarks.speed.pacing import Job

_ROOT = Path(__file__).parents[2]

Turn = Callable[[], tuple[float, float | None, str]]  # Seconds, peak GiB and a note.


@dataclass(frozen=True)
class Contender:
    module: str  # Of this package.
    function: str
    job: Job
    python: str = sys.executable


@dataclass
class Result:
    rates: list[float] = field(default_factory=list)  # Examples a second, in each round.
    peak: float | None = None
    note: str = ""


def hold(
    contenders: Mapping[str, Contender], limit: Turn | None, examples: Sequence[int], folder: Path
) -> dict[str, Result]:
    """`examples` are those of each round. The first round warms up and is not counted."""
    with ExitStack() as stack, console.progress("Turns") as show:
        turns = {
            name: stack.enter_context(_running(name, one, folder / f"contender-{number}"))
            for number, (name, one) in enumerate(contenders.items())
        }
        if limit:
            turns["The limit"] = limit
        results = {name: Result() for name in turns}
        for round_, count in enumerate(examples):
            for done, (name, turn) in enumerate(turns.items(), round_ * len(turns) + 1):
                seconds, results[name].peak, results[name].note = turn()
                if round_:
                    results[name].rates.append(count / seconds)
                show(done, len(examples) * len(turns))
    return results


@contextmanager
def _running(name: str, contender: Contender, folder: Path) -> Iterator[Turn]:
    folder.mkdir()
    (folder / "job.json").write_text(json.dumps(asdict(contender.job)), encoding="utf-8")
    command = [contender.python, "-m", "benchmarks.speed.enter"]
    command += [contender.module, contender.function, "job.json"]
    paths = os.pathsep.join(filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")]))
    with (
        (folder / "log").open("w+", errors="replace") as log,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
            cwd=folder,
            env=os.environ | {"PYTHONPATH": paths},
        ) as process,
    ):

        def turn() -> tuple[float, float, str]:
            assert process.stdin
            assert process.stdout
            if process.poll() is None:
                process.stdin.write(b"\n")
            if not (report := process.stdout.readline()):
                log.seek(0)
                sys.exit(f"{log.read()[-4000:]}\n{name} failed, as above.")
            seconds, peak, note = json.loads(report)
            return seconds, peak, note

        try:
            yield turn
        finally:
            process.kill()


def spread(values: Sequence[float], digits: int = 2) -> str:
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:,.{digits}f} ({low:,.{digits}f}-{high:,.{digits}f})"


def show_results(results: Mapping[str, Result], *ours: str) -> None:
    """A ratio is taken within each round."""
    rows = []
    for name, result in results.items():
        pairs = (zip(results[one].rates, result.rates, strict=True) for one in ours)
        ratios = [spread([own / other for own, other in pair]) for pair in pairs]
        title = f"{name}, {result.note}" if result.note else name
        peak = f"{result.peak:.1f}" if result.peak else ""
        rows.append([title, spread(result.rates, 1), *ratios, peak])
    console.show_table(["", "examples/s", *(f"{one} / this" for one in ours), "peak GiB"], rows)
