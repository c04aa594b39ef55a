"""The kinds of message. Each comment gives what the server sends, and then what a node answers."""

MARKS = "query.marks"  # If the server is to choose the task: nothing -> `Marks`
HELLO = "query.hello"  # `Hello` -> `NodeInfo`

# Split mode.
ENCODE = "query.encode"  # `Encode` -> `ShardSummary`
# These four name a `split`. They ask for the inputs of its `input_rows`, and bring `logits`
# [units, classes] for its `loss_rows`. `INPUTS` and `TRAIN` may leave out logits that are 0.
INPUTS = "query.inputs"  # `input_rows` -> `Inputs`
TRAIN = "train"  # both kinds of rows -> `loss`, `gradient` and `Inputs`
EVALUATE = "evaluate"  # `loss_rows`, any `Found` -> `confusion`, each data set's statistics
CALIBRATE = "evaluate.calibrate"  # `loss_rows` and `temperatures` -> the summed `losses` at each
# As `EVALUATE`, with a baseline's output too and both models' `thresholds` -> `Paired` outcomes
COMPARE = "evaluate.compare"

# Secure mode, whose fields are in secure_messages.py.
# `ModelSpec`, and the frozen memory with the first shared weights, or a `PrivateStart`
# -> `ShardSummary`. After `START` it may come empty, and then stands for the one before.
PREPARE = "query.prepare"
START = "query.start"  # After `LACKS_START`: as `MODEL`, with the files of `StartWeights`
KEYS = "train.keys"  # `SecAggSetup` -> `PublicKeys`
SHARES = "train.shares"  # `Peers` -> `SharesOut`
MASKED = "train.masked"  # `SharesIn` and the weights -> a masked vector (vectors.py)
UNMASK = "train.unmask"  # `Survivors` -> `Shares`
SCORE = "evaluate.score"  # `ScoreRequest` and the weights -> `confusion`
# `CompareRequest` and the weights -> their and the start's `Paired` outcomes on all test data
COMPARE_WEIGHTS = "evaluate.compare_weights"
BUDGET = "query.budget"  # In a private run: nothing -> `Budget`

# Only for nodes on other machines.
ASSEMBLE = "query.assemble"  # In secure mode: `FinishedModel` and the weights -> nothing
MODEL = "query.model"  # Otherwise: `ModelOffer`, and the `content` of its chunk -> `ModelNeed`
START_MODEL = "query.start_model"  # As `MODEL`, with the model that the run started from
SHUTDOWN = "query.farewell"  # `Shutdown` -> nothing

# The arrays that each kind of message may bring to a node. Those of `PREPARE` follow the model.
_ROWS = {"loss_rows", "logits", "input_rows"}
_FOUND = {"aspects", "confidences", "polarity_logits", "opinions", "whole", "whole_confidences"}
_WEIGHTS = {"weights", "digest", "change", "change_units", "keep"}  # See vectors.py.
BASELINE = "baseline_"  # It begins the names of a baseline's arrays.
FIRST = "first/"  # It begins those of the shared weights at step 0. Any that are 0 are left out.
ARRAYS: dict[str, set[str]] = {
    **dict.fromkeys((INPUTS, TRAIN), _ROWS),
    EVALUATE: _ROWS | _FOUND,
    COMPARE: _ROWS | _FOUND | {"thresholds", *(BASELINE + name for name in {"logits", *_FOUND})},
    CALIBRATE: _ROWS | {"temperatures"},
    **dict.fromkeys((MASKED, SCORE, COMPARE_WEIGHTS, ASSEMBLE), _WEIGHTS),
    **dict.fromkeys((START, MODEL, START_MODEL), {"content"}),  # noqa: RUF024
}

# The codes of a node's errors, beyond Flower's own.
NOT_ENCODED = 100  # The node has restarted since `ENCODE` or `PREPARE`.
OUT_OF_STEP = 101  # It has no part in the secure sum, or lacks the weights before a change.
NOT_FINITE = 102  # Its training has diverged.
LACKS_START = 103  # It needs `START` before it can build the model.
NOT_READY = 104  # Its file does not fit the run, and only its owner is told why.
