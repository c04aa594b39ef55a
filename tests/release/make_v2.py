"""Writes the fixtures of release 0.2.0. It has to run on that release's code, 22f4f56, only once:

    python -m tests.release.make_v2 /srv/absa-fl-fixtures

That folder then holds v2/. The runs read the encoder, the topics and the sites' files of v1/, and
the tests lay one folder over the other. The reviews are model-written and model-labelled.
"""

import json
import os
import shutil
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import onnx
from flwr.app import Context, RecordDict

from absa_fl.config.resolve import read_settings, resolve_settings
from absa_fl.core import events, interrupt
from absa_fl.core.errors import Interrupted
from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import kinds
from absa_fl.federation.components import Components
from absa_fl.reproduction.summary import predictions
from absa_fl.runs.events import StepFinished
from client_app.config import NodeConfig
from client_app.node import OwnedNode
from client_app.own_ledger import explain_spending
from client_app.protection import secret_of
from client_app.record import Federation, Record
from server_app.nodes.transport import NodeFailure
from tests.release.make_v1 import QUESTION, SECURE, outcome
from tests.release.sites import NAMES
from tests.support.files import as_csv
from tests.support.nodes import failing_at
from tests.support.runs import command, json_of, simulate
from tests.support.sites import Sites, dying, serve
from tests.support.tiny import sample_examples

V1 = Path(__file__).parent / "v1"
INPUTS = ["encoder", "topics.safetensors", "config.toml", "secret.json"]
INPUTS += [f"{name}.csv" for name in NAMES]

REVIEW = ["--text", "The soup was hot but the staff was rude.", "--threshold", 0.05]
FINDING = {"find_aspects": True}
PRIVATE = {"mode": "secure", "rank": 2, "private_steps": 4, "sampling_rate": 0.25}
BY_TEXT = {"hold_out": "by-text"}
SHORT = ["--config", "short.toml"]
DISTILL = ["distill", "public", "--text", "sentences.txt", "--encoder", "encoder", "--epochs", 2]
DISTILL += ["--precision", "fp32", "--device", "cpu"]
INSIGHTS = ["insights", "finder", "south.csv", "--aspects", "screen,price,keyboard"]
INSIGHTS += ["--themes", "themes.toml"]


def owners(mode, fault=None, private=False, north="north.csv"):
    def config(name):
        own = {"mode": mode, "secret": "secret.json"}
        own |= {"encoder": "encoder"} if mode == "secure" else {}
        return own | ({"epsilon": 3, "ledger": f"ledgers/{name}.json"} if private else {})

    data = {name: f"{name}.csv" for name in NAMES} | {"north": north}
    return Sites(fault, data=data, names=NAMES, config=config, homes=Path("homes").absolute())


@contextmanager
def stopping(kind, count):
    """Press Ctrl-C at the event of this kind that has this number."""
    seen = []

    def stop(event):
        if isinstance(event, kind):
            seen.append(event)
            if len(seen) == count:
                interrupt.request()

    with events.listening(stop), suppress(Interrupted), interrupt.listening():
        yield


@contextmanager
def sample_as_public_data():
    from absa_fl.data import public  # Only that release has it, and tests import this module.

    files = public.private_start_files(SAMPLE).files
    with patch.object(public, "private_start_files", lambda folder: ("public", files)):
        yield


def write_inputs():
    for name in INPUTS:
        (shutil.copytree if name == "encoder" else shutil.copyfile)(V1 / name, name)
    texts = list(dict.fromkeys(one.text for one in sample_examples()))
    Path("sentences.txt").write_text("\n".join(texts[:120]))
    # Later releases divide these texts into lines, and leave out their markup.
    rows = [(f"<b>Great</b> soup\n{text}", "soup", "positive") for text in texts[:40]]
    Path("lists.csv").write_text(as_csv([("text", "aspect", "label"), *rows]))
    Path("short.toml").write_text("max-steps = 2\nprecision = 'fp64'\ndropout = 0.0\n")
    Path("themes.toml").write_text(
        'version = 1\nignore = ["price"]\n[themes]\nPanel = ["screen"]\n'
    )


