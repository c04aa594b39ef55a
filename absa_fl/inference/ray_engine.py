"""`extract --engine ray`: has Ray Data answer the rows, on this machine or on a cluster.

This process reads the input and writes the output, and sends the model to the workers. So they
need no shared disk, and every format and --resume work as they do without Ray. A chunk whose worker
dies is computed again, and each chunk's results are taken once, in order.
"""

import logging
import pickle
import socket
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from absa_fl._version import __version__
from absa_fl.config.manifest import check_graph, model_files, model_folder
from absa_fl.core.address import Address
from absa_fl.core.errors import AbsaError, first_line
from absa_fl.core.ray_runtime import cluster_ray, local_ray
from absa_fl.core.threads import usable_cores
from absa_fl.data.rows import Row
from absa_fl.inference.command_io import ModelFlags
from absa_fl.inference.finder import AspectFinder
from absa_fl.inference.formats import Format
from absa_fl.inference.job import ExtractJob, Piece, Tally
from absa_fl.inference.predictor import Predictor, chunks

_CHUNKS_AT_ONCE = 32  # For each of the cluster's cores. No more rows than that are in memory.
_MOST_CHUNKS = 1024
_OBJECT_STORE_BYTES = 512 * 2**20  # Beside the model.
_CONNECT_SECONDS = 10

# A worker's process keeps the last job's finder for its next chunk.
_finders: dict[str, AspectFinder] = {}


@dataclass(frozen=True)
class RayEngine:
    """Runs a job on the cluster at `address`, or without one, on a Ray of its own."""

    model: ModelFlags
    address: Address | None

    def __call__(
        self, job: ExtractJob, rows: Iterable[Row], form: Format, tally: Tally
    ) -> Iterator[Piece]:
        folder = model_folder(self.model.folder)
        self.model.manifest().check_files(folder)
        files = {str(f.relative_to(folder)): np.fromfile(f, np.uint8) for f in model_files(folder)}
        with _connected(self.address, sum(map(len, files.values()))) as ray:
            work = _Work(__version__, uuid4().hex, ray.put(files), self.model.precision, job, form)
            del files
            stream = chunks(rows)
            while window := [*islice(stream, _window_size(ray))]:
                answers = _answers(ray, work, window)
                for chunk, (content, counted) in zip(window, answers, strict=True):
                    tally.merge(counted)
                    yield Piece(chunk, content)


def check_model(model: ModelFlags) -> None:
    """Refuse a model or a flag that would need torch on the workers."""
    if model.device not in ("auto", "cpu") or model.memory_class:
        raise AbsaError("--engine ray runs on CPUs. Drop --device and --memory-class.")
    check_graph(model.folder, model.manifest(), model.precision)


@dataclass(frozen=True)
class _Work:
    """All that a worker needs to answer a chunk."""

    release: str
    job_id: str
    files: Any  # A reference to the content of the model's files, by their names.
    precision: str
    job: ExtractJob
    form: Format

    def answer(self, item: dict[str, bytes]) -> dict[str, bytes]:
        tally = self.job.new_tally()
        results = tally.counting(self._finder().extract(pickle.loads(item["chunk"])))
        return {"answer": pickle.dumps((self.form.piece([*results]), tally))}

    def _finder(self) -> AspectFinder:
        import ray

        if self.release != __version__:
            raise AbsaError(f"A worker has absa-fl {__version__}. Install {self.release} on all.")
        if self.job_id not in _finders:
            _finders.clear()
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                for name, content in ray.get(self.files).items():
                    (file := Path(folder, name)).parent.mkdir(exist_ok=True)
                    file.write_bytes(content)
                predictor = Predictor.load(Path(folder), "cpu", self.precision, None)
            _finders[self.job_id] = self.job.finder(predictor)
        return _finders[self.job_id]


def _window_size(ray: Any) -> int:
    cores = max(int(ray.cluster_resources().get("CPU", 0)), 1)
    return min(_CHUNKS_AT_ONCE * cores, _MOST_CHUNKS)


def _answers(ray: Any, work: _Work, window: list[list[Row]]) -> Iterator[tuple[bytes, Tally]]:
    items = [{"chunk": pickle.dumps(chunk)} for chunk in window]
    dataset = ray.data.from_items(items, override_num_blocks=len(items)).map(work.answer)
    try:
        for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
            yield from map(pickle.loads, batch["answer"].to_pylist())
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise AbsaError(
            f"Ray could not finish: {first_line(cause)}. Each node needs absa-fl {__version__}. "
            "The same command with --resume goes on."
        ) from error


@contextmanager
def _connected(address: Address | None, model_bytes: int) -> Iterator[Any]:
    """Yield the module `ray`, once it has started or has joined the cluster."""
    if address:
        advice = "With --ray-address, run this command on a node of that cluster."
        connection = cluster_ray(address, _own_ip_towards(address), advice)
    else:
        advice, store = "Without --engine ray, it needs no Ray.", _OBJECT_STORE_BYTES + model_bytes
        connection = local_ray(usable_cores(), store, advice, show_logs=False)
    with connection as ray:
        from ray.data import DataContext

        context = DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        yield ray


def _own_ip_towards(address: Address) -> str:
    """Return this machine's address as the cluster sees it, or refuse one that is silent."""
    try:
        with socket.create_connection((address.host, address.port), _CONNECT_SECONDS) as connection:
            return str(connection.getsockname()[0])
    except OSError as error:
        raise AbsaError(
            f"No Ray cluster answers at {address}: {error.strerror or error}. Give --ray-address "
            "the address that `ray start --head` printed."
        ) from error
