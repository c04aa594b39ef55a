"""What server and nodes agree on beyond Flower's Fleet API: headers, sizes and the app bundle.

The bundle names the two installed apps and adds no code. Server and nodes each build it, and a node
refuses a run whose bundle is not the same to the byte.
"""

import hashlib
import io
import zipfile
from collections.abc import Iterator

from absa_fl.federation import records
from absa_fl.federation.flower_private import APP_PROJECT, FLEET

MAX_BODY_BYTES = records.MAX_BYTES + 2**20  # With Flower's framing.
HOLD_SECONDS = 10  # How long the server keeps a node's request for a message open.
# A body moves in slices of this size, so that a time limit measures silence and not the whole body.
SLICE_BYTES = 16 * 2**10
RELEASE_HEADER = "absa-fl-release"
PROCESS_HEADER = "absa-fl-process"  # Tells apart two processes that use one invitation.
VOUCHER_HEADER = "absa-fl-voucher"  # Enrols the key that has signed the request: invitation.py.
MEMBERS_PATH = f"{FLEET}members"  # The one request that is not Flower's: members.py.
# A refusal that trying again will not mend. With this status `flower-supernode` stops as well.
REFUSED = 412
REFUSAL_HEADER = "absa-fl-refusal"  # Its reason. Flower's own errors have none.
JOIN_AGAIN = 409  # The server has restarted since the node joined.


def slices(body: bytes) -> Iterator[bytes]:
    return (body[first : first + SLICE_BYTES] for first in range(0, len(body), SLICE_BYTES))


def build_bundle() -> bytes:
    """Zip the bundle without compression. Flower's own builder depends on the machine's zlib."""
    listing = f"pyproject.toml,{hashlib.sha256(APP_PROJECT).hexdigest()},{8 * len(APP_PROJECT)}"
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in (("pyproject.toml", APP_PROJECT), (".info/CONTENT", listing.encode())):
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3  # Unix, on Windows too.
            archive.writestr(entry, data)
    return content.getvalue()


def bundle_hash() -> str:
    return hashlib.sha256(build_bundle()).hexdigest()
