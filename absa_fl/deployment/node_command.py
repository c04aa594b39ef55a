"""The `absa-fl node` command."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Context, Option

from absa_fl.config import flags
from absa_fl.core.errors import AbsaError
from absa_fl.core.validation import key_of, lower_case
from absa_fl.data.reading_flags import with_reading_flags
from absa_fl.deployment.levels import Level, NodeFlags, node_flags

_privacy = partial(Option, rich_help_panel=flags.PRIVACY)
# The command acts on these itself. Every other flag becomes a key of the node's config.
_NOT_CONFIG = ("invitation", "key", "wait", "adapt", "receive_only", "peer_code")


@with_reading_flags(labelled=True)
def node(
    context: Context,
    invitation: Path,
    data: Annotated[
        list[Path] | None, Option(help="Your labelled file, or a folder with its splits.")
    ] = None,
    mode: Annotated[
        str | None,
        Option(
            help="secure (default): your text and labels stay here, and this machine trains. "
            "split: the server can read them."
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(help="A new folder for the finished model. Default: one in runs/.")
    ] = None,
    adapt: Annotated[
        bool, Option("--adapt", help="Then run `absa-fl adapt` on the model, into OUT-adapted.")
    ] = False,
    receive_only: Annotated[
        bool, Option("--receive-only", help="Bring no data, if your invitation allows that.")
    ] = False,
    key: Annotated[Path | None, Option(help="A private key that you made beforehand.")] = None,
    wait: Annotated[float, Option(help="Seconds to try to reach the server.")] = 600,
    encoder: Annotated[
        str | None, Option(help="Secure mode or --adapt: your copy of the encoder.")
    ] = None,
    device: Annotated[
        str | None, Option(help="Secure mode or --adapt: auto, cpu, cuda or mps.")
    ] = None,
    min_peers: Annotated[
        int | None,
        _privacy(
            help="Secure mode: the fewest other nodes in a sum. Default: 2, or with an epsilon 1."
        ),
    ] = None,
    min_weight: Annotated[
        float | None,
        _privacy(
            help="Secure mode: this node's least weight in a sum, of at most 1. Default: 0.1."
        ),
    ] = None,
    min_round_examples: Annotated[
        int | None, _privacy(help="Secure mode: the fewest of its examples in a round. Default: 8.")
    ] = None,
    share_scores: Annotated[
        bool,
        _privacy(
            "--share-scores",
            help="Secure mode: let the server see this node's own dev and test counts.",
        ),
    ] = False,
    any_adapters: Annotated[
        bool,
        _privacy(
            "--any-adapters",
            help="Secure mode: also train adapters whose sums can show single words.",
        ),
    ] = False,
    redact: flags.Redact = False,
    redact_terms: flags.RedactTerms = None,
    label_epsilon: flags.LabelEpsilon = None,
    epsilon: flags.Epsilon = None,
    delta: flags.Delta = None,
    epsilon_runs: flags.EpsilonRuns = None,
    unrelated_start: flags.UnrelatedStart = False,
    shared_noise: flags.SharedNoise = False,
    lift_epsilon: Annotated[
        bool,
        _privacy("--lift-epsilon", help="Give up the epsilon that you have set for these texts."),
    ] = False,
    ledger: Annotated[
        Path | None, _privacy(help="A file for a second copy of the count of the epsilon spent.")
    ] = None,
    peer_code: Annotated[
        str | None,
        _privacy(
            help="Secure mode: send nothing unless the members have this code. `show` prints it "
            "and stops."
        ),
    ] = None,
    peer_key: Annotated[
        list[Path] | None,
        _privacy(help="Secure mode: another owner's public key. Only these can then be peers."),
    ] = None,
    record: Annotated[
        Path | None,
        _privacy(
            help="A folder for a dated record of your consent and of all that is sent. "
            "Default: one in runs/."
        ),
    ] = None,
    secret: Annotated[
        Path | None, _privacy(help="The file of this node's secret, which is made on first use.")
    ] = None,
) -> None:
    """Take part in a federation with your own data.

    INVITATION is the folder that the coordinator sent you.
    """
    if data and len(data) > 1:
        raise AbsaError("A node holds one data set. Join the files, or run a node for each.")
    if not wait >= 0:
        raise AbsaError("--wait is a number of seconds, from 0 up.")
    config = _node_config(context.params)

    from absa_fl.deployment.invitation import Invitation
    from absa_fl.deployment.members import read_code
    from absa_fl.deployment.node import receive_model, show_members, take_part
    from absa_fl.deployment.places import with_places

    if receive_only:
        unused = [name for name in config if name != "out"]
        if unused := unused + ["adapt"] * adapt + ["peer-code"] * (peer_code is not None):
            raise AbsaError(f"With --receive-only, --{unused[0]} has no use. Drop one of the two.")
        with with_places(invited := Invitation.read(invitation, key), config) as config:
            if "out" not in config:
                raise AbsaError("--receive-only needs --out, a new folder for the model.")
            return receive_model(invited, Path(str(config["out"])), wait)
    if lower_case(peer_code) == "show":
        return show_members(Invitation.read(invitation, key), wait)
    if not data:
        raise BadParameter(
            "Give --data FILE. A site without labels gives --receive-only.", param_hint="--data"
        )
    code = None if peer_code is None else read_code(peer_code)
    invited = Invitation.read(invitation, key)
    with with_places(invited, node_flags(invited.level or Level(), config)) as config:
        if adapt:
            from absa_fl.deployment.adapting_node import take_part_and_adapt

            return take_part_and_adapt(invited, config, wait, code)
        verdict = take_part(invited, config, wait, code)
    if verdict and verdict.private and "epsilon" not in config:
        from absa_fl.deployment.adapting_node import adapt_after_private_run

        adapt_after_private_run(config | {"key": str(invited.key_file)})
    return None


def _node_config(values: Mapping[str, Any]) -> NodeFlags:
    """Return the flags that were given, as Flower's node config, which has no lists."""
    return {
        key_of(name): os.pathsep.join(value) if isinstance(value, tuple) else str(value)
        for name, value in values.items()
        if name not in _NOT_CONFIG and value not in (None, ()) and value is not False
    }
