"""Markdown files that their user may edit, and that show whether that has happened."""

import hashlib
from pathlib import Path

_MOST_BYTES = 2**22


def sealed(text: str) -> bytes:
    """Return the file's content: `text`, and then a comment with its checksum."""
    return (content := text.encode()) + _seal(content)


def is_unedited(file: Path) -> bool:
    """Return whether `file` is a plain file that is just as `sealed` made it."""
    if file.is_symlink() or not file.is_file() or file.stat().st_size > _MOST_BYTES:
        return False
    whole = file.read_bytes()
    content = whole[: -len(_seal(b""))]
    return whole == content + _seal(content)


def _seal(content: bytes) -> bytes:
    digest = hashlib.sha256(content).hexdigest()
    return (
        f"\n<!-- absa-fl replaces this file only while it is unedited. v1 {digest} -->\n".encode()
    )
