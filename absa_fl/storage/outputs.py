"""The rule for every command that writes: no output is, or holds, an input or another output.

Paths are compared by the file that they lead to, so links, `..` and letter case make no difference.
"""

import os
from collections.abc import Iterable
from itertools import permutations
from pathlib import Path
from typing import TypeVar

from absa_fl.errors import AbsaError

Named = TypeVar("Named", Path, str)


def check_apart(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse outputs whose writing would destroy an input or another output."""
    written, read = list(filter(None, outputs)), list(filter(None, inputs))
    for output in written:
        for source in read:
            if same_place(output, source):
                raise AbsaError(f"{output} is the input {source}. Give the result another place.")
            if lies_in(source, output):
                raise AbsaError(
                    f"Writing {output} would remove the input {source}. Give the result another "
                    "place, or move the input."
                )
    for first, second in permutations(written, 2):
        if same_place(first, second) or lies_in(second, first):
            raise AbsaError(f"{first} and {second} would overwrite each other. Name two places.")


def check_files(
    outputs: Iterable[Path | None], inputs: Iterable[Path | None], overwrite: bool
) -> None:
    """Refuse files that must not or cannot be written, before the work that would fill them."""
    files = list(filter(None, outputs))
    for file in files:
        if _real(file).exists() and not _real(file).is_file():
            raise AbsaError(f"{file} is not a plain file. Give the result a file's name.")
    check_apart(files, inputs)
    for file in files:
        if _real(file).exists() and not overwrite:
            raise AbsaError(f"{file} exists. Add --overwrite, or name another file.")
        file.parent.mkdir(parents=True, exist_ok=True)


def same_place(first: Path, second: Path) -> bool:
    first, second = _real(first), _real(second)
    if first.exists() or second.exists():
        return first.exists() and second.exists() and first.samefile(second)
    # Two new files whose names differ only in case are one on macOS and on Windows' drives.
    same_name = first.name.casefold() == second.name.casefold()
    return same_name and same_place(first.parent, second.parent)


def lies_in(path: Path, folder: Path) -> bool:
    """Return whether `folder` holds the file that `path` leads to, or a link on the way to it."""
    as_spelt = Path(os.path.abspath(path))  # noqa: PTH100  `resolve` would follow the links.
    return any(same_place(holder, folder) for holder in {*_real(path).parents, *as_spelt.parents})


def check_nameable(path: Named) -> Named:
    """Refuse a path that TOML, JSON and the libraries that store models cannot express."""
    if (text := str(path)) != (clean := text.encode(errors="replace").decode()):
        raise AbsaError(f"The path {clean} is not valid UTF-8. Rename the part with the ? in it.")
    return path


def _real(path: Path) -> Path:
    """Return where `path` will lead, even through a folder that is yet to be made, as in new/../x.
    Unlike `Path.resolve`, this does not fail on a loop of links."""
    return Path(os.path.realpath(path))
