"""A node's answers to the server's messages."""

import logging

import numpy as np
from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable

from absa_fl import protocol
from absa_fl.calibration import losses_by_temperature
from absa_fl.data.example import POLARITIES
from absa_fl.encoding import Codec
from absa_fl.errors import USER_FAULTS, explain
from absa_fl.loss import cross_entropy
from client_app.shard import encode_shard, encoded_split, introduce, read_shard


def report_faults(message: Message, context: Context, handle: ClientAppCallable) -> Message:
    """Flower would send any exception's text to the server, and a library's may quote data."""
    try:
        return handle(message, context)
    except USER_FAULTS as error:
        reason = explain(error)
    except Exception as error:
        logging.getLogger(__name__).exception("The node failed.")
        reason = f"An unexpected {type(error).__name__}. The node's own log has the details."
    return Message(Error(code=0, reason=reason), reply_to=message)


app = ClientApp(mods=[report_faults])


@app.query("hello")
def hello(message: Message, context: Context) -> Message:
    protocol.unpack(message.content)  # Checks the protocol's version.
    introduction = introduce(read_shard(context))
    return Message(protocol.pack(introduction.model_dump()), reply_to=message)


@app.query("encode")
def encode(message: Message, context: Context) -> Message:
    fields, _ = protocol.unpack(message.content)
    summary = encode_shard(context, Codec(**fields))
    return Message(protocol.pack(summary.model_dump()), reply_to=message)


@app.query("inputs")
def inputs(message: Message, context: Context) -> Message:
    fields, asked = protocol.unpack(message.content)
    wanted = encoded_split(context, fields["split"]).inputs.take(asked["wanted"])
    return Message(protocol.pack(arrays=wanted.arrays()), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    _, asked = protocol.unpack(message.content)
    shard = encoded_split(context, "train")
    loss = cross_entropy(asked["logits"], shard.labels[asked["graded"]])
    answer: protocol.Arrays = {"loss": loss.values, "gradient": loss.gradient}
    answer |= shard.inputs.take(asked["wanted"]).arrays()
    return Message(protocol.pack(arrays=answer), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    fields, asked = protocol.unpack(message.content)
    shard, rows = encoded_split(context, fields["split"]), asked["graded"]
    confusion = np.zeros((shard.datasets, len(POLARITIES), len(POLARITIES)), dtype=np.int64)
    np.add.at(confusion, (shard.owners[rows], shard.labels[rows], asked["logits"].argmax(1)), 1)
    return Message(protocol.pack(arrays={"confusion": confusion}), reply_to=message)


@app.evaluate("calibrate")
def calibrate(message: Message, context: Context) -> Message:
    _, asked = protocol.unpack(message.content)
    labels = encoded_split(context, "dev").labels[asked["graded"]]
    losses = losses_by_temperature(asked["logits"], labels, asked["temperatures"])
    return Message(protocol.pack(arrays={"losses": losses}), reply_to=message)
