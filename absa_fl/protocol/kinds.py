"""The kinds of message."""

from absa_fl.privacy.options import Mode

HELLO = "query.hello"  # `Hello` -> `NodeInfo`
# Split mode.
ENCODE = "query.encode"  # `Featurizer` -> `ShardSummary`
# These four name a `split`, and carry `logits` for the rows `graded`, or ask for the rows `wanted`.
INPUTS = "query.inputs"  # wanted -> `Inputs`
TRAIN = "train"  # graded and wanted -> `loss`, `gradient` and `Inputs`
EVALUATE = "evaluate"  # graded -> `confusion` [data sets, 3, 3]
CALIBRATE = "evaluate.calibrate"  # graded and `temperatures` -> summed `losses` at each
# Secure mode, whose fields are in secure_protocol.py.
PREPARE = "query.prepare"  # `ModelSpec` and the frozen memory -> `ShardSummary`
KEYS = "train.keys"  # `SecAggSetup` -> `PublicKeys`
SHARES = "train.shares"  # `Peers` -> `SharesOut`
MASKED = "train.masked"  # `SharesIn` and `weights` -> `masked`
UNMASK = "train.unmask"  # `Survivors` -> `Shares`
SCORE = "evaluate.score"  # `Scoring` and `weights` -> `confusion`
# Only for nodes on other machines.
MODEL = "query.model"  # `ModelOffer`, and the bytes of its `piece` -> `ModelNeed`
SHUTDOWN = "query.farewell"  # `Shutdown` -> nothing

# All that a node answers, by the mode that its owner has chosen.
KINDS: dict[Mode, set[str]] = {
    "split": {HELLO, ENCODE, INPUTS, TRAIN, EVALUATE, CALIBRATE, MODEL, SHUTDOWN},
    "secure": {HELLO, PREPARE, KEYS, SHARES, MASKED, UNMASK, SCORE, MODEL, SHUTDOWN},
}

# The arrays that each kind of message may bring to a node. Those of `PREPARE` follow the model.
_ROWS = {"graded", "logits", "wanted"}
ARRAYS: dict[str, set[str]] = {
    **dict.fromkeys((INPUTS, TRAIN, EVALUATE), _ROWS),
    CALIBRATE: _ROWS | {"temperatures"},
    MASKED: {"weights"},
    SCORE: {"weights"},
    MODEL: {"content"},
}

# Errors' codes, beyond Flower's own.
NOT_ENCODED = 100  # The node has restarted since `ENCODE` or `PREPARE`.
OUT_OF_STEP = 101  # It has no part in the secure sum that is under way.
NOT_FINITE = 102  # Its training has diverged.
