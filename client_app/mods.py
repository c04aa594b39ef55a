"""What stands between a node's handlers and the server."""

import logging

from flwr.app import Context, Error, Message
from flwr.clientapp.typing import ClientAppCallable
from rich.filesize import decimal

from absa_fl import protocol, terminal
from absa_fl.errors import USER_FAULTS, NotFinite, SharedFault, explain
from client_app.config import choices_of, is_simulated
from client_app.shard import NotEncoded

_WITHHELD = "Its own output has the details."
_SENT = {
    protocol.HELLO: "its privacy settings, and its numbers of examples",
    protocol.ENCODE: "a fingerprint of its encoded data, and word counts",
    protocol.EVALUATE: "confusion counts for {graded:,} {split} examples",
    protocol.CALIBRATE: "summed losses for {graded:,} {split} examples",
    protocol.INPUTS: "the text of {wanted:,} {split} examples",
    protocol.TRAIN: "the text of {wanted:,} train examples, and gradients (labels) for {graded:,}",
    protocol.PREPARE: "a keyed fingerprint of its data",
    protocol.KEYS: "public keys for the next sum",
    protocol.SHARES: "shares of its keys, each encrypted for a peer",
    protocol.MASKED: "its masked part of the sum",
    protocol.UNMASK: "the shares that unmask the sum",
    protocol.SCORE: "confusion counts for its {split} examples",
    protocol.MODEL: "an answer to the model's offer, and a receipt for each piece that it takes",
    protocol.FAREWELL: "a receipt for the farewell",
}


def log_what_is_sent(message: Message, context: Context, handle: ClientAppCallable) -> Message:
    reply = handle(message, context)
    if is_simulated(context.node_config):
        return reply
    if reply.has_error():
        terminal.log(f"Sending an error: {reply.error.reason}")
        return reply
    if (kind := message.metadata.message_type) == protocol.MODEL and _brings_a_piece(message):
        return reply  # The offer's line covers the receipts for all of its pieces.
    if "{" in (what := _SENT[kind]):
        fields, asked = protocol.unpack(message.content)
        rows = {name: asked[name].size for name in ("graded", "wanted") if name in asked}
        what = what.format(split=fields.get("split"), **rows)
    if kind == protocol.HELLO and not choices_of(context).has_private_labels:
        what += " and of skipped rows"
    terminal.log(f"Sending {what} ({decimal(protocol.size(reply.content))})")
    return reply


def _brings_a_piece(message: Message) -> bool:
    return protocol.parse(protocol.ModelOffer, message.content).piece is not None


def only_what_is_agreed(message: Message, context: Context, handle: ClientAppCallable) -> Message:
    """By the exact type: Flower hands `train.default` to the handler of `train` too."""
    mode, kind = choices_of(context).mode, message.metadata.message_type
    if kind not in protocol.KINDS[mode]:
        raise protocol.ProtocolError(f"a kind of message that a node in {mode} mode never answers")
    if kind != protocol.PREPARE:
        arrays = protocol.unpack(message.content)[1]
        if unknown := arrays.keys() - protocol.ARRAYS.get(kind, set()):
            raise protocol.unknown(min(unknown))
    return handle(message, context)


def report_faults(message: Message, context: Context, handle: ClientAppCallable) -> Message:
    """Flower would send any exception's text to the server, and a library's may quote data."""
    code = 0
    try:
        reply = handle(message, context)
        if protocol.size(reply.content) > protocol.MAX_BYTES:
            raise protocol.ProtocolError(
                f"a request whose answer is over {protocol.MAX_BYTES // 2**20} MiB. "
                "Lower --window or max-length"
            )
        return reply
    except NotEncoded:
        reason, code = "It has restarted, and needs the tokenizer again.", protocol.NOT_ENCODED
    except protocol.OutOfStep:
        reason, code = "It has no part in this sum, and can join the next.", protocol.OUT_OF_STEP
    except protocol.ProtocolError as error:
        reason = f"The server sent {error}."
    except SharedFault as error:
        reason, code = str(error), protocol.NOT_FINITE * isinstance(error, NotFinite)
    except USER_FAULTS as error:
        reason = explain(error)
        # Even the names of its files and columns are the owner's business.
        if not is_simulated(context.node_config):
            terminal.warn(" ".join([reason, *getattr(error, "__notes__", [])]))
            reason = f"A fault in its files or settings. {_WITHHELD}"
    except Exception as error:
        logging.getLogger(__name__).exception("The node failed.")
        reason = f"An unexpected {type(error).__name__}. {_WITHHELD}"
    return Message(Error(code, reason), reply_to=message)
