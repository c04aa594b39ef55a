"""A node's answers to the server's messages. Those of secure mode alone are in secure.py."""

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from absa_fl.data.example import SPLITS
from absa_fl.features.encoding import Featurizer
from absa_fl.protocol import records
from absa_fl.protocol.messages import Hello, ModelNeed, ModelOffer, Shutdown
from absa_fl.protocol.records import Arrays
from absa_fl.tasks.calibration import TEMPERATURES, losses_by_temperature
from absa_fl.tasks.loss import cross_entropy
from absa_fl.terminal import console
from client_app import model_transfer
from client_app.config import NodeConfig
from client_app.data.shard import encode_shard, introduce, read_shard
from client_app.data.statistics import count
from client_app.mods import log_what_is_sent, only_what_is_agreed, report_faults
from client_app.secure import handlers
from client_app.split.request import BatchRequest

app = ClientApp(mods=[log_what_is_sent, report_faults, only_what_is_agreed])
handlers.register(app)


@app.query("hello")
def hello(message: Message, context: Context) -> Message:
    name = records.parse(Hello, message.content).name
    introduction = introduce(read_shard(context, name), context)
    return Message(records.pack(introduction.model_dump()), reply_to=message)


@app.query("encode")
def encode(message: Message, context: Context) -> Message:
    summary = encode_shard(context, records.parse(Featurizer, message.content))
    return Message(records.pack(summary.model_dump()), reply_to=message)


@app.query("inputs")
def inputs(message: Message, context: Context) -> Message:
    asked = BatchRequest.read(message, context, *SPLITS)
    answer = asked.shard.inputs.take(asked.wanted).arrays()
    return Message(records.pack(arrays=answer), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    asked = BatchRequest.read(message, context, "train")
    loss = cross_entropy(asked.logits, asked.labels)
    answer: Arrays = {"loss": loss.values, "gradient": loss.gradient}
    answer |= asked.shard.inputs.take(asked.wanted).arrays()
    return Message(records.pack(arrays=answer), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    asked = BatchRequest.read(message, context, "dev", "test")
    counts = count(context, asked.split, asked.shard, asked.graded, asked.logits)
    return Message(records.pack(arrays=counts), reply_to=message)


@app.evaluate("calibrate")
def calibrate(message: Message, context: Context) -> Message:
    asked = BatchRequest.read(message, context, "dev")
    temperatures = records.checked(
        asked.arrays, "temperatures", np.float64, TEMPERATURES.shape, low=TEMPERATURES[0] / 2
    )
    losses = losses_by_temperature(asked.logits, asked.labels, temperatures, asked.shard.noise_rate)
    return Message(records.pack(arrays={"losses": losses}), reply_to=message)


@app.query("model")
def model(message: Message, context: Context) -> Message:
    offer = records.parse(ModelOffer, message.content)
    content = records.checked(records.unpack(message.content)[1], "content", np.uint8)
    out = NodeConfig.read(context.node_config).out
    piece = model_transfer.receive(offer, content.tobytes(), out) if out else None
    return Message(records.pack(ModelNeed(piece=piece).model_dump()), reply_to=message)


@app.query("farewell")
def farewell(message: Message, context: Context) -> Message:
    console.log(f"The server says: {records.parse(Shutdown, message.content).text}")
    return Message(records.pack(), reply_to=message)
