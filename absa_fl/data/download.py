"""Fetches the pinned files."""

from pathlib import Path

import pooch

from absa_fl.data.pinned import PinnedFile
from absa_fl.errors import AbsaError, first_line
from absa_fl.runtime import events


def fetch(files: list[PinnedFile], folder: Path, host: str) -> None:
    """Fetch what is missing or damaged. A file takes its place only once its SHA-256 matches."""
    pooch.get_logger().setLevel("ERROR")
    for file in files:
        if file.is_intact(folder):
            continue
        url, target = f"{host}/{file.address}", folder / file.name
        target.parent.mkdir(parents=True, exist_ok=True)
        events.info(f"Downloading {file.name}")
        try:
            pooch.retrieve(url, f"sha256:{file.sha256}", fname=target.name, path=target.parent)
        except ValueError as error:
            raise AbsaError(
                f"{url} did not give the pinned file ({first_line(error)}), so nothing was kept. "
                "Try again, or name another host in ABSA_FL_MIRROR."
            ) from error
        except OSError as error:
            raise AbsaError(
                f"Could not download {url} ({first_line(error)}). "
                f"Check the connection and try again, or copy the file to {target}."
            ) from error
