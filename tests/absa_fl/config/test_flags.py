from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from absa_fl.config.flags import with_run_flags


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", {}),
        ("--seed 0 --update-bits 8 --rank 0", {"seed": 0, "update_bits": 8, "rank": 0}),
        ("--sampling-rate 0.5 --mode Secure", {"sampling_rate": 0.5, "mode": "Secure"}),
        ("--out run --encoder a/b", {"out": Path("run"), "encoder": "a/b"}),
        ("--resume --no-aspect-segment", {"resume": True, "aspect_segment": False}),
    ],
)
def test_a_command_gets_the_flags_that_were_given_in_their_settings_types(line, expected):
    app, received = typer.Typer(), []

    @app.command()
    @with_run_flags
    def train(given, config):
        received.append(given)

    CliRunner().invoke(app, line, catch_exceptions=False)
    assert received == [expected]
