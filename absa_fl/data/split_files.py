"""Which file of a data set holds which split. Only names are looked at, and no file is opened."""

import re
from pathlib import Path

from absa_fl.data.document import Split
from absa_fl.errors import AbsaError

FRAMES = ".absa-fl-frames"  # In a run's folder, it holds the data frames that `train` was given.

_SPLIT_NAMES: dict[Split, set[str]] = {
    "train": {"train", "training"},
    "dev": {"dev", "val", "valid", "validation"},
    "test": {"test", "testing"},
}
# PyABSA keeps copies of a split for its other tasks, and a mark on files that it should not read.
_COPIES = (".ignore", ".inference", ".graph", ".tree", ".atepc")


def split_files(path: Path) -> dict[Split, Path]:
    """Return each split's file. In a folder, a word of its name says which: Hotels_Test.xml."""
    if path.parent.name == FRAMES and not path.exists():
        raise AbsaError(
            f"The site {path.name!r} was a data frame, and a run keeps no copy of one. In Python, "
            "pass the same frames again: absa_fl.train(data=..., resume=True, out=...)."
        )
    if not path.is_dir():
        return {"train": path}
    # Hidden files, and the lock files of open workbooks.
    held = [f for f in sorted(path.iterdir()) if f.is_file() and not f.name.startswith((".", "~$"))]
    files: dict[Split, Path] = {}
    for split, names in _SPLIT_NAMES.items():
        found = [file for file in held if names & set(re.findall("[a-z]+", file.name.lower()))]
        found = [file for file in found if file.stem.lower() in names] or found
        for suffix in _COPIES:
            found = [file for file in found if file.suffix.lower() != suffix] or found
        if len(found) > 1 or (split == "train" and not found):
            listed = f": {', '.join(file.name for file in found)}" if found else ""
            raise AbsaError(
                f"{path} has {len(found)} files called {split}{listed}. A data folder needs one "
                "train file, such as train.csv, and may have one dev and one test file."
            )
        if found and found[0] in files.values():
            raise AbsaError(f"{found[0]} is named after two splits. Rename it.")
        if found:
            files[split] = found[0]
    return files
