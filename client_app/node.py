"""The kinds of node: an owner's, which trusts no server, and a simulated one, which trusts its run.

Flower keeps only a node's `Context` from one message to the next, so a `Node` is made for each.
"""

import json
import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from flwr.app import ConfigRecord, Context

from absa_fl.config.datasets import datasets_of
from absa_fl.config.own_code import load_memory_class
from absa_fl.config.resolve import from_run_config
from absa_fl.config.settings import Settings
from absa_fl.data.datasets import DataSet, Protect, Splits, dataset_at, node_part, training_files
from absa_fl.data.document import HELD_OUT_SHARE, SPLITS, Split, count_opposed, polarity_examples
from absa_fl.data.options import dataset_name
from absa_fl.data.provenance import TrainingFile, TrainingMarks, TrainingTexts
from absa_fl.data.splits import Partition
from absa_fl.federation.components import Components
from absa_fl.federation.messages import NodeInfo
from absa_fl.federation.secure_messages import Round
from absa_fl.privacy.canaries import Canary, planted_on
from absa_fl.privacy.ledger import Entries, Ledger
from absa_fl.privacy.options import LOWEST_WEIGHT, PrivacyLimit
from absa_fl.privacy.spending import Person
from absa_fl.runs.folder import RunFolder
from absa_fl.tasks.base import Task
from absa_fl.tasks.encoding import Featurizer
from client_app.config import NodeConfig, NodeOptions
from client_app.own_ledger import keep_to_limit, ledger_of
from client_app.protection import protection, secret_of, with_safe_categories
from client_app.readiness import telling_only_the_owner
from client_app.shard import Part, Shard, check_language, encode_shard, skipped_rows

AUDITED_EXAMPLES = "audited-examples"  # In an audited node's config: the most examples it uses.
CANARIES = "canaries"  # There too, as JSON: every `Canary`, planted or not.
_FINDS_ASPECTS = "finds aspects"  # This key is in the state while the run finds aspects.
_EVERYONE = "everyone"  # It stands for all digests in a simulated node's ledger.


