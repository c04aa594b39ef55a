"""Runs a data owner's node: checks its data, connects to the server, and answers its messages."""

import math
import secrets
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import httpx
from flwr.app import Context, Error, Message, RecordDict, UserConfig

from absa_fl.config.manifest import MANIFEST
from absa_fl.core import events
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import check_apart
from absa_fl.data.check import missing_class_warnings, unknown_label_warnings
from absa_fl.data.datasets import DataSet, dataset_at, read_files
from absa_fl.data.document import SPLITS, polarity_examples
from absa_fl.data.splits import split_files
from absa_fl.data.whole_texts import AmbiguousUnmarked
from absa_fl.deployment.certificates import fingerprint
from absa_fl.deployment.connection import http_client, temporary_cause
from absa_fl.deployment.invitation import Invitation
from absa_fl.deployment.wire import bundle_hash
from absa_fl.federation import keys, kinds, records
from absa_fl.federation.components import Components
from absa_fl.federation.flower_private.supernode import SuperNode
from absa_fl.federation.messages import Shutdown
from absa_fl.federation.records import OtherRelease, ProtocolError
from absa_fl.runs.tables import reasons
from client_app.app import ALL_KINDS, MODES, app
from client_app.config import NodeConfig
from client_app.consent import explain_consent, paragraph
from client_app.mode import RECEIVE_INTO
from client_app.model_transfer import prepare_folder
from client_app.node import OwnedNode
from client_app.own_ledger import explain_spending
from client_app.protection import secret_of
from client_app.record import Federation, Record
from client_app.shard import Shard, original, skipped_rows

_RETRY_SECONDS = 2
_REPEAT_SECONDS = 60


def take_part(invitation: Invitation, config: UserConfig, wait: float) -> None:
    """Answer until the run has finished. A server that is gone has `wait` seconds to come back."""
    config = {**config, "key": str(invitation.key_file)}
    context = Context(0, 0, config, RecordDict(), {})  # The server's run config is never read.
    if invitation.receive_only:
        raise AbsaError(
            f"{invitation.name} is invited only to receive the model. Give --receive-only in the "
            "place of --data, or ask the coordinator for another invitation."
        )
    record = _check_and_explain(invitation, context)
    _stay_connected(invitation, context, NodeConfig.read(config).out, wait, record)


def receive_model(invitation: Invitation, out: Path, wait: float) -> None:
    """Wait for the finished model and store it in `out`, as a node that has no data."""
    if not invitation.receive_only:
        raise AbsaError(
            f"{invitation.name} is invited to train, so it needs --data. To get the "
            "model without data, ask the coordinator for `absa-fl federation add --receive-only`."
        )
    prepare_folder(out := out.expanduser().absolute())
    _show_identity(invitation)
    events.info(f"Model    {out}")
    events.info("Privacy  This node opens no data file, and sends only receipts for the model.")
    context = Context(0, 0, {RECEIVE_INTO: str(out)}, RecordDict(), {})
    _stay_connected(invitation, context, out, wait)


def _check_and_explain(invitation: Invitation, context: Context) -> Record | None:
    """Check the node's data and settings before it connects, and show what it will send."""
    node = OwnedNode(context, Components())
    config, mode = node.options, MODES[node.options.mode]
    inputs = [*split_files(config.data).values(), config.redact_terms, config.key, *config.peer_key]
    check_apart([config.secret, config.ledger], inputs)
    check_apart([config.out, config.secret, config.ledger], [])
    check_apart([config.out, config.record], [])  # An --out that holds anything is refused below.
    if config.label_epsilon:
        secret_of(config, invitation.folder)
    shard = _read_for_any_run(node, invitation.name)
    mode.check_setup(config, shard)
    if config.epsilon:
        _check_unmarked(shard.datasets[0])
    if config.out:
        prepare_folder(config.out)
    consent = explain_consent(config, shard, mode.consent(config))
    if limit := node.limit:
        consent += "\n" + paragraph("Ledger", explain_spending(config, limit, shard))
    counts = ", ".join(f"{count:,} {split}" for split, count in shard.counts().items())
    _show_identity(invitation)
    events.info(f"Data     {config.data}: {counts}")
    if skipped := skipped_rows(shard.datasets[0]):
        events.info(f"Skipped  For polarity, {reasons(skipped)}. See `absa-fl data check`.")
    events.info(f"Model    {config.out or 'not kept here; --out FOLDER would receive it'}")
    events.info(consent)
    examples = {split: polarity_examples(map(original, shard.examples(split))) for split in SPLITS}
    missing = missing_class_warnings(str(config.data), examples)
    for warning in unknown_label_warnings(shard.datasets[0]) + missing:
        events.warn(warning)
    if config.peer_key and invitation.came_with_its_key:
        events.warn(
            "The coordinator has made this node's key, and could sign with it. Make your own with "
            "`absa-fl federation key`, before other owners pin it."
        )
    if not config.record:
        return None
    federation = Federation(
        node=invitation.name,
        server=str(invitation.address),
        authority=fingerprint(invitation.authority),
        own_key=keys.fingerprint(invitation.key.public_key()),
    )
    record = Record(config.record, node, federation, consent)
    events.info(f"Record   {record.folder}")
    return record


