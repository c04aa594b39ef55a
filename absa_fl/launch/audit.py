"""An audit: a short run in each mode on this machine, recorded, attacked and scored."""

import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from absa_fl.audit.attacks import attack
from absa_fl.audit.record import Recorder
from absa_fl.audit.results import TITLES, AuditReport, Leak
from absa_fl.audit.scoring import AttackScorer, TrueExamples
from absa_fl.config.resolve import resolve_settings
from absa_fl.config.settings import Settings, SplitSettings
from absa_fl.errors import Interrupted
from absa_fl.launch.embedded import run_embedded
from absa_fl.launch.simulation import check_files
from absa_fl.model.encoder import load_encoder
from absa_fl.privacy.label_noise import true_share
from absa_fl.privacy.options import MIN_PEERS
from absa_fl.privacy.redaction import Redactor, read_terms
from absa_fl.privacy.secagg_masks import Masks
from absa_fl.protocol.components import Components
from absa_fl.runs.topics import topics_for
from absa_fl.runtime import events
from client_app.app import create_client_app
from client_app.data.shard import original
from client_app.node import AUDITED_EXAMPLES, AuditedNode
from server_app.app import create_server_app

_SECURE_ONLY = {"rank", "round_steps"}
_PROTECTIONS = {"redact", "redact_terms", "label_epsilon"}


def _no_masks(seed: bytes, modulus: int, shapes: list[tuple[int, ...]]) -> Masks:
    return [np.zeros(shape, dtype=np.int64) for shape in shapes]


_PRODUCT = Components()
# The control is secure mode made unsafe, to show that the attacks find a leak where there is one.
_CONTROL = Components(draw_masks=_no_masks, adapt_embeddings=True)


def audit(given: Mapping[str, Any], examples: int) -> AuditReport:
    """Audit the settings `given`. A node trains on at most so many `examples` of a data set."""
    with tempfile.TemporaryDirectory() as folder:
        runs = _plan(given, folder)
        protected = runs.get("split_protected", runs["split"])
        check_files(protected)
        encoder = load_encoder(protected.model.encoder).encoder
        # The topics' training takes a while, and should show.
        topics_for(protected.model, protected.seed)
        redact, terms_file = protected.protection.redact, protected.protection.redact_terms
        terms = read_terms(terms_file) if terms_file else ()
        redactor = Redactor(terms) if redact or terms else None
        leaks: dict[str, Leak] = {}
        for name, settings in runs.items():
            events.info(f"Recording a short run: {TITLES[name]}")
            components = _CONTROL if name == "control" else _PRODUCT
            recorder = _record(settings, examples, components)
            nodes = _truth(recorder, components)
            scorer = AttackScorer(nodes, recorder.featurizer())
            leak = scorer.score(attack(recorder.exchanges, encoder, components.draw_masks))
            if redactor and isinstance(settings.mode, SplitSettings):
                scorer.score_redaction(leak, recorder.exchanges, redactor)
            if epsilon := settings.protection.label_epsilon:
                leak.labels_expected = true_share(epsilon)
            leaks[name] = leak
    total = sum(len(node.examples) for node in nodes.values())
    return AuditReport(
        examples=total, labels_by_guessing=leaks["secure"].labels_by_guessing, **leaks
    )


def _plan(given: Mapping[str, Any], folder: str) -> dict[str, Settings]:
    nodes = max(len(given.get("data", ())), MIN_PEERS + 1)
    every = {"preset": "quick", **given, "nodes": nodes, "epochs": 1}
    every |= {"out": folder, "overwrite": True}

    def without(names: set[str], **more: Any) -> Settings:
        return resolve_settings({key: every[key] for key in every.keys() - names} | more)

    runs = {"split": without(_PROTECTIONS | _SECURE_ONLY)}
    if given.keys() & _PROTECTIONS:
        runs["split_protected"] = without(_SECURE_ONLY)
    runs["secure"] = without(_PROTECTIONS, mode="secure")
    # Decay would change rows that no example touched, which an attacker could compute and undo.
    runs["control"] = without(_PROTECTIONS, mode="secure", weight_decay=0)
    return runs


def _record(settings: Settings, examples: int, components: Components) -> Recorder:
    recorder = Recorder(create_client_app(components))
    try:
        with events.muted():
            run_embedded(
                settings, recorder, create_server_app(components), {AUDITED_EXAMPLES: examples}
            )
    except Interrupted:
        raise Interrupted("Stopped.") from None  # Its checkpoint is about to be removed.
    return recorder


def _truth(recorder: Recorder, components: Components) -> dict[int, TrueExamples]:
    truth = {}
    for id_, context in recorder.contexts.items():
        node = AuditedNode(context, components)
        truth[id_] = TrueExamples([*map(original, node.read_shard().examples("train"))], node.seed)
    return truth