class Node(ABC):
    """One node's data, protections and state, for the time of one message."""

    # Whether a person reads its output. The details of its faults then go to them alone.
    has_owner: ClassVar[bool]
    # True only in simulations, whose server also gets what only an owner would be shown.
    reports_private_metrics: ClassVar[bool] = False

    def __init__(self, context: Context, components: Components) -> None:
        self.context, self.state = context, context.state
        self.components = components

    @property
    def task(self) -> Task:
        return self.components.task_for(_FINDS_ASPECTS in self.state)

    def take_task(self, find_aspects: bool) -> None:
        """Note what the server's run is for. That is refused if a protection would not hold."""
        self.components.task_for(find_aspects).noise_rate(self.options.label_epsilon)
        self.state.pop(_FINDS_ASPECTS, None)
        if find_aspects:
            self.state[_FINDS_ASPECTS] = ConfigRecord()

    @cached_property
    @abstractmethod
    def options(self) -> NodeOptions:
        """The node's mode and protections."""

    @abstractmethod
    def read_shard(self, name: str | None = None) -> Shard:
        """Read and protect the node's examples. `name` is that of its invitation."""

    @abstractmethod
    def secret(self) -> bytes:
        """Return the key of the node's label noise and of its fingerprint in secure mode."""

    @abstractmethod
    def order_seed(self, job: Round) -> int:
        """Return the seed of the order of its examples, and of its dropout, in a secure round."""

    @property
    @abstractmethod
    def limit(self) -> PrivacyLimit | None:
        """The owner's epsilon, if they have set one."""

    @abstractmethod
    def ledger(self) -> Ledger:
        """Return the ledger in which each private step is written."""

    def opening_balance(self, persons: list[Person]) -> tuple[Entries, list[Person]]:
        """Return the ledger's entries as a run begins, and the `persons` as it knows them."""
        return self.ledger().read(), persons

    def withholds(self, split: Split) -> bool:
        """Return whether the node tells neither the size of this split nor any score on it."""
        return self.limit is not None and (split == "train" or not self.reports_private_metrics)

    def tells_scores(self, split: Split) -> bool:
        """Return whether the node sends its own counts for this split in secure mode, unmasked."""
        shares = self.reports_private_metrics or self.options.share_scores
        return shares and not self.withholds(split)

    def reported_counts(self, counts: Mapping[Split, int]) -> dict[Split, int]:
        """Return the sizes of the splits as the server may learn them."""
        return {split: 0 if self.withholds(split) else counts[split] for split in SPLITS}

    def memory_class(self) -> type | None:
        """Return a researcher's own memory. An owner's node runs no code that a server names."""
        return None

    def describe(self, shard: Shard) -> NodeInfo:
        """Return what the node tells the server when it joins."""
        options, private = self.options, self.limit is not None
        is_open = self.reports_private_metrics and not private
        # A reason to skip a row, such as "conflict", counts true labels.
        tells_reasons = is_open or not options.has_private_labels
        examples = [
            {split: polarity_examples(rows) for split, rows in splits.items()}
            for splits in shard.part.values()
        ]
        every_split = [rows for splits in examples for rows in splits.values()]
        has_marks = shard.whole_texts and not private
        return NodeInfo(
            name=shard.name,
            federation_size=shard.federation_size,
            source=shard.source,
            datasets={
                name: self.reported_counts({split: len(splits[split]) for split in SPLITS})
                for name, splits in shard.part.items()
            },
            skipped={
                dataset.name: skipped_rows(dataset) if tells_reasons else {}
                for dataset in shard.datasets
            },
            opposed=0 if options.has_private_labels else sum(map(count_opposed, every_split)),
            texts=None if private else TrainingTexts.of([splits["train"] for splits in examples]),
            marks=TrainingMarks.of(shard.examples("train")) if has_marks else None,
            files=self.training_files(shard.datasets) if is_open else [],
            categories=shard.categories() if is_open else (),
            mode=options.mode,
            redacts=options.redacts,
            label_epsilon=options.label_epsilon,
            privacy=self.limit,
            unrelated_start=options.unrelated_start,
            shares_scores=self.tells_scores("test"),
            min_peers=options.min_peers,
            min_weight=options.min_weight,
            min_round_examples=options.min_round_examples,
        )

    def training_files(self, datasets: list[DataSet]) -> list[TrainingFile]:
        """Return the digests by which a model recognises the files that it has learnt from."""
        redacted = self.options.redacts
        return [file for dataset in datasets for file in training_files(dataset, redacted)]

    def encode(self, featurizer: Featurizer) -> Shard:
        """Read the node's examples, and keep them encoded in its state."""
        shard = self.read_shard()
        if not self.has_owner:
            check_language(shard, featurizer)
        elif not self.limit:  # With an epsilon, no text may meet a server's tokenizer in a check.
            with telling_only_the_owner():
                check_language(shard, featurizer)
        noise_rate = self.task.noise_rate(self.options.label_epsilon)
        encode_shard(self.state, shard, featurizer, self.task, noise_rate)
        return shard


class OwnedNode(Node):
    """An owner's node. It takes paths and protections from its config, never from the server."""

    has_owner = True

    @cached_property
    def options(self) -> NodeConfig:
        return NodeConfig.read(self.context.node_config)

    def read_shard(self, name: str | None = None) -> Shard:
        config = self.options
        dataset = dataset_at(config.data, config.options, whole_texts=self.task.finds_aspects)
        dataset = replace(dataset, name=name or "node")
        dataset = with_safe_categories(dataset, config)
        protect = protection(config, self.secret, dataset.whole_texts)
        part = node_part([dataset], 0, 1, protect, private=bool(config.epsilon))
        shard = Shard(dataset.name, None, "own", [dataset], part)
        keep_to_limit(config, shard)
        return shard

    def secret(self) -> bytes:
        return secret_of(self.options)

    @property
    def limit(self) -> PrivacyLimit | None:
        return self.options.limit_for([self.options.options])

    def ledger(self) -> Ledger:
        return ledger_of(self.options)

    def order_seed(self, job: Round) -> int:
        """The seed is secret, and a new one is drawn whenever the node is asked for steps again.

        If a round gave the same parts twice, sums with and without a node would differ by its part.
        """
        order: dict[str, Any] = dict(self.state.config_records.get("order", {}))
        if not order or job.first_step < order["reached"]:
            order["seed"] = secrets.token_hex(16)
        order["reached"] = job.first_step + job.steps
        self.state["order"] = ConfigRecord(order)
        return int(order["seed"], 16)


