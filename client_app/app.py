"""A node's answers to the server's messages. Those of secure mode alone are in secure.py."""

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from absa_fl import protocol, terminal
from absa_fl.calibration import TEMPERATURES, losses_by_temperature
from absa_fl.data.example import SPLITS
from absa_fl.encoding import Codec
from absa_fl.loss import cross_entropy
from client_app import model_copy, secure
from client_app.config import NodeConfig
from client_app.counts import count
from client_app.mods import log_what_is_sent, only_what_is_agreed, report_faults
from client_app.question import Question
from client_app.shard import encode_shard, introduce, read_shard

app = ClientApp(mods=[log_what_is_sent, report_faults, only_what_is_agreed])
secure.register(app)


@app.query("hello")
def hello(message: Message, context: Context) -> Message:
    name = protocol.parse(protocol.Hello, message.content).name
    introduction = introduce(read_shard(context, name), context)
    return Message(protocol.pack(introduction.model_dump()), reply_to=message)


@app.query("encode")
def encode(message: Message, context: Context) -> Message:
    summary = encode_shard(context, protocol.parse(Codec, message.content))
    return Message(protocol.pack(summary.model_dump()), reply_to=message)


@app.query("inputs")
def inputs(message: Message, context: Context) -> Message:
    asked = Question.read(message, context, *SPLITS)
    answer = asked.shard.inputs.take(asked.wanted).arrays()
    return Message(protocol.pack(arrays=answer), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    asked = Question.read(message, context, "train")
    loss = cross_entropy(asked.logits, asked.labels)
    answer: protocol.Arrays = {"loss": loss.values, "gradient": loss.gradient}
    answer |= asked.shard.inputs.take(asked.wanted).arrays()
    return Message(protocol.pack(arrays=answer), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    asked = Question.read(message, context, "dev", "test")
    counts = count(context, asked.split, asked.shard, asked.graded, asked.logits)
    return Message(protocol.pack(arrays=counts), reply_to=message)


@app.evaluate("calibrate")
def calibrate(message: Message, context: Context) -> Message:
    asked = Question.read(message, context, "dev")
    temperatures = protocol.checked(
        asked.arrays, "temperatures", np.float64, TEMPERATURES.shape, low=TEMPERATURES[0] / 2
    )
    losses = losses_by_temperature(asked.logits, asked.labels, temperatures, asked.shard.redrawn)
    return Message(protocol.pack(arrays={"losses": losses}), reply_to=message)


@app.query("model")
def model(message: Message, context: Context) -> Message:
    offer = protocol.parse(protocol.ModelOffer, message.content)
    content = protocol.checked(protocol.unpack(message.content)[1], "content", np.uint8)
    out = NodeConfig.read(context.node_config).out
    piece = model_copy.receive(offer, content.tobytes(), out) if out else None
    return Message(protocol.pack(protocol.ModelNeed(piece=piece).model_dump()), reply_to=message)


@app.query("farewell")
def farewell(message: Message, context: Context) -> Message:
    terminal.log(f"The server says: {protocol.parse(protocol.Farewell, message.content).text}")
    return Message(protocol.pack(), reply_to=message)
