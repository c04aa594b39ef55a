"""The last steps before a reply leaves a node: its errors are made safe, and its owner is told."""

import logging
from collections.abc import Callable

from flwr.app import ConfigRecord, Error, Message, RecordDict
from rich.filesize import decimal

from absa_fl.core import events
from absa_fl.core.errors import USER_FAULTS, NotFinite, ReportableError, explain
from absa_fl.federation import kinds, records
from absa_fl.federation.messages import ModelOffer
from absa_fl.federation.records import LacksStart, OutOfStep, ProtocolError
from client_app.node import Node
from client_app.readiness import NotReady
from client_app.shard import NotEncoded

_WITHHELD = "Its own output has the details."
_SENT = {
    kinds.MARKS: "whether its file marks spans or categories, and whether it has label noise",
    kinds.HELLO: (
        "its privacy settings, whether it has whole reviews or absent aspects, and its numbers of "
        "examples"
    ),
    kinds.ENCODE: "a fingerprint of its encoded data, and word counts",
    kinds.EVALUATE: "confusion counts for {loss_rows:,} {split} examples",
    kinds.COMPARE: "counts of how two models differ on {loss_rows:,} test examples",
    kinds.CALIBRATE: "summed losses for {loss_rows:,} {split} examples",
    kinds.INPUTS: "the text of {input_rows:,} {split} examples",
    kinds.TRAIN: (
        "the text of {input_rows:,} train examples, and gradients (labels) for {loss_rows:,}"
    ),
    kinds.PREPARE: "a keyed fingerprint of its data",
    kinds.START: "which of the start's weights it lacks, and a receipt for each piece of them",
    kinds.KEYS: "public keys for a sum",
    kinds.SHARES: "shares of its keys, each encrypted for a peer",
    kinds.MASKED: "its masked part of the sum",
    kinds.UNMASK: "the shares that unmask the sum",
    kinds.SCORE: "confusion counts for its {split} examples",
    kinds.COMPARE_WEIGHTS: "counts of how two models differ on its test examples",
    kinds.BUDGET: "the epsilon that it has spent, and its steps and noise",
    kinds.ASSEMBLE: "a receipt for the finished model",
    kinds.START_MODEL: "an answer to the offer of the run's start, and a receipt for each piece",
    kinds.MODEL: "an answer to the model's offer, and a receipt for each piece that it takes",
    kinds.SHUTDOWN: "a receipt for the farewell",
}
_ALSO_SENT = {  # In a run that finds aspects.
    kinds.HELLO: "whether it marks opinions, every aspect, implicit opinions and categories",
    **dict.fromkeys(
        (kinds.INPUTS, kinds.TRAIN), "the places of their opinions, and their categories' names"
    ),
    **dict.fromkeys(
        (kinds.EVALUATE, kinds.COMPARE, kinds.SCORE, kinds.COMPARE_WEIGHTS),
        "counts of the aspects and opinions found",
    ),
}
_TRANSFERS = kinds.START, kinds.MODEL, kinds.START_MODEL
_SENT_WITH_EPSILON = {
    kinds.MARKS: "whether its file's format and columns are for spans or categories",
    kinds.HELLO: "its privacy settings",
    kinds.PREPARE: "a receipt for the run's start",
    kinds.MASKED: "its noisy gradient, under masks",
}
_AROUND_A_SUM = kinds.KEYS, kinds.SHARES, kinds.UNMASK


def log_what_is_sent(node: Node, message: Message, reply: Message) -> None:
    """Show the owner each reply. The keys and shares around each sum are shown only once."""
    if node.has_owner and (what := what_is_sent(node, message, reply)):
        if (kind := message.metadata.message_type) in _AROUND_A_SUM and reply.has_content():
            if (shown := f"has shown {kind}") in node.state:
                return
            node.state[shown], what = ConfigRecord(), f"{what}, as for every later sum"
        size = "" if reply.has_error() else f" ({decimal(records.size(reply.content))})"
        events.log(f"Sending {what}{size}")


def what_is_sent(node: Node, message: Message, reply: Message) -> str | None:
    """Describe a reply, unless an earlier description covers it."""
    kind = message.metadata.message_type
    if reply.has_error() and reply.error.code == kinds.LACKS_START:
        return "a request for the weights of the run's start"
    if reply.has_error() and reply.error.code == kinds.NOT_READY:
        return "word that it is not ready, without the reason"
    if reply.has_error():
        return f"an error: {reply.error.reason}"
    if kind in _TRANSFERS and records.parse(ModelOffer, message.content).chunk:
        return None  # The offer's line covers the receipts for all of its chunks.
    if node.limit and kind in _SENT_WITH_EPSILON:
        return _SENT_WITH_EPSILON[kind]
    if kind == kinds.COMPARE_WEIGHTS and not records.unpack(reply.content).arrays:
        return "a receipt for the final weights"
    if "{" in (what := _SENT[kind]):
        fields, arrays = records.unpack(message.content)
        rows = {name: arrays[name].size for name in ("loss_rows", "input_rows") if name in arrays}
        what = what.format(split=fields.get("split"), **rows)
    if kind == kinds.HELLO and not node.options.has_private_labels:
        what += " and of skipped rows"
    if node.task.finds_aspects and kind in _ALSO_SENT:
        what += f", and {_ALSO_SENT[kind]}"
    return what


def reply_or_error(message: Message, handle: Callable[[], RecordDict], has_owner: bool) -> Message:
    """Return the handler's reply, or an error that quotes nothing from the node's data.

    Flower would send any exception's text to the server, and a library's may quote data.
    """
    code = 0
    try:
        content = handle()
        if records.size(content) > records.MAX_BYTES:
            raise ProtocolError(
                f"a request whose answer is over {records.MAX_BYTES // 2**20} MiB. "
                "Lower --window or max-length"
            )
        return Message(content, reply_to=message)
    except NotEncoded:
        reason, code = "It has restarted, and needs the tokenizer again.", kinds.NOT_ENCODED
    except NotReady:
        reason, code = f"It is not ready. {_WITHHELD}", kinds.NOT_READY
    except LacksStart:
        reason, code = "It lacks the weights of the run's start.", kinds.LACKS_START
    except OutOfStep:
        reason = "It missed an earlier message, and can go on with the next."
        code = kinds.OUT_OF_STEP
    except ProtocolError as error:
        reason = f"The server sent {error}."
    except ReportableError as error:
        reason, code = str(error), kinds.NOT_FINITE * isinstance(error, NotFinite)
    except USER_FAULTS as error:
        reason = explain(error)
        # Even the names of its files and columns are the owner's business.
        if has_owner:
            events.warn(" ".join([reason, *getattr(error, "__notes__", [])]))
            reason = f"A fault in its files or settings. {_WITHHELD}"
    except Exception as error:
        logging.getLogger(__name__).exception("The node failed.")
        reason = f"An unexpected {type(error).__name__}. {_WITHHELD}"
    return Message(Error(code, reason), reply_to=message)
