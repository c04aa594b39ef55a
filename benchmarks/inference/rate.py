"""The rate of `extract` through each interface, beside bare encoders, in turns."""

import json
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import absa_fl
from absa_fl.config.manifest import ENCODER, model_folder
from absa_fl.core import console
from absa_fl.core.threads import usable_cores
from absa_fl.data.options import ReadOptions
from absa_fl.data.reviews import corpus_texts
from absa_fl.data.sentences import windows
from benchmarks.commands import ABSA_FL

_CLIENTS, _TRIAL_SENTENCES = 32, 1000


def rate(
    model: Path, reviews: Path, student: Path | None = None, rounds: int = 3, peers: bool = True
) -> None:
    """Time the REVIEWS. The command's time includes its start, and the others have loaded."""
    # These import torch, whose memory the processes of `start` and `scale` would inherit.
    from benchmarks.inference.peers import bare_encoders
    from benchmarks.service.client import started
    from benchmarks.service.rate import over_http
    from benchmarks.speed.contest import spread

    texts = [*dict.fromkeys(corpus_texts(reviews, ReadOptions()))]
    sentences = [text[slice(*window.span)] for text in texts for window in windows(text)]
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        (file := scratch / "reviews.jsonl").write_text(
            "\n".join(json.dumps({"text": t}) for t in texts)
        )
        ours: dict[str, Callable[[], object]] = {}
        for name, folder in {"": model, "Student, ": student}.items():
            if folder:
                command = [
                    *ABSA_FL,
                    "extract",
                    folder,
                    file,
                    f"--out={scratch}/o.jsonl",
                    "--overwrite",
                ]
                port = stack.enter_context(started(*ABSA_FL, "serve", folder))
                ours |= {
                    f"{name}absa-fl extract": partial(subprocess.check_output, command),
                    f"{name}Model.extract": partial(absa_fl.load(folder).extract, texts),
                    f"{name}absa-fl serve": partial(over_http, port, _CLIENTS, texts),
                }
        ours["Model.extract, fp32"] = partial(absa_fl.load(model, precision="fp32").extract, texts)
        encoder = model_folder(model) / ENCODER
        bare = bare_encoders(encoder, sentences[:_TRIAL_SENTENCES], scratch) if peers else {}
        contenders = ours | {name: partial(peer, sentences) for name, peer in bare.items()}
        rates: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, take in contenders.items():
                began = time.perf_counter()
                take()
                rates[name].append(len(texts) / (time.perf_counter() - began))
    fastest = max(bare or ours, key=lambda name: sum(rates[name]))
    console.say(
        f"{len(texts):,} distinct reviews, {len(sentences):,} sentences, {usable_cores()} cores"
    )
    console.show_table(
        ["", "reviews/s", f"against {fastest}"],
        [
            [
                name,
                spread(own, 0),
                spread([a / b for a, b in zip(own, rates[fastest], strict=True)]),
            ]
            for name, own in rates.items()
        ],
    )
