"""A node without data, which joins only for the finished model. It opens no file of its owner's."""

from pathlib import Path

from flwr.app import Message, RecordDict

from absa_fl.errors import ReportableError
from absa_fl.protocol import kinds
from client_app.mode import take_model, take_shutdown

RECEIVE_INTO = "receive-into"  # The one key of its node config: the folder for the model.


def receive_only(message: Message, out: Path) -> RecordDict:
    if message.metadata.message_type == kinds.MODEL:
        return take_model(message, out)
    if message.metadata.message_type == kinds.SHUTDOWN:
        return take_shutdown(message)
    raise ReportableError(
        "It brings no data, and this run has not invited it only to receive the model."
    )
