"""The Flower app bundle of a deployed run. It names the two installed apps and adds no code.

Server and nodes each build it, and a node refuses a run whose bundle is not the same to the byte.
"""

import hashlib
import io
import zipfile

# The bundle stays the same from release to release, so that owners can keep its hash pinned.
PUBLISHER, NAME, VERSION = "absa-fl", "absa-fl", "1.0.0"

_PROJECT = f"""\
[project]
name = "{NAME}"
version = "{VERSION}"
description = "Runs the installed absa-fl"
dependencies = []

[tool.flwr.app]
publisher = "{PUBLISHER}"

[tool.flwr.app.components]
serverapp = "server_app.app:app"
clientapp = "client_app.app:app"
""".encode()


def build() -> bytes:
    """Zip the bundle without compression. Flower's own builder depends on the machine's zlib."""
    listing = f"pyproject.toml,{hashlib.sha256(_PROJECT).hexdigest()},{8 * len(_PROJECT)}"
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in (("pyproject.toml", _PROJECT), (".info/CONTENT", listing.encode())):
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3  # Unix, on Windows too.
            archive.writestr(entry, data)
    return content.getvalue()


def pin() -> str:
    return hashlib.sha256(build()).hexdigest()
