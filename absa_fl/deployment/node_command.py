"""`absa-fl node`."""

import os
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from absa_fl.config import flags
from absa_fl.core.errors import AbsaError
from absa_fl.data import reading_flags


def node(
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
    out: Annotated[Path | None, Option(help="A new folder for the finished model.")] = None,
    adapt: Annotated[
        bool, Option("--adapt", help="Then run `absa-fl adapt` on the model, into OUT-adapted.")
    ] = False,
    receive_only: Annotated[
        bool, Option("--receive-only", help="Bring no data, if your invitation allows that.")
    ] = False,
    key: Annotated[Path | None, Option(help="Your private key, if you made your own.")] = None,
    wait: Annotated[float, Option(help="Seconds to try to reach the server.")] = 600,
    encoder: Annotated[
        str | None, Option(help="Secure mode or --adapt: your copy of the encoder.")
    ] = None,
    device: Annotated[
        str | None, Option(help="Secure mode or --adapt: auto, cpu, cuda or mps.")
    ] = None,
    min_peers: Annotated[
        int | None,
        Option(
            help="Secure mode: the fewest other nodes in a sum. Default: 2.",
            rich_help_panel=flags.PRIVACY,
        ),
    ] = None,
    min_weight: Annotated[
        float | None,
        Option(
            help="Secure mode: this node's least weight in a sum, of at most 1. Default: 0.1.",
            rich_help_panel=flags.PRIVACY,
        ),
    ] = None,
    min_round_examples: Annotated[
        int | None,
        Option(
            help="Secure mode: the fewest of its examples in a round. Default: 8.",
            rich_help_panel=flags.PRIVACY,
        ),
    ] = None,
    share_scores: Annotated[
        bool,
        Option(
            "--share-scores",
            help="Secure mode: let the server see this node's own dev and test counts.",
            rich_help_panel=flags.PRIVACY,
        ),
    ] = False,
    any_adapters: Annotated[
        bool,
        Option(
            "--any-adapters",
            help="Secure mode: also train adapters whose sums can show single words.",
            rich_help_panel=flags.PRIVACY,
        ),
    ] = False,
    redact: flags.Redact = False,
    redact_terms: flags.RedactTerms = None,
    label_epsilon: flags.LabelEpsilon = None,
    epsilon: flags.Epsilon = None,
    delta: flags.Delta = None,
    epsilon_runs: flags.EpsilonRuns = None,
    unrelated_start: flags.UnrelatedStart = False,
    lift_epsilon: Annotated[
        bool,
        Option(
            "--lift-epsilon",
            help="Give up the epsilon that you have set for these texts.",
            rich_help_panel=flags.PRIVACY,
        ),
    ] = False,
    ledger: Annotated[
        Path | None,
        Option(
            help="A file for a second copy of the count of the epsilon spent.",
            rich_help_panel=flags.PRIVACY,
        ),
    ] = None,
    peer_key: Annotated[
        list[Path] | None,
        Option(
            help="Secure mode: another owner's public key. Only these can then be peers.",
            rich_help_panel=flags.PRIVACY,
        ),
    ] = None,
    record: Annotated[
        Path | None,
        Option(
            help="A folder for a dated record of your consent and of all that is sent.",
            rich_help_panel=flags.PRIVACY,
        ),
    ] = None,
    secret: Annotated[
        Path | None,
        Option(
            help="The file of this node's secret, which is made on first use.",
            rich_help_panel=flags.PRIVACY,
        ),
    ] = None,
    columns: reading_flags.Columns = None,
    labels: reading_flags.Labels = None,
    encoding: reading_flags.Encoding = None,
    sheet: reading_flags.Sheet = None,
    hidden_rows: reading_flags.HiddenRows = False,
    incomplete_marks: reading_flags.IncompleteMarks = False,
    unmarked: reading_flags.Unmarked = None,
) -> None:
    """Take part in a federation with your own data.

    INVITATION is the folder that the coordinator sent you.
    """
    if data and len(data) > 1:
        raise AbsaError("A node holds one data set. Join the files, or run a node for each.")
    if not wait >= 0:
        raise AbsaError("--wait is a number of seconds, from 0 up.")
    given: dict[str, object] = {
        "data": data[0] if data else None,
        "mode": mode,
        "out": out,
        "encoder": encoder,
        "device": device,
    }
    given |= {"redact": redact, "redact-terms": redact_terms, "label-epsilon": label_epsilon}
    given |= {"min-peers": min_peers, "min-weight": min_weight, "secret": secret}
    given |= {"min-round-examples": min_round_examples}
    given |= {"epsilon": epsilon, "delta": delta, "ledger": ledger, "record": record}
    given |= {"peer-key": os.pathsep.join(map(str, peer_key)) if peer_key else None}
    given |= {"hidden-rows": hidden_rows, "incomplete-marks": incomplete_marks}
    given |= {"unmarked": unmarked, "epsilon-runs": epsilon_runs}
    given |= {"unrelated-start": unrelated_start or None, "lift-epsilon": lift_epsilon or None}
    given |= {"share-scores": share_scores or None, "any-adapters": any_adapters or None}
    given |= {"columns": columns, "labels": labels, "encoding": encoding, "sheet": sheet}

    from absa_fl.deployment.invitation import Invitation
    from absa_fl.deployment.node import receive_model, take_part

    if receive_only:
        named = (name for name, value in (given | {"adapt": adapt}).items() if value)
        if unused := [name for name in named if name != "out"]:
            raise AbsaError(f"With --receive-only, --{unused[0]} has no use. Drop one of the two.")
        if not out:
            raise AbsaError("--receive-only needs --out, a new folder for the model.")
        return receive_model(Invitation.read(invitation, key), out, wait)
    if not data:
        raise BadParameter(
            "Give --data FILE. A site without labels gives --receive-only.", param_hint="--data"
        )
    config: dict[str, bool | float | int | str] = {
        name: str(value) for name, value in given.items() if value is not None
    }
    if not adapt:
        return take_part(Invitation.read(invitation, key), config, wait)

    from absa_fl.adaptation.result import show
    from absa_fl.deployment.adapting_node import take_part_and_adapt

    return show(take_part_and_adapt(Invitation.read(invitation, key), config, wait))