def _read_for_any_run(node: OwnedNode, name: str) -> Shard:
    """Read the node's polarity examples, or its whole texts if it can only teach a finder."""
    config = node.options
    dataset_at(config.data, config.options, whole_texts=True)  # That checks its list of categories.
    try:
        return node.read_shard(name)
    except AbsaError as error:
        try:
            node.take_task(find_aspects=True)
            shard = node.read_shard(name)
        except AbsaError:
            raise error from None
        rows = shard.examples("train")
        if polarity_examples(rows) or not any(row.opinions for row in rows):
            raise
    events.warn("No aspect here has a polarity, so this node can only join a --find-aspects run.")
    return shard


def _check_unmarked(dataset: DataSet) -> None:
    """Ask now about texts without a mark. To ask during a run would tell the server about them."""
    try:
        read_files(replace(dataset, whole_texts=True))
    except AmbiguousUnmarked:
        raise
    except AbsaError:
        pass  # The file may serve for polarity alone.


def _show_identity(invitation: Invitation) -> None:
    events.info(f"Node     {invitation.name}, of the federation at {invitation.address}")
    events.info(f"Trust    {fingerprint(invitation.authority)}")


def _stay_connected(
    invitation: Invitation,
    context: Context,
    out: Path | None,
    wait: float,
    record: Record | None = None,
) -> None:
    """Answer the server, and connect again whenever the connection is lost."""
    process, address = secrets.token_hex(8), invitation.address
    lost_at, logged_cause, logged_at = time.monotonic(), "", -math.inf
    while True:
        try:
            with (
                http_client(invitation, process) as http,
                SuperNode(f"https://{address}", http, invitation.key) as node,
            ):
                events.log(f"Connected to {address}.")
                try:
                    return _answer_messages(node, context, out, record)
                finally:
                    lost_at, logged_cause = time.monotonic(), ""
        except ProtocolError as error:
            raise AbsaError(f"The server sent {error}. Tell the coordinator.") from error
        except httpx.HTTPError as error:
            cause = f"Cannot reach the server at {address}: {temporary_cause(error, invitation)}."
        remaining = lost_at + wait - time.monotonic()
        if remaining <= 0:
            raise AbsaError(f"{cause} Gave up after {wait:g} s; --wait sets that time.")
        if cause != logged_cause or time.monotonic() > logged_at + _REPEAT_SECONDS:
            events.log(f"{cause} Trying for {remaining:.0f} s more.")
            logged_cause, logged_at = cause, time.monotonic()
        time.sleep(min(_RETRY_SECONDS, remaining))


def _answer_messages(
    node: SuperNode, context: Context, out: Path | None, record: Record | None
) -> None:
    context.node_id, checked_run, active_at = node.id, None, time.monotonic()
    while True:
        if (message := node.receive()) is None:
            if time.monotonic() > active_at + _REPEAT_SECONDS:
                events.log("Connected, and waiting for the server's next message.")
                active_at = time.monotonic()
            continue
        if message.metadata.run_id != checked_run:
            _check_server(node, message, record)
            checked_run = context.run_id = message.metadata.run_id
        if message.metadata.message_type not in ALL_KINDS:
            raise ProtocolError("an unknown kind of message")
        reply = app(message, context)
        if record:
            record.note(message, reply)
        if message.metadata.message_type == kinds.SHUTDOWN and reply.has_content():
            return _leave(node, message, reply, out)
        node.send(reply)
        active_at = time.monotonic()


def _check_server(node: SuperNode, message: Message, record: Record | None) -> None:
    """Stop, and tell the server why, if it runs another release or another bundle."""
    reason, pinned = None, bundle_hash()
    try:
        records.unpack(message.content)
    except OtherRelease as error:
        reason = f"The server sent {error}."
    if not reason and (offered := node.bundle_hash(message.metadata.run_id)) != pinned:
        reason = (
            f"The run's bundle has SHA-256 {offered[:16]}..., and this node has pinned "
            f"{pinned[:16]}..., so it ran nothing. {records.SAME_RELEASE}."
        )
    if reason:
        refusal = Message(Error(0, reason), reply_to=message)
        if record:
            record.note(message, refusal)
        node.send(refusal)
        raise AbsaError(reason)


def _leave(node: SuperNode, message: Message, receipt: Message, out: Path | None) -> None:
    """Confirm the server's last message, and fail if this node is left out or lacks the model."""
    with suppress(httpx.HTTPError):  # The server may be gone as soon as it has the receipt.
        node.send(receipt)
    shutdown = records.parse(Shutdown, message.content)
    if not shutdown.finished:
        raise AbsaError(f"The server has left this node out: {shutdown.text}")
    if out and not (out / MANIFEST).exists():
        raise AbsaError(
            f"The run has finished, but its model did not reach {out}. Start this node again, "
            "and ask the coordinator to repeat the server's command with --resume."
        )
