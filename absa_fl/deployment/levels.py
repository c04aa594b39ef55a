"""A federation's privacy level, and what it makes of the server's and of a node's flags.

A level comes to a node in an invitation, which the coordinator has written. So it can only add to
the node's protection. Whatever takes some away needs the owner's own flag.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from absa_fl.config.resolve import read_settings
from absa_fl.config.settings import Settings
from absa_fl.core import events
from absa_fl.core.errors import AbsaError
from absa_fl.core.validation import AnyCase, describe_faults, lower_case, settings_error
from absa_fl.privacy.options import MIN_PEERS, USUAL_DELTA, USUAL_EPSILON, PrivacyEpsilon

NodeFlags = dict[str, bool | float | int | str]  # By the keys of Flower's node config.

_MEANING = {
    "secure": "Text and labels stay on the nodes. The server gets sums over three or more.",
    "private": "Text and labels stay on the nodes, and each text has differential privacy.",
    "open": "The server can read every sentence and work out every label.",
}


class Level(BaseModel):
    """The one decision that a coordinator makes for all owners."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    privacy: Annotated[Literal["secure", "private", "open"], AnyCase] = "secure"
    epsilon: PrivacyEpsilon | None = None
    # Whether the coordinator has named the level. If not, both sides may still agree on split mode.
    binding: bool = False

    @model_validator(mode="after")
    def _has_an_epsilon_if_private(self) -> Self:
        if self.epsilon and self.privacy != "private":
            raise ValueError(f"epsilon is for the level private, not {self.privacy}; drop one")
        if self.privacy == "private" and not (self.epsilon and self.binding):
            raise ValueError("the level private has an epsilon, and is binding")
        return self

    @classmethod
    def from_flags(cls, privacy: str | None, epsilon: float | None) -> Self:
        """Return the level that `--privacy` and `--epsilon` ask for."""
        if privacy is None and epsilon is None:
            return cls()
        name = "private" if privacy is None else lower_case(privacy)
        if name == "private" and epsilon is None:
            epsilon = USUAL_EPSILON
        try:
            return cls.model_validate({"privacy": name, "epsilon": epsilon, "binding": True})
        except ValidationError as error:
            raise settings_error("Correct these flags", describe_faults(error, cls)) from None

    def __str__(self) -> str:
        at = f", at epsilon {self.epsilon:g}" if self.epsilon else ""
        return f"{self.privacy}{at}. {_MEANING[self.privacy]}"

    @property
    def forbids_split_mode(self) -> bool:
        return self.binding and self.privacy != "open"

    @property
    def suits_two_nodes(self) -> bool:
        """Whether two owners can train without a flag for their epsilon.

        A sum of two hides nothing, so the noise is all that protects them. A coordinator could
        otherwise take a node's peers away with an epsilon so high that it adds next to no noise.
        """
        return self.privacy == "open" or 0 < (self.epsilon or 0) <= USUAL_EPSILON


def server_flags(level: Level, given: Mapping[str, Any], config: Path | None) -> dict[str, Any]:
    """Return the `given` settings, with the level's where no flag and no config has one."""
    chosen = {**(read_settings(config) if config else {}), **given}
    if level.forbids_split_mode and lower_case(chosen.get("mode")) == "split":
        raise _weaker("--mode split", level)
    usual: dict[str, Any] = {}
    if level.privacy == "open" and not chosen.get("epsilon"):
        usual["mode"] = "split"
    elif level.epsilon:
        usual["epsilon"] = level.epsilon
    unset = set() if chosen.get("resume") else usual.keys() - chosen.keys()  # A run keeps its own.
    return {name: usual[name] for name in unset} | dict(given)


def check_run(level: Level, settings: Settings) -> None:
    """Refuse a server's run that falls below the level, such as one from another federation."""
    if level.forbids_split_mode and settings.mode.name == "split":
        raise _weaker("A run in split mode", level)
    epsilon = settings.protection.epsilon
    if level.epsilon and not 0 < (epsilon or 0) <= level.epsilon:
        raise _weaker(f"--epsilon {epsilon:g}" if epsilon else "A run without an epsilon", level)


def node_flags(level: Level, flags: NodeFlags) -> NodeFlags:
    """Return an owner's `flags` with what the level adds, or refuse those that fall below it."""
    mode = lower_case(flags.get("mode"))
    if level.privacy == "open" and mode is None:
        raise AbsaError(
            "This federation is open: its server could read every sentence of your file, and work "
            "out every label. An invitation cannot agree to that for you, so nothing was sent. If "
            "you agree, add --mode split."
        )
    if level.forbids_split_mode and mode == "split":
        raise _weaker("--mode split", level)
    if not level.epsilon:
        return flags
    for flag in ("lift-epsilon", "share-scores", "label-epsilon"):
        if flag in flags:
            raise _weaker(f"--{flag}", level)
    if float(flags.get("delta", 0)) > USUAL_DELTA:
        raise _weaker(f"A --delta above {USUAL_DELTA:g}", level)
    if "epsilon" not in flags:
        peers: NodeFlags = {} if level.suits_two_nodes else {"min-peers": MIN_PEERS}
        return peers | flags | {"epsilon": level.epsilon, "invited-epsilon": True}
    if float(flags["epsilon"]) > level.epsilon:
        events.warn(f"The federation's epsilon of {level.epsilon:g} is below yours, so it holds.")
        return flags | {"epsilon": level.epsilon}
    return flags


def _weaker(what: str, level: Level) -> AbsaError:
    return AbsaError(
        f"{what} is weaker than this federation's level, which is {level} Leave it out. Another "
        "level takes a new federation, from `absa-fl federation init --privacy LEVEL`."
    )
