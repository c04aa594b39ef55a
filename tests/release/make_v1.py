"""Writes the fixtures of release 0.1.0. It has to run on that release's code, and only once:

    python -m tests.release.make_v1 /srv/absa-fl-fixtures

v1/ is from the code of e86229d, with this script as commit 3dcfdd8 has it.

Runs store absolute paths, and the tests replace that folder's name with their own. The reviews are
model-written and model-labelled, and the keys protect nothing.
"""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import onnx
import tomli_w
import torch
from transformers import BertConfig, BertModel, BertTokenizer

from absa_fl.config.resolve import read_settings
from absa_fl.data.document import POLARITIES
from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import kinds
from server_app.nodes.transport import NodeFailure
from tests.release.sites import NAMES, owners
from tests.support.files import as_csv, as_workbook
from tests.support.nodes import failing_at
from tests.support.runs import command, json_of, metrics, simulate
from tests.support.sites import dying, serve
from tests.support.tiny import sample_examples

OWN_MEMORY = """import torch

import absa_fl


class Gated(absa_fl.TopicMemory):
    def __init__(self, w_phi, hidden_size):
        super().__init__(w_phi, hidden_size)
        self.gate = torch.nn.Linear(hidden_size, 1)

    def forward(self, h, words, mask):
        return self.gate(h).sigmoid() * super().forward(h, words, mask)
"""
QUESTION = ["--text", "The soup was hot but the staff was rude.", "--aspect", "soup", "--explain"]
SECURE = {"mode": "secure", "rank": 2, "round_steps": 2}


def write_inputs():
    header = ("text", "aspect", "label")
    rows = [(one.text, one.aspect, POLARITIES[one.label]) for one in sample_examples()]
    for name, first in zip(NAMES, (0, 100, 200), strict=True):
        own = [*rows[first : first + 40], ("The end.", "end", "conflict")]
        Path(f"{name}.csv").write_text(as_csv([header, *own]))

    # Rows that the rules for hidden rows, redaction and copies have a say on.
    awkward = [(f"Soren of Coca-Cola: {text}", *rest) for text, *rest in rows[40:60]]
    awkward += [(text, aspect, label) for text, aspect, _ in rows[60:68] for label in POLARITIES]
    awkward.append(("Ask jo [at] host [dot] com or 555 [123] 4567 for soup.", "soup", "neutral"))
    Path("awkward.xlsx").write_bytes(as_workbook([3, 4, 5], reviews=[header, *awkward]))
    Path("terms.txt").write_text("Søren\nCocaCola\n", encoding="utf-8")

    letters = "abcdefghijklmnopqrstuvwxyz.,*"
    words = sorted({word for text, *_ in rows[::9] for word in text.lower().split()} - {*letters})
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *words]
    pieces += [f"##{letter}" for letter in letters]
    BertTokenizer(vocab={piece: row for row, piece in enumerate(pieces)}).save_pretrained("encoder")
    sizes = {"hidden_size": 8, "intermediate_size": 16, "max_position_embeddings": 66}
    sizes |= {"vocab_size": len(pieces), "num_hidden_layers": 2, "num_attention_heads": 2}
    config = BertConfig(initializer_range=0.3, **sizes)
    torch.manual_seed(0)
    BertModel(config).save_pretrained("encoder")
    json_of("topics", "train", SAMPLE / "unlabelled", "--topics", 3, "--vocab-size", 12)

    Path("gated.py").write_text(OWN_MEMORY)
    Path("secret.json").write_text(json.dumps({"version": 1, "secret": "5a" * 32}))
    settings = {
        "preset": "quick",
        "data": [f"{name}.csv" for name in NAMES],
        "encoder": "encoder",
        "topics": "topics.safetensors",
        "device": "cpu",
        "precision": "fp64",
        "dropout": 0.0,
        "batch-size": 16,
        "learning-rate": 3e-3,
        "epochs": 2,
    }
    Path("config.toml").write_text(tomli_w.dumps(settings))


def outcome(run):
    result = metrics(run)
    return {key: result[key] for key in ("datasets", "history", "calibration")} | {
        "prediction": json_of("predict", run, *QUESTION, "--precision", "fp32")
    }


def write_runs(scratch):
    base, expected = read_settings(Path("config.toml")), {}
    expected["finished"] = outcome(simulate(base, out="finished"))
    Path("finished/checkpoint.safetensors").unlink()

    protections = {"redact_terms": "terms.txt", "label_epsilon": 1, "memory": "off", "topics": None}
    for name, changes, stop in (
        ("split", {}, failing_at(kinds.TRAIN, 23)),
        ("secure", SECURE, failing_at(kinds.MASKED, 14)),
        ("protected", {"data": ["awkward.xlsx"], **protections}, failing_at(kinds.TRAIN, 5)),
    ):
        with suppress(NodeFailure):
            simulate(base | changes, stop, out=name)
        expected[name] = outcome(simulate(base | changes, out=scratch / name))

    deployed = {key: base[key] for key in base.keys() - {"data"}} | {"min_nodes": 3, "wait": 0.3}
    for name, changes, kind in (
        ("deployed-split", {"memory": "off", "topics": None, "window": 1}, kinds.TRAIN),
        ("deployed-secure", SECURE, kinds.MASKED),
    ):
        mode = name.removeprefix("deployed-")
        with suppress(NodeFailure):
            serve(owners(mode, dying("south", kind, 5)), deployed | changes, out=name)
        expected[name] = outcome(serve(owners(mode), deployed | changes, out=scratch / name))

    own = simulate(base, memory_class="gated.py:Gated", precision="fp32", out=scratch / "own")
    shutil.copytree(own / "model", "own-memory")
    flag = ["--memory-class", "gated.py:Gated"]
    expected["own-memory"] = json_of("predict", "own-memory", *QUESTION, *flag)
    return expected


def main(folder):
    scratch = folder / "scratch"
    scratch.mkdir(parents=True)
    os.chdir(folder)
    write_inputs()
    expected = write_runs(scratch)
    expected["topics"] = json_of("topics", "show", "topics.safetensors")

    json_of("export", "finished", "--out", scratch / "model.onnx")
    (stored,) = onnx.load(scratch / "model.onnx").metadata_props
    Path("onnx-metadata.json").write_text(stored.value)
    invited = [f"--node={name}" for name in [*NAMES, "gone"]]
    command("federation", "init", "federation", "--address", "127.0.0.1:9092", *invited)
    command("federation", "revoke", "federation", "gone")

    Path("expected.json").write_text(json.dumps(expected))
    shutil.rmtree(scratch)
    for lock in folder.rglob(".lock"):
        lock.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
