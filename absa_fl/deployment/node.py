"""Runs a data owner's node: checks its data, connects to the server, and answers its messages."""

import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import httpx
from flwr.app import ConfigRecord, Context, Error, Message, RecordDict, UserConfig

from absa_fl.config.manifest import MANIFEST
from absa_fl.core import events
from absa_fl.core.errors import AbsaError, Interrupted
from absa_fl.core.files import check_apart
from absa_fl.data.check import missing_class_warnings, unknown_label_warnings
from absa_fl.data.datasets import DataSet, dataset_at, read_files
from absa_fl.data.document import SPLITS, polarity_examples
from absa_fl.data.splits import split_files
from absa_fl.data.whole_texts import AmbiguousUnmarked
from absa_fl.deployment.certificates import fingerprint
from absa_fl.deployment.connection import REPEAT_SECONDS, RETRY_SECONDS, stay_connected
from absa_fl.deployment.invitation import Invitation
from absa_fl.deployment.members import Members, PinnedMembers, announce, read_members
from absa_fl.deployment.verdict import Verdict, keep_the_better
from absa_fl.deployment.wire import MEMBERS_PATH, bundle_hash
from absa_fl.federation import keys, kinds, peers, records
from absa_fl.federation.components import Components
from absa_fl.federation.flower_private.supernode import SuperNode, post_signed
from absa_fl.federation.messages import Shutdown
from absa_fl.federation.records import OtherRelease, ProtocolError
from absa_fl.runs.tables import reasons
from client_app.app import ALL_KINDS, MODES, app
from client_app.config import NodeConfig
from client_app.consent import explain_consent, paragraph
from client_app.mode import RECEIVE_INTO
from client_app.model_transfer import prepare_folder
from client_app.node import OwnedNode
from client_app.own_ledger import LowerLimit, explain_spending
from client_app.protection import secret_of
from client_app.record import Federation, Record
from client_app.shard import Shard, original, skipped_rows

_PINS_MEMBERS = (
    "Only the federation's members, each with its own key. Before it trains, this node shows their "
    "code. If all other owners have the same, the server poses as none of them (--peer-code)."
)


def take_part(
    invitation: Invitation, config: UserConfig, wait: float, peer_code: str | None = None
) -> Verdict | None:
    """Answer until the run has finished, and return the verdict if the node keeps a model.

    A server that is gone has `wait` seconds to come back. With a `peer_code`, the node joins only
    if that is the code of the federation's members.
    """
    config = {**config, "key": str(invitation.key_file)}
    context = Context(0, 0, config, RecordDict(), {})  # The server's run config is never read.
    if invitation.receive_only:
        raise AbsaError(
            f"{invitation.name} is invited only to receive the model. Give --receive-only in the "
            "place of --data, or ask the coordinator for another invitation."
        )
    options = NodeConfig.read(config)
    if peer_code and options.mode != "secure":
        raise AbsaError("--peer-code is for secure mode, whose sums have peers. Drop it.")
    pins_members = options.mode == "secure" and bool(invitation.level or peer_code)
    try:
        record = _check_and_explain(invitation, context, pins_members)
    except LowerLimit as lower:
        events.warn(f"{lower} It holds.")
        stricter = {"epsilon": lower.epsilon, "delta": lower.delta}
        return take_part(invitation, config | stricter, wait, peer_code)

    def pin(members: Members, code: str) -> None:
        context.state[peers.MEMBERS] = ConfigRecord({**members.keys})
        if record:
            record.note_members(members.keys, code)

    pinned = PinnedMembers(invitation, peer_code, pin) if pins_members else None
    session = _Session(invitation, context, options.out, record, pinned)
    node = OwnedNode(context, Components())
    give_verdict = partial(keep_the_better, node, record.folder if record else None)
    with events.listening(record.note_told) if record else nullcontext():
        try:
            stay_connected(invitation, wait, session.answer_messages)
        except AbsaError as error:
            if record:
                record.note_told(events.Warned(str(error)))
            if not isinstance(error, Interrupted):  # The server may have gone after the model came.
                give_verdict()
            raise
        return give_verdict()


