"""The benchmark's commands."""

import statistics
from pathlib import Path
from typing import Annotated, Any

import typer

from absa_fl.core import console
from absa_fl.model.hardware import choose_device
from absa_fl.training.base_cache import available_data
from benchmarks.speed import finder, processes
from benchmarks.speed.contest import Contender, hold, show_results, spread
from benchmarks.speed.rounding import score
from benchmarks.speed.topics import compare
from benchmarks.speed.workload import sizes, workload

app = typer.Typer(
    help="Times absa-fl beside its peers.", add_completion=False, no_args_is_help=True
)

Rounds = Annotated[int, typer.Option(min=1, help="Counted rounds, after one to warm up.")]
Precision = Annotated[str, typer.Option(help="fp32 or bf16, for every contender.")]
Only = Annotated[
    list[str] | None, typer.Option(help="Only peers with this in their name. Repeatable.")
]


@app.command()
def training(
    preset: str = "paper",
    encoder: str | None = None,
    precision: Precision = "fp32",
    rounds: Rounds = 7,
    steps: Annotated[int, typer.Option(min=1, help="Batches in a turn.")] = 6,
    pyabsa: Annotated[Path | None, typer.Option(help="A Python that has PyABSA.")] = None,
    only: Only = None,
) -> None:
    """Training, beside Trainer, PyABSA, FedAvg and the limit."""
    with workload(_given(preset, encoder, precision)) as work:
        job, grouped = (work.training_job(rounds + 1, steps, one) for one in (False, True))
        contenders = {
            "absa-fl": Contender("ours", "federated", job),
            "absa-fl, pooled, no memory": Contender("ours", "pooled", job),
            "Trainer": Contender("peer_transformers", "trainer", job),
            "Trainer, grouped": Contender("peer_transformers", "trainer", grouped),
        }
        if pyabsa:
            contenders["PyABSA"] = Contender("peer_pyabsa", "trainer", job, str(pyabsa.absolute()))
        results = hold(
            _chosen(contenders, only), work.limit(job, 3), sizes(job), work.settings.output.out
        )
        show_results(results, "absa-fl")
        epochs = {
            name: len(work.examples) / statistics.median(one.rates) for name, one in results.items()
        }
        console.say(f"\nAt that rate, an epoch of absa-fl takes {epochs['absa-fl']:,.1f} s.")
        if local := epochs.get("Trainer, grouped"):
            from benchmarks.speed.fedavg import exchange

            seconds, size = exchange(job, min(rounds, 3))
            console.say(
                f"One of FedAvg takes {local:,.1f} s of the grouped Trainer, and "
                f"{spread(seconds, 1)} s to exchange {size / 1e6:,.0f} MB."
            )


@app.command()
def base(
    preset: str = "quick",
    encoder: str | None = None,
    precision: Precision = "fp32",
    rounds: Rounds = 5,
    steps: Annotated[int, typer.Option(min=1, help="Batches in a turn.")] = 6,
    corpus_only: Annotated[bool, typer.Option(help="Without the public sets.")] = False,
) -> None:
    """The base's training, beside Trainer on a token classifier and the limit."""
    data = {"base_data": "corpus" if corpus_only else available_data()}
    finder.time_base(_given(preset, encoder, precision) | data, rounds, steps)


@app.command()
def secure_round(
    preset: str = "quick",
    encoder: str | None = None,
    precision: Precision = "fp32",
    rounds: Rounds = 4,
) -> None:
    """A finder's rounds in secure mode, beside Trainer with the same adapters."""
    finder.time_secure_rounds(_given(preset, encoder, precision), rounds)


@app.command()
def prediction(
    preset: str = "paper",
    encoder: str | None = None,
    precision: Precision = "fp32",
    rounds: Rounds = 5,
    examples: Annotated[int, typer.Option(min=1, help="In a turn.")] = 256,
    only: Only = None,
) -> None:
    """Prediction, beside pipeline, a sorted loop, ONNX Runtime and the limit."""
    with workload(_given(preset, encoder, precision)) as work:
        job, on_cpu = work.prediction_job(rounds + 1, examples), choose_device("auto").type == "cpu"
        ours = [precision, *{"fp32": ["bf16", "int8"], "bf16": ["int8"]}[precision] * on_cpu]
        contenders = {f"absa-fl {one}": Contender("ours", f"predict_{one}", job) for one in ours}
        peers = {"pipeline": "pipeline", "Sorted loop": "sorted_loop"}
        if on_cpu:
            peers |= {"ONNX Runtime fp32": "onnx_runtime", "ONNX Runtime int8": "onnx_runtime_int8"}
        else:
            contenders["absa-fl, from token ids"] = Contender("ours", "model_alone", job)
        contenders |= {name: Contender("peer_transformers", peers[name], job) for name in peers}
        results = hold(
            _chosen(contenders, only), work.limit(job, 1), sizes(job), work.settings.output.out
        )
        show_results(results, *dict.fromkeys(f"absa-fl {one}" for one in (ours[0], ours[-1])))


@app.command()
def extraction(
    model: Path,
    file: Path,
    rounds: Rounds = 5,
    reviews: Annotated[int, typer.Option(min=1, help="In a turn.")] = 48,
    pyabsa: Annotated[Path | None, typer.Option(help="A Python that has PyABSA.")] = None,
) -> None:
    """A MODEL that finds aspects, on a FILE with a review in each line, beside its peers."""
    from benchmarks.speed.extraction import compare

    compare(model, file, reviews, rounds, pyabsa)


@app.command()
def presets(
    names: list[str],
    rounds: Rounds = 3,
    examples: Annotated[int, typer.Option(min=1, help="In a turn.")] = 128,
) -> None:
    """Prediction on a CPU with each of these presets. The name `student` is distill's model."""
    from benchmarks.speed.presets import compare

    compare(names, examples, rounds)


@app.command()
def rounding(model: Path) -> None:
    """A trained MODEL's macro-F1 on the benchmarks, at each precision of prediction."""
    score(model)


@app.command()
def topics(rounds: Annotated[int, typer.Option(min=1)] = 3) -> None:
    """The topic model, beside scikit-learn's LDA."""
    compare(rounds)


@app.command()
def scale(
    preset: str = "paper",
    encoder: str | None = None,
    precision: Precision = "fp32",
    rows: Annotated[int, typer.Option(min=30)] = 1000,
) -> None:
    """A server's time and memory for an epoch, on some rows and on ten times as many."""
    given = _given(preset, encoder, precision)
    processes.scale(rows, [f"--{name}={value}" for name, value in given.items()])


@app.command()
def start_up(rounds: Annotated[int, typer.Option(min=1)] = 11) -> None:
    """The commands that need no model."""
    processes.start_up(rounds)


def _given(preset: str, encoder: str | None, precision: str) -> dict[str, Any]:
    if precision not in ("fp32", "bf16"):
        raise typer.BadParameter("--precision is fp32 or bf16.")
    return {"preset": preset, "precision": precision} | ({"encoder": encoder} if encoder else {})


def _chosen(contenders: dict[str, Contender], only: list[str] | None) -> dict[str, Contender]:
    parts = ["absa-fl", *(only or [""])]
    return {name: one for name, one in contenders.items() if any(part in name for part in parts)}


if __name__ == "__main__":
    app()
