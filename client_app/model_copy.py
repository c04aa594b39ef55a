"""The finished model, arriving piece by piece. Progress is on the disk, so a restart loses none."""

import hashlib
import json
import shutil
from pathlib import Path

from absa_fl import terminal
from absa_fl.errors import AbsaError
from absa_fl.protocol import ModelOffer, Piece, ProtocolError
from topic_model.storage import sha256_of

MAX_MODEL_BYTES = 8 * 2**30


def check_free(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise AbsaError(f"{out} exists, and is never replaced. Give --out a new folder.")


def receive(offer: ModelOffer, content: bytes, out: Path) -> Piece | None:
    """Stores the offer's piece, and returns the next one that is needed."""
    if sum(size for size, _ in offer.files.values()) > MAX_MODEL_BYTES:
        raise ProtocolError(f"a model of over {MAX_MODEL_BYTES // 2**30} GiB")
    if _holds(out, offer):
        return None
    check_free(out)
    mark = hashlib.sha256(json.dumps(offer.files).encode()).hexdigest()[:12]
    partial = out.with_name(f"{out.name}.{mark}.partial")
    if not partial.exists():
        for other in out.parent.glob(f"*.{'[0-9a-f]' * 12}.partial"):
            if other.name.rsplit(".", 2)[0] == out.name:
                shutil.rmtree(other)  # The start of another model.
    needed = _first_gap(partial, offer)
    if needed and offer.piece == needed:  # Otherwise it is a repeat.
        if needed.offset + len(content) > offer.files[needed.file][0]:
            raise ProtocolError("more of a model's file than it announced")
        with (partial / needed.file).open("ab") as file:
            file.write(content)
        needed = _first_gap(partial, offer)
    if needed:
        return needed
    if not _holds(partial, offer):
        shutil.rmtree(partial)
        raise ProtocolError("a model that does not match its checksums")
    partial.replace(out)
    terminal.log(f"The finished model is in {out}")
    return None


def _first_gap(folder: Path, offer: ModelOffer) -> Piece | None:
    for name, (size, _) in offer.files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
        if (held := file.stat().st_size) < size:
            return Piece(file=name, offset=held)
    return None


def _holds(folder: Path, offer: ModelOffer) -> bool:
    return all(
        (folder / name).is_file() and sha256_of(folder / name) == digest
        for name, (_, digest) in offer.files.items()
    )
