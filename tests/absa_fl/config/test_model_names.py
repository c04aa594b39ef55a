"""`base` and `hf://` as a model's name. A server on loopback stands in for the hub."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

import absa_fl
from absa_fl.config.manifest import model_files
from absa_fl.config.model_names import find_model
from absa_fl.config.resolve import resolve_settings
from absa_fl.core.errors import AbsaError
from tests.support.runs import command, json_of

COMMIT = "c0" * 20
QUESTION = "--text", "The soup was hot.", "--aspect", "soup"
COMMANDS = "adapt extract predict serve insights evaluate distill export".split()


@pytest.fixture
def hub(reference, tmp_path, monkeypatch):
    """Serves a copy of a model as team/model. It yields that folder, and the requested paths."""
    folder, requested = shutil.copytree(reference / "model", tmp_path / "repository"), []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requested.append(self.path)
            revision, _, name = self.path.removeprefix("/team/model/resolve/").partition("/")
            found = revision in ("main", "v1", COMMIT) and (folder / name).is_file()
            content = (folder / name).read_bytes() if found else b""
            self.send_response(200 if found else 404)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        # The library has read HF_ENDPOINT and its other variables on import.
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield folder, requested
        server.shutdown()


def test_a_model_on_the_hub_answers_as_its_folder_and_only_its_own_files_are_fetched(hub):
    folder, requested = hub
    (folder / "encoder/modeling.py").write_text("raise SystemExit")
    assert json_of("predict", "hf://team/model", *QUESTION) == json_of("predict", folder, *QUESTION)
    names = {file.relative_to(folder).as_posix() for file in model_files(folder)}
    assert {path.split("/", 5)[5] for path in requested} == names
    assert all(COMMIT in path for path in requested if not path.endswith("/model.json"))


def test_python_and_start_from_take_it_too_with_a_revision_or_as_a_path(hub, monkeypatch):
    _, requested = hub
    assert absa_fl.load(Path("hf://team/model@v1")).predict("Hot soup.", ["soup"])
    assert requested[0] == "/team/model/resolve/v1/model.json"
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)  # The hub's cache has it now.
    assert resolve_settings({"start_from": "hf://team/model@v1"}).model.start_from.name == COMMIT


def test_hf_endpoint_names_the_hub(hub, tmp_path):
    program = "from absa_fl.config.model_names import find_model; find_model('hf://team/model')"
    own = {"HF_ENDPOINT": constants.ENDPOINT, "HF_HUB_OFFLINE": "0", "HF_HUB_CACHE": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program], env=os.environ | own, check=True)
    assert (tmp_path / "models--team--model/snapshots" / COMMIT / "head.safetensors").is_file()


def test_what_the_hub_must_not_give_is_refused(hub):
    folder, requested = hub
    for name, fault in [("hf://team", "Write hf://team as"), ("hf://team/x", "Cannot fetch")]:
        with pytest.raises(AbsaError, match=fault):
            find_model(name)
    manifest = json.loads((folder / "model.json").read_text())
    manifest["sha256"]["encoder/pytorch_model.bin"] = "0"
    (folder / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(AbsaError, match=r"lists encoder/pytorch_model\.bin"):
        find_model("hf://team/model")
    assert all(path.endswith("/model.json") for path in requested)


def test_a_file_that_differs_from_the_manifest_is_refused(hub):
    (hub[0] / "head.safetensors").write_bytes(b"other")
    with pytest.raises(AbsaError, match=r"head\.safetensors is missing or damaged"):
        absa_fl.load("hf://team/model")


def test_base_is_the_cached_one_unless_a_folder_has_that_name(
    base, reference, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert find_model("base") == base
    assert absa_fl.load("base").extract("Hot soup.") == absa_fl.load(base).extract("Hot soup.")
    (tmp_path / "base").symlink_to(reference)
    assert find_model("base") == Path("base")
    assert resolve_settings({"start_from": "base"}).model.start_from == tmp_path / "base"


@pytest.mark.parametrize("name", [*COMMANDS, "data suggest"])
def test_without_a_base_every_command_says_how_to_make_one(name, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    required = {"adapt": "--data x --out o", "distill": "--text x --out o", "export": "--out o"}
    done = command(*name.split(), "base", *required.get(name, "").split())
    assert done.stderr == "Error: There is no base model yet. Run `absa-fl base` to train it.\n"
