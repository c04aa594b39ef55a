"""Reads pandas data frames, and stores those of `train` as files while a run lasts.

Nothing here imports pandas.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

from filelock import FileLock, Timeout
from pydantic import JsonValue

from absa_fl.core.errors import AbsaError
from absa_fl.core.files import LOCK
from absa_fl.data.columns import named_columns
from absa_fl.data.document import SPLITS
from absa_fl.data.formats.table import with_commas
from absa_fl.data.options import ReadOptions, Role
from absa_fl.data.reviews import as_json
from absa_fl.data.rows import cell
from absa_fl.data.source import LABELLED, ObjectSource
from absa_fl.data.splits import FRAMES

if TYPE_CHECKING:
    from pandas import DataFrame

FRAME = "The data frame"

_LONGEST_NAME = 100
_DATA_FORMS = (
    "data takes a path or a data frame, a list of those, or a mapping of site names to frames, "
    'as in {"north": frame} or {"north": {"train": frame, "test": frame}}.'
)


def is_frame(value: object) -> TypeGuard["DataFrame"]:
    """Return whether `value` is a data frame. Whoever has one has imported pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


class FrameSource(ObjectSource):
    """A data frame, read as the JSON Lines file of its rows would be."""

    _noun = "column"

    def __init__(
        self, frame: "DataFrame", options: ReadOptions, needs: Sequence[Role], name: str = FRAME
    ) -> None:
        super().__init__(lambda: frame_objects(frame, options), options, needs, name)


def frame_objects(frame: "DataFrame", options: ReadOptions) -> Iterator[dict[str, JsonValue]]:
    """Yield each row as a JSON object. A row of empty cells gives an empty one."""
    keys = _keys(frame, options)
    for _, *cells in frame.itertuples(name=None):
        values = [as_json(with_commas(raw) if isinstance(raw, str) else raw) for raw in cells]
        is_filled = any(value is not None and str(value).strip() for value in values)
        yield dict(zip(keys, values, strict=True)) if is_filled else {}


def column_name(label: object) -> str:
    """Return a column's label as text. The levels of a label are joined by spaces."""
    return " ".join(filter(None, map(cell, label))) if isinstance(label, tuple) else cell(label)


@dataclass(frozen=True)
class FrameSite:
    """A site whose data is a frame for each split."""

    name: str
    splits: Mapping[str, "DataFrame"]

    def folder(self, out: Path) -> Path:
        return out / FRAMES / self.name

    def file(self, out: Path, split: str) -> Path:
        return self.folder(out) / f"{split}.jsonl"

    def title(self, split: str | None = None) -> str:
        """Return what messages call the site's frame, or the one of its frames for a `split`."""
        which = split if split and len(self.splits) > 1 else "data"
        return f"The {which} frame {self.name!r}"


def training_sites(data: Any) -> list[Path | FrameSite]:
    """Return `train`'s data as a list of paths and of sites that have frames."""
    if isinstance(data, str | os.PathLike):
        return [Path(data)]
    if is_frame(data) or (isinstance(data, Mapping) and "train" in data and {*data} <= {*SPLITS}):
        sites = [_site("data", data)]
    elif isinstance(data, Mapping):
        sites = [_site(str(name), frames) for name, frames in data.items()]
    else:
        listed = data if isinstance(data, Iterable) else [data]
        return [_listed_site(place, item) for place, item in enumerate(listed, start=1)]
    names = [site.name.casefold() for site in sites]
    if twice := [site.name for site in sites if names.count(site.name.casefold()) > 1]:
        raise AbsaError(f"Two sites are called {twice[0]!r}, apart from case. Rename one.")
    if not sites:
        raise AbsaError(f"The mapping names no site. {_DATA_FORMS}")
    return [*sites]


