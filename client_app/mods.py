"""What stands between a node's handlers and the server."""

import logging

from flwr.app import Context, Error, Message
from flwr.clientapp.typing import ClientAppCallable
from rich.filesize import decimal

from absa_fl.errors import USER_FAULTS, NotFinite, ReportableError, explain
from absa_fl.protocol import kinds, records
from absa_fl.protocol.messages import ModelOffer
from absa_fl.protocol.records import OutOfStep, ProtocolError
from absa_fl.terminal import console
from client_app.config import choices_of, is_simulated
from client_app.data.shard import NotEncoded

_WITHHELD = "Its own output has the details."
_SENT = {
    kinds.HELLO: "its privacy settings, and its numbers of examples",
    kinds.ENCODE: "a fingerprint of its encoded data, and word counts",
    kinds.EVALUATE: "confusion counts for {graded:,} {split} examples",
    kinds.CALIBRATE: "summed losses for {graded:,} {split} examples",
    kinds.INPUTS: "the text of {wanted:,} {split} examples",
    kinds.TRAIN: "the text of {wanted:,} train examples, and gradients (labels) for {graded:,}",
    kinds.PREPARE: "a keyed fingerprint of its data",
    kinds.KEYS: "public keys for the next sum",
    kinds.SHARES: "shares of its keys, each encrypted for a peer",
    kinds.MASKED: "its masked part of the sum",
    kinds.UNMASK: "the shares that unmask the sum",
    kinds.SCORE: "confusion counts for its {split} examples",
    kinds.MODEL: "an answer to the model's offer, and a receipt for each piece that it takes",
    kinds.SHUTDOWN: "a receipt for the farewell",
}


def log_what_is_sent(message: Message, context: Context, handle: ClientAppCallable) -> Message:
    reply = handle(message, context)
    if is_simulated(context.node_config):
        return reply
    if reply.has_error():
        console.log(f"Sending an error: {reply.error.reason}")
        return reply
    if (kind := message.metadata.message_type) == kinds.MODEL and _brings_a_piece(message):
        return reply  # The offer's line covers the receipts for all of its pieces.
    if "{" in (what := _SENT[kind]):
        fields, asked = records.unpack(message.content)
        rows = {name: asked[name].size for name in ("graded", "wanted") if name in asked}
        what = what.format(split=fields.get("split"), **rows)
    if kind == kinds.HELLO and not choices_of(context).has_private_labels:
        what += " and of skipped rows"
    console.log(f"Sending {what} ({decimal(records.size(reply.content))})")
    return reply


def _brings_a_piece(message: Message) -> bool:
    return records.parse(ModelOffer, message.content).piece is not None


def only_what_is_agreed(message: Message, context: Context, handle: ClientAppCallable) -> Message:
    """By the exact type: Flower hands `train.default` to the handler of `train` too."""
    mode, kind = choices_of(context).mode, message.metadata.message_type
    if kind not in kinds.KINDS[mode]:
        raise ProtocolError(f"a kind of message that a node in {mode} mode never answers")
    if kind != kinds.PREPARE:
        arrays = records.unpack(message.content)[1]
        if unknown := arrays.keys() - kinds.ARRAYS.get(kind, set()):
            raise records.unknown(min(unknown))
    return handle(message, context)


def report_faults(message: Message, context: Context, handle: ClientAppCallable) -> Message:
    """Flower would send any exception's text to the server, and a library's may quote data."""
    code = 0
    try:
        reply = handle(message, context)
        if records.size(reply.content) > records.MAX_BYTES:
            raise ProtocolError(
                f"a request whose answer is over {records.MAX_BYTES // 2**20} MiB. "
                "Lower --window or max-length"
            )
        return reply
    except NotEncoded:
        reason, code = "It has restarted, and needs the tokenizer again.", kinds.NOT_ENCODED
    except OutOfStep:
        reason, code = "It has no part in this sum, and can join the next.", kinds.OUT_OF_STEP
    except ProtocolError as error:
        reason = f"The server sent {error}."
    except ReportableError as error:
        reason, code = str(error), kinds.NOT_FINITE * isinstance(error, NotFinite)
    except USER_FAULTS as error:
        reason = explain(error)
        # Even the names of its files and columns are the owner's business.
        if not is_simulated(context.node_config):
            console.warn(" ".join([reason, *getattr(error, "__notes__", [])]))
            reason = f"A fault in its files or settings. {_WITHHELD}"
    except Exception as error:
        logging.getLogger(__name__).exception("The node failed.")
        reason = f"An unexpected {type(error).__name__}. {_WITHHELD}"
    return Message(Error(code, reason), reply_to=message)
