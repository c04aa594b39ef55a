"""The released manuals' example programs, word for word, since a checkout may have no history.

After a release, add it to `RELEASES` and run this file in the root of the repository.
A program that a later release repeats stands only in the later one's file.
"""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent
RELEASES = {"0.2.0": "22f4f56", "0.1.0": "e86229d"}  # The latest comes first.


class Block(NamedTuple):
    language: str
    code: str


def stored_pages():
    """Return the blocks of each page, under a name such as `0.2.0/docs/python.md`."""
    pages = {}
    for release in RELEASES:
        for section in (FOLDER / f"{release}.txt").read_text(encoding="utf-8").split("=== ")[1:]:
            heading, code = section.split("\n", 1)
            page, language = heading.split()
            pages.setdefault(f"{release}/{page}", []).append(Block(language, code))
    return pages


def store_pages():
    """Write each release's file from its commit."""
    stored = set()
    for release, commit in RELEASES.items():
        blocks = [found for found in _programs(commit) if found[1] not in stored]
        stored |= {block for _, block in blocks}
        sections = (f"=== {page} {block.language}\n{block.code}" for page, block in blocks)
        (FOLDER / f"{release}.txt").write_text("".join(sections), encoding="utf-8")


def _programs(commit):
    for page in _git("ls-tree", "-r", "--name-only", commit, "README.md", "docs").split():
        text = _git("show", f"{commit}:{page}") if page.endswith(".md") else ""
        for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            is_command = language == "text" and code.startswith("absa-fl ")
            if is_command or language in ("sh", "console", "ini", "python", "toml"):
                yield page, Block(language, code)


def _git(*arguments):
    return subprocess.check_output(["git", *arguments], encoding="utf-8")


if __name__ == "__main__":
    store_pages()
