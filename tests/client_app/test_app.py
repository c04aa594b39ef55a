import subprocess
import sys
from unittest.mock import Mock

import pytest
from flwr.app import Message

from absa_fl.config.resolve import resolve_settings, to_run_config
from absa_fl.federation import kinds, records
from absa_fl.simulation.engines import EmbeddedGrid
from client_app import shard as encoded
from client_app.app import app
from tests.support.runs import simulate


def ask(content, **given):
    grid = EmbeddedGrid(app, 1, to_run_config(resolve_settings(given)))
    return grid.send_and_receive([Message(content, grid.get_node_ids()[0], kinds.HELLO)])[0]


@pytest.mark.slow
def test_a_node_imports_neither_torch_nor_transformers():
    code = "import sys, client_app.app; print({'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("secret $T$\nsecret\nsecret\n", "site.txt are unknown"),
        ("secret,secret,1\nsecret,secret,1\n", "site.txt has no text"),
        ("text,aspect,label\nsecret,,1\n", "no aspect (line 2)"),
        ('[{"text": secret}]', "not valid JSON at line 1"),
        ("<sentences><secret</sentences>", "not valid XML at line 1"),
    ],
)
def test_a_fault_in_a_file_names_the_place_and_quotes_nothing(content, message, tmp_path):
    (tmp_path / "site.txt").write_text(content)
    reason = ask(records.pack(), data=[tmp_path / "site.txt"]).error.reason
    assert message in reason
    assert "secret" not in reason


def test_an_unexpected_error_keeps_its_text_on_the_node(monkeypatch, caplog):
    monkeypatch.setattr("client_app.node.SimulatedNode.read_shard", lambda *_: int("secret"))
    reason = ask(records.pack()).error.reason
    assert "ValueError" in reason
    assert "secret" not in reason
    assert "secret" in caplog.text


def test_a_steps_message_does_not_parse_the_whole_shard_again(exact, tmp_path, monkeypatch):
    monkeypatch.setattr(encoded, "EncodedSplit", spy := Mock(wraps=encoded.EncodedSplit))
    encoded._parsed.cache_clear()
    simulate(exact, nodes=1, max_steps=3, out=tmp_path)
    assert spy.call_count == 3  # Train, dev and test.


def test_another_protocol_version_is_refused():
    content = records.pack()
    content["absa-fl"]["version"] = 99
    assert "same release" in ask(content).error.reason
