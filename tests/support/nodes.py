"""The real ClientApp behind a tap, which can watch, break or alter its messages."""

from flwr.app import Error, Message

from absa_fl.federation import records
from client_app.app import app


def failing_at(kind, count):
    seen = []

    def tap(message, context):
        seen.append(message.metadata.message_type)
        if seen[-1] == kind and seen.count(kind) == count:
            return Message(Error(0, "Its disk is gone."), reply_to=message)
        return app(message, context)

    return tap


def recording(log):
    def tap(message, context):
        log.append((message.metadata.message_type, *records.unpack(message.content)))
        return app(message, context)

    return tap


def altering(name, change):
    def tap(message, context):
        fields, arrays = records.unpack(app(message, context).content)
        if name in arrays:
            arrays[name] = change(arrays[name])
        return Message(records.pack(fields, arrays), reply_to=message)

    return tap
