"""`absa-fl node`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.cli import flags
from absa_fl.errors import AbsaError


def node(
    invitation: Path,
    data: Annotated[list[Path], Option(help="Your labelled file, or a folder with its splits.")],
    mode: Annotated[
        str, Option(help="Your consent. split: the server can read your text and labels.")
    ],
    out: Annotated[Path | None, Option(help="A new folder for the finished model.")] = None,
    key: Annotated[Path | None, Option(help="Your private key, if you made your own.")] = None,
    wait: Annotated[float, Option(help="Seconds to try to reach the server.")] = 600,
    columns: flags.Columns = None,
    labels: flags.Labels = None,
    encoding: flags.Encoding = None,
    sheet: flags.Sheet = None,
) -> None:
    """Take part in a federation with your own data.

    INVITATION is the folder that the coordinator sent you.
    """
    if mode.strip().lower() != "split":
        raise AbsaError(f"--mode: {mode!r} is unknown. The only mode is split.")
    if len(data) > 1:
        raise AbsaError("A node holds one data set. Join the files, or run a node for each.")
    if not wait >= 0:
        raise AbsaError("--wait is a number of seconds, from 0 up.")
    given = {"data": data[0], "mode": "split", "out": out}
    given |= {"columns": columns, "labels": labels, "encoding": encoding, "sheet": sheet}

    from absa_fl.deployment.invitation import Invitation
    from absa_fl.launch.node import take_part

    config = {name: str(value) for name, value in given.items() if value is not None}
    take_part(Invitation.read(invitation, key), {**config}, wait)