class SimulatedNode(Node):
    """A simulation's node. It takes everything from the run's settings, its seed too."""

    has_owner = False
    reports_private_metrics = True

    @cached_property
    def _settings(self) -> Settings:
        return from_run_config(self.context.run_config)

    @cached_property
    def options(self) -> NodeOptions:
        return NodeOptions(
            mode=self._settings.mode.name,
            encoder=self._settings.model.encoder,
            device=self._settings.hardware.device,
            min_weight=LOWEST_WEIGHT,
            min_round_examples=1,
            **vars(self._settings.protection),
        )

    @property
    def seed(self) -> int:
        return self._settings.seed * 2**16 + int(self.context.node_config["partition-id"])

    def read_shard(self, name: str | None = None) -> Shard:
        config = self.context.node_config
        node, nodes = int(config["partition-id"]), int(config["num-partitions"])
        source, datasets = datasets_of(self._settings)
        datasets = [with_safe_categories(dataset, self.options) for dataset in datasets]
        protect = protection(self.options, self.secret, datasets[0].whole_texts)
        part = self._part(datasets, node, nodes, protect)
        used = [dataset for dataset in datasets if dataset.name in part]
        return Shard(self._name, nodes, source, used, part)

    @property
    def _name(self) -> str:
        config = self.context.node_config
        return f"node-{int(config['partition-id']) + 1:0{len(str(config['num-partitions']))}}"

    @property
    def limit(self) -> PrivacyLimit | None:
        data = self._settings.datasets
        readings = [data.options_for(dataset_name(path)) for path in data.data]
        return self.options.limit_for(readings or [data])

    def ledger(self) -> Ledger:
        """It is in the run's folder, so a resumed run goes on counting and a new one does not."""
        return Ledger(RunFolder(self._settings.output.out).ledger(self._name), shared=False)

    def opening_balance(self, persons: list[Person]) -> tuple[Entries, list[Person]]:
        """A run's folder holds no digest of a text, so all of the node's persons count as one.

        A new run plans before it removes the run that it overwrites.
        """
        entries = self.ledger().read() if self._settings.output.resume else Entries()
        for stage in entries.stages:
            stage.digests = frozenset([_EVERYONE])
        return entries, [Person(_EVERYONE, frozenset())] * len(persons)

    def secret(self) -> bytes:
        return f"seed {self._settings.seed}".encode()

    def order_seed(self, job: Round) -> int:
        return self.seed

    def memory_class(self) -> type | None:
        return load_memory_class(self._settings.model.memory_class)

    def _part(self, datasets: list[DataSet], node: int, nodes: int, protect: Protect) -> Part:
        name = self._settings.datasets.partition
        partition = Partition(name, self._settings.seed) if name else None
        return node_part(datasets, node, nodes, protect, partition, bool(self.options.epsilon))


class AuditedNode(SimulatedNode):
    """A simulated node of `absa-fl audit`. It sends no more than an owner's node would."""

    reports_private_metrics = False

    def _part(self, datasets: list[DataSet], node: int, nodes: int, protect: Protect) -> Part:
        """Protection comes last here, so that every row of the audit has the same examples."""
        most = int(self.context.node_config[AUDITED_EXAMPLES])
        sizes = dict.fromkeys(SPLITS, math.ceil(most * HELD_OUT_SHARE)) | {"train": most}
        listed = json.loads(str(self.context.node_config.get(CANARIES, "[]")))
        canaries = planted_on(node, nodes, [Canary(*fields) for fields in listed])
        part: dict[str, Splits] = {}
        for name, splits in super()._part(datasets, node, nodes, dict).items():
            kept: Splits = {split: [*rows[: sizes[split]]] for split, rows in splits.items()}
            kept["train"] += [canary.document() for canary in canaries if not part]
            part[name] = protect(kept)
        return part
