"""Secure mode's part in a run. It trains as in training.py, or in private_training.py."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch

from absa_fl.config.presets import secure_rank
from absa_fl.config.settings import SecureSettings, Settings
from absa_fl.federation import kinds
from absa_fl.federation.components import Components
from absa_fl.federation.messages import NodeInfo
from absa_fl.federation.records import Arrays
from absa_fl.model.adapters import freeze_lower_layers, usual_frozen_layers
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.hardware import place
from absa_fl.privacy.options import DOMINANT_SHARE, dominance_warning
from absa_fl.runs.folder import RunFolder
from absa_fl.training.self_check import CheckedDevice
from server_app.federation import Federation
from server_app.initial_model import load_model, training_device, with_precision
from server_app.loop import Mode, Training
from server_app.nodes.transport import NodeFailure
from server_app.schedule import Schedule
from server_app.secure.aggregator import (
    Aggregator,
    Rule,
    aggregation_rule,
    check_messages_fit,
    model_spec,
    start_files,
)
from server_app.secure.private_start import Start, start_for
from server_app.secure.private_training import PrivateAggregator, PrivateTraining
from server_app.secure.rules import SecureRules
from server_app.secure.training import SecureTraining
from server_app.state import RunState

_NO_ROUNDS = "A node has an epsilon, so proximal-mu and aggregation are not used."


class SecureMode(Mode):
    """The server's own copy of the model stays on the CPU, since the nodes do the training."""

    server_sees = (
        "In secure mode text and labels stay on the nodes. A server that follows the protocol gets "
        "sums of at least three nodes' updates, which every node can work out too, and sums of "
        "their dev and test counts. Of each node it gets the numbers of examples, and whether many "
        "are whole reviews or lack their aspect."
    )
    also_when_finding = (
        "The sums come from texts without an aspect too. The server also gets whether a node marks "
        "opinion words, every aspect, opinions without an aspect, and categories. An owner's node "
        "sends no category's name, but the sums and the model show the words of those names."
    )
    also_when_sharing = (
        "The server also gets the dev and test counts of {who}, which show how many of each label "
        "those hold. Where it compares two models, it gets how many test texts change these counts "
        "in which way, but not which texts."
    )
    may_exceed_a_message = True

    def __init__(self, settings: Settings, secure: SecureSettings, components: Components) -> None:
        super().__init__(settings, components)
        self._secure = secure
        self.rules = SecureRules(settings.protection.epsilon)
        self._rule: Rule | None = None
        self._aggregator: Aggregator | PrivateAggregator | None = None
        # Deployed nodes choose their own device and precision. Simulated ones take this machine's.
        self._trains_here = not settings.federation.deployed

    def check_device(self) -> CheckedDevice:
        if self._trains_here:
            return training_device(self.settings, graphs=False)
        return CheckedDevice(torch.device("cpu"), graphs=False)

    def build_model(self, folder: RunFolder) -> ModelBundle:
        bundle, settings, _ = load_model(self.settings, folder, self.task)
        if self._trains_here:
            config = bundle.classifier.encoder.config
            settings = with_precision(settings, self.check_device().device, config)
        if settings.hardware.precision != "auto":
            place(bundle.classifier, torch.device("cpu"), settings.hardware.precision)
        encoder = bundle.classifier.encoder
        if self._secure.frozen_layers is None:
            self._secure = replace(self._secure, frozen_layers=usual_frozen_layers(encoder))
        self.settings, self._folder = replace(settings, mode=self._secure), folder
        self._start_files = start_files(bundle, settings, self._secure)
        self._spec = model_spec(bundle, settings, self._secure, self._start_files.weights)
        freeze_lower_layers(encoder, self._spec.frozen_layers)
        if not settings.protection.epsilon:
            self._rule = aggregation_rule(self._secure.aggregation)
            check_messages_fit(bundle, self._spec)
        return bundle

    def start_training(
        self, bundle: ModelBundle, federation: Federation, checkpoint: Path
    ) -> Training:
        # A server learns of an epsilon only from its nodes.
        is_private = any(node.privacy for node in federation.nodes.values())
        start = self._start_private if is_private else self._start_rounds
        training = start(bundle, federation, checkpoint)
        training.state.history.vocabulary = self._spec.featurizer.vocabulary_digest
        return training

    def warnings(self, nodes: Mapping[str, NodeInfo]) -> list[str]:
        if any(node.privacy for node in nodes.values()):
            return [_NO_ROUNDS] * bool(self._secure.proximal_mu or self._secure.aggregation)
        total = sum(node.count("train") for node in nodes.values())
        return [
            dominance_warning(name, share)
            for name, node in nodes.items()
            if (share := node.count("train") / total) > DOMINANT_SHARE
        ]

    def final_weights(self) -> list[Arrays]:
        if not self._aggregator:  # The run had finished before, so no node has its model in memory.
            return []
        offer = self._aggregator.offer()
        return [*filter(None, [offer.shorter.get(offer.digest)]), offer.whole]

    def _prepare_nodes(
        self, federation: Federation, aggregator: Aggregator | PrivateAggregator
    ) -> None:
        self._aggregator, start = aggregator, self._start_files
        federation.manager.offer_start(start.weights.files, start.contents)
        federation.encode(kinds.PREPARE, aggregator.prepare)

    def _start_rounds(
        self, bundle: ModelBundle, federation: Federation, checkpoint: Path
    ) -> Training:
        secure, components = self._secure, self.components
        rank = secure.rank or secure_rank(federation.count("train"))
        self.settings = settings = replace(self.settings, mode=replace(secure, rank=rank))
        spec = self._spec.model_copy(update={"rank": rank})
        if rank > self._spec.rank:
            check_messages_fit(bundle, spec)
        embeddings, digest = components.adapt_embeddings, self._start_files.unrounded_hash
        aggregator = Aggregator(bundle, spec, settings, self._rule, embeddings, digest)
        self._prepare_nodes(federation, aggregator)
        schedule = Schedule.plan(federation.count("train"), settings.schedule, settings.seed)
        aggregator.total_steps, device = schedule.total_steps, self._device_name
        every = settings.output.checkpoint_seconds
        state = RunState(aggregator, federation, checkpoint, every, aggregator.spec.shapes)
        return SecureTraining(
            federation, state, schedule, aggregator, secure.round_steps, components, device
        )

    def _start_private(
        self, bundle: ModelBundle, federation: Federation, checkpoint: Path
    ) -> Training:
        if self.settings.hardware.precision != "fp64":  # As `PrivateTrainer` computes.
            self.settings = self.settings.updated(precision="fp32")
        settings, file = self.settings, self._folder.private_start
        if settings.output.resume and self._folder.should_hold(file):
            start = Start.load(file, bundle.classifier)
        else:
            start = start_for(bundle, settings, training_device(settings, graphs=False).device)
        aggregator = PrivateAggregator(bundle, self._spec, settings, start.model)
        self._prepare_nodes(federation, aggregator)
        if not any(node.privacy for node in federation.nodes.values()):
            raise NodeFailure("Every node with an epsilon has dropped out. Start the run again.")
        state = RunState(aggregator, federation, checkpoint, every=0)  # A lost step stays spent.
        return PrivateTraining(
            federation, state, aggregator, start, file, settings, self.components, self._device_name
        )

    @property
    def _device_name(self) -> str:
        return self.check_device().device.type if self._trains_here else "nodes"