@contextmanager
def frames_as_files(
    sites: list[FrameSite], out: Path, options_for: Callable[[str], ReadOptions]
) -> Iterator[None]:
    """Keep the frames as files in the run's folder `out` while the block runs, however it ends.

    Nodes read files, perhaps in other processes. Each site gets a data folder, which only this user
    can open, with a JSON Lines file for each split.
    """
    for site in sites:
        _check_site(site, options_for(site.name))
    with _private_folder(out / FRAMES):
        for site in sites:
            site.folder(out).mkdir()
            for split, frame in site.splits.items():
                with site.file(out, split).open("w", encoding="utf-8") as file:
                    objects = frame_objects(frame, options_for(site.name))
                    file.writelines(f"{json.dumps(row, ensure_ascii=False)}\n" for row in objects)
        try:
            yield
        except AbsaError as error:
            error.args = (_naming_frames(str(error), sites, out),)
            raise


def _keys(frame: "DataFrame", options: ReadOptions) -> list[str]:
    """Return a key for each column. One that the user names by its number goes by that number."""
    names = [*map(column_name, frame.columns)]
    numbers = named_columns(options.columns) - set(names)
    keys: dict[str, None] = {}
    for number, name in enumerate(names, start=1):
        key = str(number) if str(number) in numbers else name
        while key in keys:  # The readers ignore spaces, and so see two columns of one name.
            key += " "
        keys[key] = None
    return [*keys]


def _listed_site(place: int, item: object) -> Path | FrameSite:
    if isinstance(item, str | os.PathLike):
        return Path(item)
    if not is_frame(item):
        raise AbsaError(f"Item {place} of data is of the type {type(item).__name__}. {_DATA_FORMS}")
    return _site(f"site-{place}", item)


def _site(name: str, frames: Any) -> FrameSite:
    splits = dict(frames) if isinstance(frames, Mapping) else {"train": frames}
    if "train" not in splits or {*splits} - {*SPLITS} or not all(map(is_frame, splits.values())):
        raise AbsaError(f"The site {name!r} is neither a data frame nor its splits. {_DATA_FORMS}")
    plain = name.isprintable() and name == name.strip() and not {*name} & {*"/\\"}
    if not plain or name.startswith(".") or not 0 < len(name.encode()) <= _LONGEST_NAME:
        raise AbsaError(
            f"{name[:_LONGEST_NAME]!r} cannot be a site's name, which is also a folder's. Give one "
            f"of up to {_LONGEST_NAME} bytes, with no slash, no dot in front and no outer spaces."
        )
    return FrameSite(name, splits)


def _check_site(site: FrameSite, options: ReadOptions) -> None:
    """Refuse a frame that lacks a column or rows, before any of it is written."""
    for split, frame in site.splits.items():
        if not len(frame):
            raise AbsaError(f"{site.title(split)} has no rows. Add some, or leave it out.")
        next(FrameSource(frame, options, LABELLED, site.title(split)).texts(), None)


def _naming_frames(message: str, sites: list[FrameSite], out: Path) -> str:
    """Name the frames in the place of their files, which are gone when the message is read."""
    for site in sorted(sites, key=lambda site: -len(site.name)):  # One name may begin another.
        for split in site.splits:
            message = message.replace(str(site.file(out, split)), site.title(split))
        message = message.replace(str(site.folder(out)), site.title())
    return message


@contextmanager
def _private_folder(folder: Path) -> Iterator[None]:
    """Make an empty folder for this process alone, and remove it with any that were made for it."""
    made = [parent for parent in folder.parents if not parent.exists()]
    if folder.is_symlink():
        raise AbsaError(f"{folder} is a link, and a run needs that name. Move it away.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout as error:
        raise AbsaError(
            f"Another run is using {folder.parent}. Wait for it, or name another folder with out."
        ) from error
    with lock:
        try:
            for leftover in filter(Path.is_dir, folder.iterdir()):  # Of a run that was killed.
                shutil.rmtree(leftover)
            yield
        finally:
            shutil.rmtree(folder)
            with suppress(OSError):  # They are empty only if the run never began.
                for parent in made:
                    parent.rmdir()
