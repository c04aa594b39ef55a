"""`absa-fl node`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.cli import flags
from absa_fl.errors import AbsaError


def node(
    invitation: Path,
    data: Annotated[list[Path], Option(help="Your labelled file, or a folder with its splits.")],
    mode: Annotated[
        str,
        Option(
            help="Your consent. split: the server can read your text and labels. secure: they "
            "stay here, and this machine trains."
        ),
    ],
    out: Annotated[Path | None, Option(help="A new folder for the finished model.")] = None,
    key: Annotated[Path | None, Option(help="Your private key, if you made your own.")] = None,
    wait: Annotated[float, Option(help="Seconds to try to reach the server.")] = 600,
    encoder: Annotated[
        str | None, Option(help="Secure mode: your copy of the encoder. Default: from the hub.")
    ] = None,
    device: Annotated[str | None, Option(help="Secure mode: auto, cpu, cuda or mps.")] = None,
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
    redact: flags.Redact = False,
    redact_terms: flags.RedactTerms = None,
    label_epsilon: flags.LabelEpsilon = None,
    secret: Annotated[
        Path | None,
        Option(
            help="The file of this node's secret, which is made on first use.",
            rich_help_panel=flags.PRIVACY,
        ),
    ] = None,
    data_rules: Annotated[
        int | None,
        Option(
            help="1 reads and redacts as release 0.1.0 did, for a run that began under it.",
            rich_help_panel=flags.PRIVACY,
        ),
    ] = None,
    columns: flags.Columns = None,
    labels: flags.Labels = None,
    encoding: flags.Encoding = None,
    sheet: flags.Sheet = None,
    hidden_rows: flags.HiddenRows = False,
    incomplete_marks: flags.IncompleteMarks = False,
) -> None:
    """Take part in a federation with your own data.

    INVITATION is the folder that the coordinator sent you.
    """
    if len(data) > 1:
        raise AbsaError("A node holds one data set. Join the files, or run a node for each.")
    if not wait >= 0:
        raise AbsaError("--wait is a number of seconds, from 0 up.")
    given: dict[str, object] = {
        "data": data[0],
        "mode": mode,
        "out": out,
        "encoder": encoder,
        "device": device,
    }
    given |= {"redact": redact, "redact-terms": redact_terms, "label-epsilon": label_epsilon}
    given |= {"min-peers": min_peers, "min-weight": min_weight, "secret": secret}
    given |= {"min-round-examples": min_round_examples, "data-rules": data_rules}
    given |= {"hidden-rows": hidden_rows, "incomplete-marks": incomplete_marks}
    given |= {"columns": columns, "labels": labels, "encoding": encoding, "sheet": sheet}

    from absa_fl.deployment.invitation import Invitation
    from absa_fl.launch.node import take_part

    config = {name: str(value) for name, value in given.items() if value is not None}
    take_part(Invitation.read(invitation, key), {**config}, wait)
