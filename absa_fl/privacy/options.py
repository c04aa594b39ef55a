"""The protections that a node's owner can choose, and their limits."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer

from absa_fl.core.validation import key_of

ModeName = Literal["split", "secure"]

MIN_PEERS = 2  # In a sum of two, each node could subtract its own part and see the other's.
MIN_PRIVATE_PEERS = 1  # That shows nothing of a node that adds all of its own noise.

# A part with almost no weight, or from one example, would hide nothing of the others in a sum.
MIN_WEIGHT, MIN_ROUND_EXAMPLES = 0.1, 8
LOWEST_WEIGHT = 1e-4  # Below any that a run gives by the nodes' sizes.
DOMINANT_SHARE = 0.8  # Of the training examples. Above it, the sum is close to one node's update.

Weight = Annotated[float, Field(ge=LOWEST_WEIGHT, le=1)]
RoundExamples = Annotated[int, Field(ge=1, le=4096)]
Epsilon = Annotated[float, Field(ge=0.1, le=20)]
PeerCount = Annotated[int, Field(ge=MIN_PRIVATE_PEERS, le=99)]

# Differential privacy for whole texts, with `--epsilon`.
PrivacyEpsilon = Annotated[float, Field(ge=0.1, le=100)]
Delta = Annotated[float, Field(ge=1e-9, le=0.01)]
SamplingRate = Annotated[float, Field(ge=0.001, le=0.9)]
MAX_PRIVATE_STEPS = 2000
PrivateSteps = Annotated[int, Field(ge=1, le=MAX_PRIVATE_STEPS)]
EpsilonRuns = Annotated[int, Field(ge=1, le=100)]
PrivacyUnit = Literal["text", "person"]
USUAL_EPSILON, USUAL_DELTA = 8.0, 1e-5  # The first is that of `federation init --privacy private`.

SHARED_NOISE_TRUST = (
    "With shared noise, the epsilon holds only if the server follows the protocol and the other "
    "nodes add their shares of the noise and keep them secret, and it is weaker against each of "
    "those nodes, which knows its own share."
)
NO_NOISE_ON_SPANS = (
    "label-epsilon cannot go with find-aspects: it randomises polarities, and would leave the "
    "places of aspects and opinions as they are. Drop one of the two."
)


class PrivacyLimit(BaseModel):
    """The most that an owner lets anyone learn about one text, or one person, over all runs."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    epsilon: PrivacyEpsilon
    delta: Delta
    unit: PrivacyUnit
    # Whether the node adds only its share of the noise, so that the limit rests on its peers.
    shared_noise: bool = Field(default=False, repr=False)

    @model_serializer(mode="wrap")
    def _names_only_noise_that_is_shared(self, dump: SerializerFunctionWrapHandler) -> Any:
        """A node's fingerprint digests this JSON, and the ids of a ledger's entries the `repr`."""
        return {key: value for key, value in dump(self).items() if value is not False}


def check_epsilon(mode: ModeName, chosen: Mapping[str, object]) -> None:
    """Raise `ValueError` if `epsilon` does not fit the other protections that were `chosen`."""
    epsilon = chosen["epsilon"]
    for name in ("delta", "epsilon_runs", "unrelated_start", "shared_noise"):
        if chosen[name] and not epsilon:
            raise ValueError(f"{key_of(name)} has no use without epsilon; add epsilon")
    if epsilon and mode != "secure":
        raise ValueError("epsilon needs secure mode, as split mode sends the text; set that mode")
    if epsilon and chosen["label_epsilon"]:
        raise ValueError("epsilon covers the labels too; drop label-epsilon")


def dominance_warning(name: str, share: float) -> str:
    return (
        f"{name} holds {share:.0%} of the training examples, so the sum is close to its own update."
    )
