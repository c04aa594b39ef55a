"""An audit: a short run in each mode on this machine, recorded, attacked and marked."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np
from torch import nn

from absa_fl.audit.attacks import attack
from absa_fl.audit.record import Recorder
from absa_fl.audit.scoring import AttackScorer, Held
from absa_fl.config.settings import Settings, resolve_settings
from absa_fl.errors import Interrupted
from absa_fl.features.encoding import Featurizer
from absa_fl.launch.embedded import run_embedded
from absa_fl.launch.simulation import check_files
from absa_fl.model import adapters
from absa_fl.model.encoder import load_encoder
from absa_fl.privacy import secagg_masks
from absa_fl.privacy.label_noise import true_share
from absa_fl.privacy.options import MIN_PEERS
from absa_fl.privacy.redaction import Redactor, read_terms
from absa_fl.runs.topics import topics_for
from absa_fl.terminal import console
from absa_fl.terminal.audit import TITLES
from client_app.app import app
from client_app.config import AUDITED_EXAMPLES
from client_app.data.shard import read_shard
from client_app.privacy.protection import original
from client_app.secure.order import simulated_seed

_PROTECTIONS = {"redact", "redact_terms", "label_epsilon"}
_SECURE_ONLY = {"rank", "round_steps"}


def audit(given: Mapping[str, Any], examples: int) -> dict[str, Any]:
    """`examples` is the most that a node trains on, of each data set."""
    with tempfile.TemporaryDirectory() as folder:
        runs = _plan(given, folder)
        protected = runs.get("split_protected", runs["split"])
        check_files(protected)
        encoder, _ = load_encoder(protected.encoder)
        topics_for(protected)  # If they have to be trained, that takes a while, and should show.
        terms = read_terms(protected.redact_terms) if protected.redact_terms else ()
        redactor = Redactor(terms) if protected.redact or terms else None

        result: dict[str, Any] = {}
        for name, settings in runs.items():
            console.say(f"Recording a short run: {TITLES[name]}")
            with _unsafe() if name == "control" else nullcontext():
                recorder = _record(settings, examples)
                findings = attack(recorder.exchanges, encoder)
            nodes = _truth(recorder)
            asked = (one.asked.get("featurizer", one.asked) for one in recorder.exchanges)
            marker = AttackScorer(
                nodes, Featurizer(**next(one for one in asked if "tokenizer_json" in one))
            )
            result[name] = marker.mark(findings)
            if redactor and not settings.secure:
                result[name] |= marker.mark_redaction(recorder.exchanges, redactor)
            if settings.label_epsilon:
                result[name]["labels_expected"] = true_share(settings.label_epsilon)
    return {
        "examples": sum(len(held.examples) for held in nodes.values()),
        "labels_by_guessing": result["secure"]["labels_by_guessing"],
        **result,
    }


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


def _record(settings: Settings, examples: int) -> Recorder:
    recorder = Recorder(app)
    try:
        with patch.object(console.stdout, "quiet", True):
            run_embedded(settings, recorder, {AUDITED_EXAMPLES: examples})
    except Interrupted:
        raise Interrupted("Stopped.") from None  # Its checkpoint is about to be removed.
    return recorder


def _truth(recorder: Recorder) -> dict[int, Held]:
    nodes = {}
    for node, context in recorder.contexts.items():
        held = [one for splits in read_shard(context).part.values() for one in splits["train"]]
        nodes[node] = Held([*map(original, held)], simulated_seed(context))
    return nodes


@contextmanager
def _unsafe() -> Iterator[None]:
    """Patched in, so that the product has no setting and no message that could do this."""
    safe_layers = adapters.adapted_layers

    def with_words(encoder: Any) -> list[str]:
        table: nn.Module = encoder.get_input_embeddings()
        return safe_layers(encoder) + [n for n, one in encoder.named_modules() if one is table]

    def no_masks(seed: bytes, modulus: int, shapes: list[tuple[int, ...]]) -> secagg_masks.Masks:
        return [np.zeros(shape, dtype=np.int64) for shape in shapes]

    with (
        patch.object(secagg_masks, "draw", no_masks),
        patch.object(adapters, "adapted_layers", with_words),
    ):
        yield
