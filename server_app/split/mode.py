"""Split mode's part in a run. The paper's four steps are in steps.py.

With `--compare-alone`, each data set then trains alone too, with the federation's settings and
start. That shows whether joining was worth it.
"""

import gc
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from flwr.app import RecordDict

from absa_fl.config.settings import Settings, SplitSettings
from absa_fl.core import events
from absa_fl.core.errors import AbsaError
from absa_fl.federation import kinds, records
from absa_fl.federation.components import Components
from absa_fl.federation.messages import Encode
from absa_fl.model.adapters import Adapters
from absa_fl.model.bundle import ModelBundle
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import LocalBaseline, Metrics
from absa_fl.runs.report import write_results
from absa_fl.tasks.comparison import compare
from absa_fl.tasks.metrics import USUAL_THRESHOLD
from absa_fl.training.self_check import CheckedDevice
from server_app.federation import Federation
from server_app.initial_model import build_model, training_device
from server_app.loop import FEWER_WORDS, Mode
from server_app.nodes.members import NodeRules
from server_app.split.training import SplitTraining

_LISTS_WORDS = (
    "These settings train the word tables, so the model will list the words of its training data. "
    "A new run without train-word-tables does not."
)
_NO_COMPARISON = (
    "This run began with the public start of an earlier release, so no site can train alone from "
    "the same start. A new run can compare them."
)


class SplitMode(Mode):
    """The server holds and trains the model, and the nodes send it their encoded examples."""

    rules = NodeRules("split")
    server_sees = (
        "In split mode the files stay on the nodes, but the server can read every sentence and "
        "aspect (dev and test too) and work out the labels."
    )
    also_when_finding = (
        "That includes the texts without an aspect, the opinion words and the categories' names."
    )

    def __init__(self, settings: Settings, split: SplitSettings, components: Components) -> None:
        super().__init__(settings, components)
        self._split = split
        self._has_former_start = settings.model.from_base == "former"
        # These two belong to the model that was built last.
        self._featurizer_message = RecordDict()
        self._adapters: Adapters | None = None
        self.may_exceed_a_message = bool(settings.model.topics or settings.model.start_from)

    def check_device(self) -> CheckedDevice:
        model = self.settings.model
        graphs = self._split.window != 1 and not (model.memory_class or model.find_aspects)
        return training_device(self.settings, graphs)

    def build_model(self, folder: RunFolder) -> ModelBundle:
        device = self.check_device().device
        bundle, self.settings, self._adapters = build_model(
            self.settings, folder, device, self.task
        )
        request = Encode(**asdict(bundle.featurizer()), find_aspects=self.task.finds_aspects)
        self._featurizer_message = records.pack(asdict(request))
        size = records.size(self._featurizer_message)
        records.check_fits(size, "The tokenizer and the topic vocabulary", FEWER_WORDS)
        return bundle

    def start_training(
        self, bundle: ModelBundle, federation: Federation, checkpoint: Path
    ) -> SplitTraining:
        federation.encode(kinds.ENCODE, self._featurizer_message)
        graphs, settings = self.check_device().graphs, self.settings
        return SplitTraining(bundle, self._adapters, federation, settings, graphs, checkpoint)

    def check_federation(self, federation: Federation) -> None:
        if self._split.compare_alone and len(federation.datasets) < 2:
            raise AbsaError(
                "--compare-alone needs two or more data sets. Add a --data, or drop it."
            )
        if self._split.compare_alone and self._has_former_start:
            events.warn(_NO_COMPARISON)
        if self._split.train_word_tables and federation.source == "own":
            events.warn(_LISTS_WORDS)

    def baselines_left(self, metrics: Metrics) -> list[str]:
        left = [name for name, data in metrics.datasets.items() if data.test and not data.alone]
        return left if self._split.compare_alone and not self._has_former_start else []

    def train_baselines(self, federation: Federation, folder: RunFolder) -> None:
        # As a resumed run does, each baseline takes the topics from the run's folder.
        self.settings = self.settings.updated(resume=True, overwrite=False).for_training_alone()
        for name in self.baselines_left(Metrics.read(folder.metrics)):
            gc.collect()  # That frees the last model and its optimiser.
            events.info(f"\nAlone    {name}")
            self._train_alone(name, federation, folder)

    def _train_alone(self, dataset: str, federation: Federation, folder: RunFolder) -> None:
        """Train on one data set, and add its result to metrics.json at once, so none is lost."""
        bundle = self.build_model(folder)
        federation.encode(kinds.ENCODE, self._featurizer_message)
        metrics = Metrics.read(folder.metrics)
        if federation.fingerprints != metrics.fingerprints:
            raise AbsaError(
                f"The nodes' data has changed since the run in {folder.path}, so the scores would "
                "not compare. Put it back as it was, or start a new run in another folder."
            )
        result = metrics.datasets[dataset]
        if not (result.test and federation.holders(dataset) <= federation.manager.present):
            events.warn(f"{dataset} is away. Once it is back, --resume trains its model alone.")
            return
        checkpoint = folder.alone / f"{list(metrics.datasets).index(dataset)}.safetensors"
        with federation.only(dataset):
            training = self.start_training(bundle, federation, checkpoint)
            if checkpoint.exists():
                training.resume()
            with training.saving_when_stopped(folder):
                training.run()
                test = training.test().by_dataset()[dataset]
                threshold = getattr(result.test, "threshold", USUAL_THRESHOLD)
                paired = training.against(folder.model, threshold)[dataset]
        comparison = compare(paired.reversed(), federation.task.classes)
        best = training.state.history.best
        result.alone = LocalBaseline(
            dev=best.dev.get(dataset),
            test=test,
            best_epoch=best.epoch,
            margin=comparison.margin,
            comparison=comparison,
        )
        write_results(folder, metrics)
        checkpoint.unlink()
        with suppress(OSError):  # It may hold the checkpoint of a node that is away.
            folder.alone.rmdir()
