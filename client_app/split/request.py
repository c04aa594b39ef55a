"""A message about some of the node's rows, checked before it is answered."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from flwr.app import Context, Message

from absa_fl.arrays import Floats, Ints
from absa_fl.data.example import POLARITIES, Split
from absa_fl.protocol import records
from absa_fl.protocol.messages import AboutRows
from absa_fl.protocol.records import Arrays, ProtocolError
from client_app.data.shard import EncodedSplit, encoded_split


@dataclass(frozen=True)
class BatchRequest:
    split: Split
    shard: EncodedSplit
    graded: Ints
    logits: Floats
    wanted: Ints
    arrays: Arrays

    @classmethod
    def read(cls, message: Message, context: Context, *allowed: Split) -> Self:
        split = records.parse(AboutRows, message.content).split
        _, arrays = records.unpack(message.content)
        if split not in allowed:
            raise ProtocolError("a `split` that this kind of message may not name")
        shard = encoded_split(context, split)
        held = len(shard.labels)
        graded, wanted = (
            records.checked(arrays, name, np.int64, low=0, high=held - 1)
            for name in ("graded", "wanted")
        )
        if max(len(graded), len(wanted)) > held:
            raise ProtocolError("more row numbers than the node has rows")
        logits = records.checked(arrays, "logits", np.float64, (len(graded), len(POLARITIES)))
        return cls(split, shard, graded, logits, wanted, arrays)

    @property
    def labels(self) -> Ints:
        return self.shard.labels[self.graded]
