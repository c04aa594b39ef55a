"""An audit: short runs in each mode on this machine, recorded, attacked and scored."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flwr.app import UserConfig

from absa_fl.audit import membership
from absa_fl.audit.attacks import Recorder, attack
from absa_fl.audit.results import TITLES, AuditReport, Leak, Membership
from absa_fl.audit.scoring import AttackScorer, TrueExamples
from absa_fl.audit.token_states import TokenStates
from absa_fl.config.resolve import resolve_settings
from absa_fl.config.settings import UNROUNDED, Settings, SplitSettings
from absa_fl.core import events
from absa_fl.core.errors import Interrupted
from absa_fl.core.events import Progress, StageEnded, StageStarted
from absa_fl.core.files import scratch_folder
from absa_fl.data.document import SPLITS
from absa_fl.federation.components import Components
from absa_fl.federation.secagg_masks import Masks
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from absa_fl.privacy.canaries import Canary, make_canaries
from absa_fl.privacy.label_noise import true_share
from absa_fl.privacy.options import MIN_PEERS, USUAL_DELTA
from absa_fl.privacy.redaction import Redactor, read_terms
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import Metrics
from absa_fl.simulation.engines import run_embedded
from absa_fl.simulation.run import check_files
from absa_fl.training.topics import topics_for
from client_app.app import create_client_app
from client_app.node import AUDITED_EXAMPLES, CANARIES, AuditedNode
from client_app.shard import original
from server_app.app import create_server_app

_RUN = "absa-fl-audit"  # The name of its runs' folder.
_SMALL_SUMS = 20  # The steps of the control in which each node adds one example to a sum.
_SECURE_ONLY = {"rank", "round_steps", "frozen_layers"}
_PROTECTIONS = {"redact", "redact_terms", "label_epsilon"}
_PRIVATE_ONLY = {"epsilon", "delta"}
_STAGES = StageStarted, Progress, StageEnded


def _no_masks(seed: bytes, modulus: int, shapes: list[tuple[int, ...]]) -> Masks:
    return [np.zeros(shape, dtype=np.int64) for shape in shapes]


# A control is a mode made unsafe, to show that the attacks find a leak where there is one.
_CONTROLS = {
    "control": Components(draw_masks=_no_masks, adapt_embeddings=True),
    "small_sums": Components(draw_masks=_no_masks),
    "without_noise": Components(adds_noise=False),
}


class Audited(NamedTuple):
    report: AuditReport
    settings: Settings  # Of the private run, or else of the secure one.
    source: str  # Of the data, as in metrics.json.


def audit(values: Mapping[str, Any], examples: int, canaries: int) -> Audited:
    """Audit the settings with these `values`.

    A node trains on at most so many `examples` of a data set. With `canaries`, the finished models
    are attacked too.
    """
    with scratch_folder(Path(tempfile.gettempdir(), _RUN)) as folder:
        runs = plan_runs(values, folder / _RUN)
        protected = runs.get("split_protected", runs["split"])
        check_files(protected)
        topics_for(protected.model, protected.seed)  # Their training is long, and should show.
        auditor = Auditor(protected, examples, canaries, values.get("delta", USUAL_DELTA))
        leaks: dict[str, Leak] = {}
        members: dict[str, Membership] = {}
        for name, settings in runs.items():
            if not settings.protection.epsilon:
                # Later sums can show more than the first, so secure mode takes all of its steps.
                one_epoch = settings.updated(epochs=1, min_steps=0)
                run = auditor.record(name, settings if name == "secure" else one_epoch)
                leaks[name] = auditor.leak(run)
        total = sum(len(node.examples) for node in run.truth.values())
        for name in ("split", "secure", "private", "without_noise"):
            if name in runs and (canaries or name == "private"):
                run = auditor.record(name, runs[name].updated(min_steps=0), auditor.canaries)
                if name == "private":
                    leaks[name] = auditor.leak(run)
                if canaries:
                    members[name] = auditor.membership(run)
        source = Metrics.read(RunFolder(protected.output.out).metrics).data.source
    report = AuditReport(
        examples=total,
        labels_by_guessing=leaks["secure"].labels_by_guessing,
        membership=members,
        delta=auditor.delta,
        **leaks,
    )
    return Audited(report, runs.get("private", runs["secure"]), source)


def plan_runs(values: Mapping[str, Any], folder: Path) -> dict[str, Settings]:
    """Return the settings of each run, by the keys of `TITLES`. All runs use one `folder`."""
    nodes = max(len(values.get("data", ())), MIN_PEERS + 1)
    every = {"preset": "quick", **values, "nodes": nodes, "out": folder, "overwrite": True}

    def without(names: set[str], **more: Any) -> Settings:
        # The attacks know the pretrained encoder. That on a private run is given its start.
        more |= {"start_from": "none"} if "epsilon" in names else {}
        return resolve_settings({key: every[key] for key in every.keys() - names} | more)

    runs = {"split": without(_PROTECTIONS | _SECURE_ONLY | _PRIVATE_ONLY)}
    if values.keys() & _PROTECTIONS:
        runs["split_protected"] = without(_SECURE_ONLY | _PRIVATE_ONLY)
    secure = partial(without, _PROTECTIONS | _PRIVATE_ONLY, mode="secure")
    runs["secure"] = secure()
    # Decay and dither would change rows that no example touched, which an attacker could undo.
    runs["control"] = secure(weight_decay=0, update_bits=UNROUNDED)
    runs["small_sums"] = secure(batch_size=nodes, round_steps=1, max_steps=_SMALL_SUMS)
    if values.keys() & _PRIVATE_ONLY:
        runs["private"] = runs["without_noise"] = without(_PROTECTIONS, mode="secure")
    return runs


class RecordedRun(NamedTuple):
    """A finished run, with its messages and what each node really holds."""

    settings: Settings
    components: Components
    recorder: Recorder
    truth: dict[int, TrueExamples]


class Auditor:
    """Makes one run after another in the same folder, and attacks each before the next."""

    def __init__(self, protected: Settings, examples: int, canaries: int, delta: float) -> None:
        self._encoder, tokenizer = load_encoder(protected.model.encoder)
        self.canaries = make_canaries(canaries, tokenizer.backend_tokenizer, protected.seed)
        self._states = TokenStates(self._encoder, tokenizer)
        self._examples, self.delta = examples, delta
        terms_file = protected.protection.redact_terms
        terms = read_terms(terms_file) if terms_file else ()
        self._redactor = Redactor(terms) if protected.protection.redact or terms else None

    def record(self, name: str, settings: Settings, canaries: Sequence[Canary] = ()) -> RecordedRun:
        """Train the run that `name` stands for, with the planted ones of the `canaries`."""
        events.info(f"Recording a run{' with canaries' if canaries else ''}: {TITLES[name]}")
        components = _CONTROLS.get(name, Components())
        recorder = Recorder(create_client_app(components))
        config: UserConfig = {AUDITED_EXAMPLES: self._examples, CANARIES: json.dumps(canaries)}
        try:
            # A private run may first have to train its public start, which should show.
            with events.muted(*_STAGES if name == "private" else ()):
                run_embedded(settings, recorder, create_server_app(components), config)
        except Interrupted:
            raise Interrupted("Stopped.") from None  # Its checkpoint is about to be removed.
        truth = {}
        for node_id, context in recorder.contexts.items():
            node = AuditedNode(context, components)
            shard = node.read_shard()
            train, dev, test = ([*map(original, shard.examples(split))] for split in SPLITS)
            truth[node_id] = TrueExamples(train, node.seed, held_out=dev + test)
        return RecordedRun(settings, components, recorder, truth)

    def leak(self, run: RecordedRun) -> Leak:
        """Attack the server's messages."""
        scorer = AttackScorer(run.truth, run.recorder.featurizer(), run.settings.model.find_aspects)
        exchanges = run.recorder.exchanges
        leak = scorer.score(attack(exchanges, self._states, run.components.draw_masks))
        if self._redactor and isinstance(run.settings.mode, SplitSettings):
            scorer.score_redaction(leak, exchanges, self._redactor)
        if epsilon := run.settings.protection.label_epsilon:
            leak.labels_expected = true_share(epsilon)
        return leak

    def membership(self, run: RecordedRun) -> Membership:
        """Attack the finished model, with what suits the weights that its mode trains."""
        folder, canaries = RunFolder(run.settings.output.out), self.canaries
        bundle, privacy = ModelBundle.load(folder.model), Metrics.read(folder.metrics).privacy
        scores = {"loss": membership.by_loss(bundle, canaries)}
        if isinstance(run.settings.mode, SplitSettings):
            scores["embedding rows"] = membership.by_embeddings(bundle, canaries, self._encoder)
        if privacy:
            invented = {canary.text for canary in canaries}
            rows = (row for node in run.truth.values() for row in node.examples)
            known = [row for row in rows if row.text not in invented]
            start, cores = run.recorder.private_start(), run.recorder.last_weights
            scores["weights"] = membership.by_weights(bundle, canaries, known, start, cores)
        result = membership.judge(scores, canaries, self.delta)
        if privacy:
            result.stated_epsilon = privacy.epsilon
        return result
