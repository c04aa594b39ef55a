"""What the commands that run a model share: loading it, opening their outputs, and reporting."""

import io
import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, NamedTuple, TextIO

from typer import Option

from absa_fl.config.manifest import MANIFEST, Manifest, model_files, model_folder
from absa_fl.config.own_code import load_memory_class, source_file
from absa_fl.core import console
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import replacing
from absa_fl.core.text import printable
from absa_fl.data.categories import Categories, read_categories
from absa_fl.data.rows import check_length
from absa_fl.data.source import TextSource
from absa_fl.inference.notes import Notes
from absa_fl.inference.predictor import Predictor
from absa_fl.model.loaded import has_gpu

CsvFlag = Annotated[bool, Option("--csv", help="Print the results as CSV.")]
CategoriesFlag = Annotated[
    str | None,
    Option(
        "--categories",
        help="File opinions under your own list: A,B,C or FILE.toml. `model` is the model's own "
        "list, and `none` is no list.",
    ),
]


class ModelFlags(NamedTuple):
    """The model that a command names. Only `load` takes time, so all else is checked first."""

    folder: Path
    device: str
    precision: str
    memory_class: str | None
    context: str = "auto"

    def files(self) -> list[Path | None]:
        """List the files that loading reads, which no output may replace."""
        return [source_file(self.memory_class), *stored_files(self.folder)]

    def manifest(self) -> Manifest:
        return Manifest.read(model_folder(self.folder))

    def depends_on(self) -> dict[str, object]:
        """Name what of the model decides its results. Its place does not."""
        manifest = self.manifest()
        return {"model": manifest.model_dump(), "precision": self._precision_here(manifest)}

    def load(self) -> Predictor:
        memory_class = load_memory_class(self.memory_class)
        loaded = Predictor.load(
            self.folder, self.device, self.precision, memory_class, self.context
        )
        if loaded.model.wants_graph:
            command = printable(shlex.join(["absa-fl", "optimize", str(self.folder)]))
            print(
                f"This model would start and run several times as fast after: {command}",
                file=sys.stderr,
            )
        return loaded

    def _precision_here(self, manifest: Manifest) -> str:
        """Return the precision that `load` will take. Only a CPU runs the graph, which rounds."""
        if self.precision != "auto":
            return self.precision
        on_cpu = self.device == "cpu" or (self.device == "auto" and not has_gpu())
        return manifest.graph.precision if manifest.graph and on_cpu else "fp32"


def stored_files(model: Path) -> list[Path]:
    """List the model's files. A missing model is named later, after any fault in the reviews."""
    return model_files(model) if (model_folder(model) / MANIFEST).is_file() else []


def check_words(flag: str, value: str) -> None:
    """Refuse a flag's text if it is empty, too long or not valid UTF-8."""
    if not value.strip():
        raise AbsaError(f"{flag} is empty. Give it some words.")
    if any("\ud800" <= character <= "\udfff" for character in value):
        raise AbsaError(f"{flag} is not valid UTF-8. Set the terminal's encoding to UTF-8.")
    check_length(flag, value)


def read_categories_flag(value: str | None) -> Categories | None:
    """Return the list that `--categories` gives. None stands for the model's own."""
    if value is None or value == "model":
        return None
    check_words("--categories", value)
    if value == "none":
        return ()
    if not (categories := read_categories(value, "--categories")):
        raise AbsaError("--categories names no category. List some, as in Crashes,Login,Fees")
    return categories


def open_result(file: Path, stack: ExitStack) -> TextIO:
    """Open a file that takes its place only when `stack` closes without an error."""
    # Without a byte-order mark, Excel misreads accents in a CSV file.
    encoding = "utf-8" if file.suffix.lower().startswith(".json") else "utf-8-sig"
    partial = stack.enter_context(replacing(file))
    return stack.enter_context(partial.open("w", encoding=encoding, newline=""))


def in_utf8(stdout: TextIO) -> TextIO:
    if isinstance(stdout, io.TextIOWrapper):
        stdout.reconfigure(encoding="utf-8", newline="")
    return stdout


def report_reading(sources: Sequence[TextSource], notes: Notes) -> None:
    """Say which columns were read, and once for each reason which rows were skipped or doubtful.

    Without any `sources`, the text came from the command line, and has no line to name.
    """
    for columns in dict.fromkeys(str(s.text_columns) for s in sources if s.text_columns):
        console.say(columns)
    for warning in notes.warnings(with_places=bool(sources)):
        console.warn(warning)
