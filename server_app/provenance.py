"""What a finished model records about the data that it learnt from."""

from dataclasses import replace

from absa_fl.config.manifest import BaseEncoder, Extraction
from absa_fl.config.settings import Settings
from absa_fl.core.errors import AbsaError
from absa_fl.data.provenance import ASPECTS_IN_SENTENCES, TrainingTexts
from absa_fl.model.bundle import ModelBundle
from server_app.federation import Federation
from server_app.loop import Training

_BY_COUNT = (
    "These settings divide files by count, so adding rows moves trained-on examples into dev and "
    'test. hold-out = "by-text" in the config keeps each text in its split.'
)
_OTHER_RULE = (
    "The earlier model is from release 0.1.0, which divided files by another rule. If it learnt "
    "from these files, a few of its training examples are now in dev or test. "
    'In a simulation, hold-out = "by-count" in a config keeps its rule.'
)


def check_marks(bundle: ModelBundle, federation: Federation) -> None:
    """Refuse to learn what is an aspect if nothing shows what is none."""
    marks = [node.marks for node in federation.nodes.values() if node.marks]
    if marks and not (bundle.extraction or any(one.complete for one in marks)):
        raise AbsaError(
            "Every data set has incomplete marks, so none can show which words are no aspect. Add "
            "one that marks every aspect, or --start-from a model that finds aspects."
        )


def with_extraction(bundle: ModelBundle, settings: Settings, training: Training) -> ModelBundle:
    """Record what a model that finds aspects has learnt, which is always from single sentences."""
    nodes, threshold = training.federation.nodes.values(), training.state.history.threshold
    opinions = any(node.marks and node.marks.opinions for node in nodes)
    opinions |= training.has_public_start or settings.public_start
    opinions |= bool(bundle.extraction and bundle.extraction.opinions)
    return replace(
        bundle,
        extraction=Extraction(threshold=threshold, opinions=opinions),
        learnt_from=ASPECTS_IN_SENTENCES,
    )


def with_provenance(bundle: ModelBundle, settings: Settings, federation: Federation) -> ModelBundle:
    """Return the trained `bundle` with this run's record in the place of an earlier model's."""
    nodes = federation.nodes.values()
    told = [(node.texts, node.count("train")) for node in nodes if node.texts]
    told += [(ASPECTS_IN_SENTENCES, 1) for node in nodes if node.privacy]  # As in its start.
    # A server that resumes a run of release 0.1.0 has that release's introductions of its nodes.
    texts = TrainingTexts.pooled(told, bundle.learnt_from) if len(told) == len(nodes) else None
    rule = settings.datasets.hold_out if federation.source == "own" else "by-count"
    base = _base_encoder(bundle, settings)
    files = [*dict.fromkeys([*bundle.training_files, *(f for node in nodes for f in node.files)])]
    return replace(
        bundle, learnt_from=texts, hold_out=rule, base_encoder=base, training_files=files
    )


def _base_encoder(bundle: ModelBundle, settings: Settings) -> BaseEncoder | None:
    """Return the encoder that training first began from, if that is on the model hub."""
    if settings.model.start_from:
        return bundle.base_encoder
    base = BaseEncoder(name=settings.model.encoder, revision=settings.model.encoder_revision)
    return None if base.is_folder else base


def hold_out_warnings(bundle: ModelBundle, settings: Settings, federation: Federation) -> list[str]:
    """Warn a new run on users' files if its dev and test data may have been trained on."""
    if federation.source != "own" or settings.output.resume:
        return []
    from_release = bool(settings.model.start_from) and bundle.learnt_from is None
    if settings.datasets.hold_out == "by-count":
        return [] if from_release else [_BY_COUNT]
    return [_OTHER_RULE] if from_release else []