def show_members(invitation: Invitation, wait: float) -> None:
    """Enrol the node's key, and show the members' code once all have enrolled theirs."""

    def ask(http: httpx.Client, was_there: Callable[[], None]) -> None:
        deadline, logged = time.monotonic() + wait, None
        while (members := _members(invitation, http)).awaited and time.monotonic() < deadline:
            was_there()
            if members.awaited != logged:
                events.log(f"Waiting for {', '.join(members.awaited)} to use the invitation.")
                logged = members.awaited
            time.sleep(RETRY_SECONDS)
        announce(members, invitation)

    if invitation.receive_only:
        raise AbsaError(f"{invitation.name} only receives the model, and so has no peers.")
    _show_identity(invitation)
    stay_connected(invitation, wait, ask)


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
    stay_connected(invitation, wait, _Session(invitation, context, out).answer_messages)


def _check_and_explain(
    invitation: Invitation, context: Context, pins_members: bool
) -> Record | None:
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
    about_mode = mode.consent(config)
    if pins_members:
        about_mode.setdefault("Peers", _PINS_MEMBERS)
    consent = explain_consent(config, shard, about_mode)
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
    if (config.peer_key or pins_members) and invitation.has_coordinators_key:
        events.warn(
            "The coordinator has made this node's key, and could sign with it, so other owners "
            "gain nothing by pinning it. `absa-fl federation key` makes one of your own."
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
    except LowerLimit:
        raise
    except AbsaError as error:
        try:
            node.take_task(find_aspects=True)
            shard = node.read_shard(name)
        except LowerLimit:
            raise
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
    if invitation.level and invitation.level.binding:
        events.info(f"Level    {invitation.level}")
    if invitation.voucher:
        events.info(f"Key      {invitation.key_file}: keep it, as the invitation serves only once")


def _members(invitation: Invitation, http: httpx.Client) -> Members:
    url = f"https://{invitation.address}{MEMBERS_PATH}"
    return read_members(post_signed(url, http, invitation.key), invitation)


@dataclass(frozen=True)
class _Session:
    """What a node keeps from one connection to the next."""

    invitation: Invitation
    context: Context
    out: Path | None
    record: Record | None = None
    pinned: PinnedMembers | None = None

    def answer_messages(self, http: httpx.Client, was_there: Callable[[], None]) -> None:
        """Join the run, and answer until it has finished."""
        invitation = self.invitation
        if self.pinned and self.pinned.insisted:
            self.pinned.take(_members(invitation, http))
        with SuperNode(f"https://{invitation.address}", http, invitation.key) as node:
            events.log(f"Connected to {invitation.address}.")
            try:
                self._answer(node, http)
            finally:
                was_there()

    def _answer(self, node: SuperNode, http: httpx.Client) -> None:
        context, record, pinned = self.context, self.record, self.pinned
        context.node_id, checked_run, active_at = node.id, None, time.monotonic()
        while True:
            if (message := node.receive()) is None:
                if time.monotonic() > active_at + REPEAT_SECONDS:
                    events.log("Connected, and waiting for the server's next message.")
                    active_at = time.monotonic()
                continue
            if message.metadata.run_id != checked_run:
                _check_server(node, message, record)
                checked_run = context.run_id = message.metadata.run_id
            if (kind := message.metadata.message_type) not in ALL_KINDS:
                raise ProtocolError("an unknown kind of message")
            # By the first of these, all nodes of the run have joined, and so have their keys.
            if pinned and pinned.is_due and kind in (kinds.PREPARE, kinds.KEYS):
                pinned.take(_members(self.invitation, http))
            reply = app(message, context)
            if pinned and kind == kinds.SHARES and reply.has_error():  # A new key may be why.
                pinned.take(_members(self.invitation, http))
            if record:
                record.note(message, reply)
            if kind == kinds.SHUTDOWN and reply.has_content():
                return _leave(node, message, reply, self.out)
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
