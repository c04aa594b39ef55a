"""Builds the encoder that a run starts from, out of what the node holds and what the server sends.

An owner's node never contacts the model hub. With a copy of the pretrained encoder, it takes that
one's architecture and tokenizer, and asks only for the weights that differ. Without one it takes
the server's, if they are of a known kind.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from absa_fl.core import events
from absa_fl.core.errors import AbsaError, ReportableError
from absa_fl.federation.messages import FileInfo
from absa_fl.federation.records import ProtocolError
from absa_fl.federation.secure_messages import ModelSpec
from absa_fl.model.encoder import length_limit, load_encoder, local_encoder, new_encoder
from absa_fl.model.encoder_files import encoder_files, file_sizes, load_encoder_file
from absa_fl.model.hardware import copy_weights_into_memory
from absa_fl.tasks.encoding import Featurizer
from absa_fl.tasks.tokenizer_check import encodes_any_text
from client_app.node import Node
from client_app.secure.start_weights import received_files

_NOT_KNOWN = (
    "A node takes no encoder or tokenizer of this kind from a server. Get a copy of the pretrained "
    "encoder's folder from the coordinator, and give it to the node with --encoder."
)


class StartEncoder(NamedTuple):
    """An encoder, and a featurizer under which it can read any text."""

    encoder: Any
    featurizer: Featurizer


def start_encoder(spec: ModelSpec, node: Node) -> StartEncoder:
    """Return the encoder with exactly the server's weights, or raise `LacksStart` to get them."""
    start, copy = spec.start_weights, _own_copy(spec, node)
    encoder, featurizer = copy or _as_described(spec)
    files = encoder_files(encoder, start.bits) if copy else ()
    lacking = dict(start.files)
    for file, content in files:
        if FileInfo.of(content) == start.files[file]:
            load_encoder_file(encoder, file, content, start.bits)  # That rounds it.
            del lacking[file]
    for file, content in received_files(lacking, node.state):
        load_encoder_file(encoder, file, content, start.bits)
    # A word whose row is not finite would stop only the nodes that hold it. So would a long text.
    if not all(weight.isfinite().all() for weight in encoder.parameters()):
        raise ProtocolError("a start with a weight that is not finite")
    length = length_limit(encoder, featurizer.max_length)
    return StartEncoder(encoder, replace(featurizer, max_length=length))


def _own_copy(spec: ModelSpec, node: Node) -> StartEncoder | None:
    """Load the owner's --encoder, or else the copy in the hub's cache, if it is the run's kind."""
    if named := node.options.encoder:
        name = str(Path(named).expanduser())
        revision = spec.encoder_revision if name == spec.encoder else None
        if (copy := _if_it_fits(spec, name, revision)) is None:
            events.warn(f"{named} is not the run's encoder, so the node takes the server's.")
        return copy
    if spec.encoder and not Path(spec.encoder).exists():  # A path comes from the owner alone.
        with suppress(AbsaError):  # The cache may hold only a part of it.
            if folder := local_encoder(spec.encoder, spec.encoder_revision):
                return _if_it_fits(spec, str(folder), None)
    return None


def _if_it_fits(spec: ModelSpec, name: str, revision: str | None) -> StartEncoder | None:
    encoder, tokenizer = load_encoder(name, spec.dropout, revision)
    featurizer = replace(spec.featurizer, tokenizer_json=tokenizer.backend_tokenizer.to_str())
    same_words = featurizer.vocabulary_digest == spec.featurizer.vocabulary_digest
    if not (same_words and _has_the_starts_shape(encoder, spec)):
        return None
    copy_weights_into_memory(encoder)
    return StartEncoder(encoder, featurizer)


def _as_described(spec: ModelSpec) -> StartEncoder:
    """Build the server's architecture, with weights that are still random."""
    if not (architecture := spec.start_weights.architecture):
        raise ReportableError(_NOT_KNOWN)
    encoder = new_encoder(architecture, spec.dropout)
    segments = getattr(encoder.config, "type_vocab_size", 0)
    if not encodes_any_text(spec.featurizer, architecture.vocab_size, segments):
        raise ReportableError(_NOT_KNOWN)
    if not _has_the_starts_shape(encoder, spec):
        raise ProtocolError("a start with other layers than its architecture has")
    return StartEncoder(encoder, spec.featurizer)


def _has_the_starts_shape(encoder: Any, spec: ModelSpec) -> bool:
    sizes = {file: info.size for file, info in spec.start_weights.files.items()}
    return file_sizes(encoder, spec.start_weights.bits) == sizes