def write_finished(base, expected, scratch):
    expected["finder"] = outcome(simulate(base | FINDING, track="mlflow", out="finder"))
    expected["extract"] = json_of("extract", "finder", *REVIEW)
    expected["private"] = outcome(simulate(base | PRIVATE, epsilon=3, out="private"))
    with sample_as_public_data():
        changes = {"public_start": True, "aspect_segment": False, "max_steps": 4}
        expected["public"] = outcome(simulate(base | changes, out="public"))
    for name in ("finder", "private", "public"):
        Path(name, "checkpoint.safetensors").unlink()
        Path(name, "report.html").unlink()
    for name in ("finder", "public"):
        json_of("export", name, "--out", scratch / f"{name}.onnx")
        (stored,) = onnx.load(scratch / f"{name}.onnx").metadata_props
        Path(f"onnx-{name}.json").write_text(stored.value)

    tests = {"north": sample_examples()[:5]}
    expected["predictions"] = predictions(
        resolve_settings({"out": "public", "resume": True}), tests
    )
    json_of(*DISTILL, "--out", "student")
    expected["student"] = json_of("predict", "student", *QUESTION)
    json_of("adapt", "finder", "--data", "south.csv", *SHORT, "--out", "adapted")
    json_of(*INSIGHTS, "--out", "insights.json")


def write_interrupted(base, expected, scratch):
    for name, changes, stop in (
        ("split", FINDING | {"rank": 2, "frozen_layers": 1}, failing_at(kinds.TRAIN, 11)),
        ("secure", FINDING | SECURE, failing_at(kinds.MASKED, 8)),
        ("lists", FINDING | {"data": ["lists.csv"]}, failing_at(kinds.TRAIN, 4)),
        ("private-stopped", PRIVATE | {"epsilon": 3}, failing_at(kinds.MASKED, 4)),
    ):
        with suppress(NodeFailure):
            simulate(base | changes, stop, out=name)
        expected[name] = outcome(simulate(base | changes, out=scratch / name))

    alone = base | {"compare_alone": True, "max_steps": 4}
    with stopping(StepFinished, 10):
        simulate(alone, out="alone")
    expected["alone"] = outcome(simulate(alone, out=scratch / "alone"))

    folds = ["simulate", "--config", "config.toml", "--data", "north.csv", "--folds", 2]
    folds += ["--max-steps", 3]
    with patch("absa_fl.simulation.experiment.write_results", side_effect=Interrupted):
        command(*folds, "--out", "folds")
    expected["folds"] = json_of(*folds, "--out", scratch / "folds")["datasets"]

    with stopping(events.Progress, 4):
        command(*DISTILL, "--out", "student-stopped")

    deployed = {key: base[key] for key in base.keys() - {"data"}} | {"min_nodes": 3, "wait": 0.3}
    for name, changes, nodes in (
        ("deployed-finder", FINDING | {"window": 1}, {}),
        ("deployed-lists", FINDING | {"window": 1}, {"north": "lists.csv"}),
    ):
        with suppress(NodeFailure):
            stop = dying("south", kinds.TRAIN, 9)
            serve(owners("split", stop, **nodes), deployed, **changes, **BY_TEXT, out=name)
        whole = serve(owners("split", **nodes), deployed, **changes, **BY_TEXT, out=scratch / name)
        expected[name] = outcome(whole)
    with suppress(NodeFailure):
        nodes = owners("secure", dying("south", kinds.KEYS, 3), private=True)
        serve(nodes, deployed | PRIVATE, **BY_TEXT, out="deployed-private")


def write_owners_files():
    invited = [f"--node={name}" for name in NAMES]
    command("federation", "init", "federation", "--address", "127.0.0.1:9092", *invited)
    command("federation", "add", "federation", "shop", "--receive-only")
    noisy = {"data": "north.csv", "mode": "split", "label-epsilon": 1, "secret": "secret.json"}
    secret_of(NodeConfig.read(noisy), Path("federation/invitations/north"))
    node = private_node()
    explain_spending(node.options, node.limit, node.read_shard())
    shutil.move(record_of(node).folder, "record")
    Path("records").rmdir()


def private_node():
    config = {"data": "north.csv", "mode": "secure", "epsilon": 3, "ledger": "ledgers/north.json"}
    return OwnedNode(Context(0, 0, config, RecordDict(), {}), Components())


def record_of(node):
    joined = Federation(node="north", server="127.0.0.1:9092", authority="", own_key="")
    return Record(Path("records"), node, joined, "The owner's consent.")


def main(folder):
    scratch = folder / "scratch"
    scratch.mkdir(parents=True)
    os.chdir(folder)
    for variable in ("XDG_CACHE_HOME", "XDG_STATE_HOME", "ABSA_FL_DATA"):
        os.environ[variable] = str(scratch / variable)
    write_inputs()
    base, expected = read_settings(Path("config.toml")), {}
    write_finished(base, expected, scratch)
    write_interrupted(base, expected, scratch)
    write_owners_files()
    (cached,) = (scratch / "XDG_CACHE_HOME").glob("absa-fl/public-starts/*")
    shutil.move(cached, "public-start.safetensors")
    Path("expected.json").write_text(json.dumps(expected))
    for path in [scratch, *map(Path, INPUTS), Path("mlflow.db"), *folder.rglob("*.lock")]:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
