"""`--track mlflow`: a run in the store that the user has given MLflow, or else in ./mlflow.db."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

import mlflow
from mlflow.entities import Metric, Param, Run
from mlflow.exceptions import MlflowException
from pydantic import BaseModel
from sqlalchemy import URL

from absa_fl.core import events
from absa_fl.core.versioned import read_json, write_json
from absa_fl.runs.trackers import MLFLOW_RECORD, Outcome, Tracker

FORMAT_VERSION = 1

_SEND_SECONDS = 5  # Values are sent in batches, since a request can take longer than a step.


class _Record(BaseModel):
    """The tracked run of a run's folder. A store's address can hold a password, and is not kept."""

    run_id: str
    database: Path | None  # The file that was used because the user had named no store.


class MlflowTracker(Tracker):
    """Logs to MLflow. A resumed run goes on in the tracked run that its folder names."""

    def __init__(self, folder: Path, resume: bool) -> None:
        self._file, self._name = folder / MLFLOW_RECORD, folder.name
        record = None
        if resume and self._file.exists():
            record = read_json(self._file, FORMAT_VERSION, _Record, "Remove it to track anew.")
        self._database: Path | None = None
        if not mlflow.is_tracking_uri_set():
            self._database = (record and record.database) or Path("mlflow.db").absolute()
        experiment = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "absa-fl"
        place = self._database or "the store that you have named"
        events.info(f"Track    MLflow, as the experiment {experiment} in {place}")
        # `URL` escapes the signs that a path may have.
        uri = str(URL.create("sqlite", database=str(self._database))) if self._database else None
        self._client = mlflow.MlflowClient(uri)
        self._earlier = self._find(record.run_id) if record else None
        self._experiment = self._experiment_id(experiment)
        self._last_steps: dict[str, int] = {}  # Of the values that the earlier run has, by key.
        self._unsent: list[Metric] = []
        self._run_id, self._sent_at = "", time.monotonic()

    def start(self, parameters: Mapping[str, str], step: int) -> None:
        if self._earlier:
            self._run_id = self._earlier.info.run_id
            self._client.update_run(self._run_id, status="RUNNING")
            for key in self._earlier.data.metrics:
                history = self._client.get_metric_history(self._run_id, key)
                self._last_steps[key] = max(metric.step for metric in history)
            return
        self._run_id = self._client.create_run(self._experiment, run_name=self._name).info.run_id
        record = _Record(run_id=self._run_id, database=self._database)
        write_json(self._file, FORMAT_VERSION, record)
        self._client.log_batch(self._run_id, params=[Param(*pair) for pair in parameters.items()])

    def log(self, values: Mapping[str, float], step: int) -> None:
        # A run that was killed has logged steps beyond its checkpoint, and MLflow cannot drop any.
        new = [key for key in values if step > self._last_steps.get(key, -1)]
        self._unsent += [Metric(key, values[key], int(time.time() * 1000), step) for key in new]
        if time.monotonic() - self._sent_at >= _SEND_SECONDS:
            self._send()

    def close(self, outcome: Outcome) -> None:
        self._send()
        self._client.set_terminated(self._run_id, outcome)

    def _send(self) -> None:
        self._client.log_batch(self._run_id, self._unsent, synchronous=True)
        self._unsent, self._sent_at = [], time.monotonic()

    def _experiment_id(self, name: str) -> str:
        if not (experiment := self._client.get_experiment_by_name(name)):
            return self._client.create_experiment(name)
        if experiment.lifecycle_stage != "active":
            raise MlflowException(f"The experiment {name} is deleted. Restore it, or name another")
        return str(experiment.experiment_id)

    def _find(self, run_id: str) -> Run | None:
        try:
            if (run := self._client.get_run(run_id)).info.lifecycle_stage == "active":
                return run
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        events.warn(f"This MLflow store does not have the run {run_id}, so a new one begins.")
        return None
