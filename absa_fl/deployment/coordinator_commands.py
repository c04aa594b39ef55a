"""The coordinator's commands, `absa-fl federation` and `absa-fl server`.

They import cryptography and Flower late, to keep `--help` quick.
"""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from absa_fl.config import flags
from absa_fl.config.flags import with_run_flags
from absa_fl.config.resolve import resolve_settings, settings_if_finding
from absa_fl.core import console
from absa_fl.core.address import Address
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.core.errors import AbsaError
from absa_fl.deployment.levels import Level, check_run, server_flags
from absa_fl.privacy.options import MIN_PEERS, USUAL_EPSILON

federation_commands = Typer(help="Set up a federation of separate machines.", no_args_is_help=True)

_SEND_PRIVATELY = "Whoever has it can join under that name, so send it by a private channel."
_UNLESS_SPLIT = """With --mode split on both sides, nodes need little power, but
the server can read every sentence and work out every label. --privacy secure rules that out."""
_TOO_FEW = (
    "Two nodes cannot train at this level, since each could subtract its own part from their sum. "
    "Invite a third with `absa-fl federation add`. Or remove {folder}, and repeat this command "
    "with --privacy private, which protects each text with noise."
)
_HIGH_EPSILON = (
    "Above epsilon {usual:g}, a node joins a sum of two only if its owner gives --epsilon too."
)


@federation_commands.command()
def init(
    folder: Path,
    address: Annotated[str, Option(help="HOST:PORT at which nodes reach the server.")],
    node: Annotated[list[str] | None, Option(help="A node to invite. Repeatable.")] = None,
    privacy: Annotated[
        str | None,
        Option(
            help="secure (default): the server gets sums over three or more nodes. private: each "
            "text also has differential privacy, and two nodes will do. open: the server can read "
            "all data."
        ),
    ] = None,
    epsilon: Annotated[
        float | None,
        Option(help=f"Of the level private. Lower is more private. Default: {USUAL_EPSILON:g}."),
    ] = None,
) -> None:
    """Choose the privacy level, and make the certificates and each node's invitation.

    FOLDER is new, and stays on the server.
    """
    from absa_fl.deployment.certificates import fingerprint
    from absa_fl.deployment.folder import FederationFolder

    federation, level = FederationFolder(folder), Level.from_flags(privacy, epsilon)
    federation.create(Address.parse(address, "--address"), names := node or [], level)
    console.say(f"Server   {federation.address()}")
    console.say(f"Trust    {fingerprint(federation.certificates.read_authority())}")
    console.say(f"Level    {level}")
    for name in names:
        console.say(f"Invited  {name}: {federation.invitation(name)}")
    if names:
        console.say(f"\nGive each owner their invitation's folder.\n{_SEND_PRIVATELY}")
    agreement = " --mode split" * (level.privacy == "open")
    console.say(f"\nEach owner runs:\n  absa-fl node INVITATION --data FILE{agreement}")
    console.say(f"To train:\n  absa-fl server {shlex.quote(str(folder))}")
    if not level.binding:
        console.say(f"\n{_UNLESS_SPLIT}")
    if len(names) == MIN_PEERS and not level.suits_two_nodes:
        advice = _HIGH_EPSILON if level.epsilon else _TOO_FEW
        console.warn(advice.format(folder=folder, usual=USUAL_EPSILON))


@federation_commands.command()
def add(
    folder: Path,
    name: str,
    public_key: Annotated[
        Path | None, Option(help="The .pub file of a key that the node's owner has made.")
    ] = None,
    receive_only: Annotated[
        bool, Option("--receive-only", help="It brings no data, and gets the finished model.")
    ] = False,
) -> None:
    """Invite the node NAME to the federation in FOLDER."""
    from absa_fl.deployment.folder import FederationFolder
    from absa_fl.federation import keys

    federation = FederationFolder(folder)
    owners_key = public_key and keys.public_key(keys.read_key_file(public_key), public_key)
    federation.add(name, owners_key or keys.new_key(), receive_only)
    advice = "It holds no secret. Its owner adds --key FILE." if owners_key else _SEND_PRIVATELY
    console.say(f"The invitation for {name} is {federation.invitation(name)}. {advice}")
    if receive_only:
        console.say(
            "Tell the other owners that it will get a model that has learnt from their data. Its "
            "owner runs:\n  absa-fl node INVITATION --receive-only --out FOLDER"
        )


@federation_commands.command()
def revoke(folder: Path, name: str) -> None:
    """Shut the node NAME out of the federation in FOLDER, also while a server runs."""
    from absa_fl.deployment.folder import FederationFolder

    FederationFolder(folder).revoke(name)
    console.say(f"The key of {name} is revoked. What models have learnt from its data remains.")


@federation_commands.command("list")
def list_nodes(folder: Path, as_json: JsonFlag = False) -> None:
    """Show the address, the level and the nodes of the federation in FOLDER."""
    from absa_fl.deployment.folder import FederationFolder

    roster = FederationFolder(folder).roster()
    nodes, revoked = sorted(roster.nodes), sorted(roster.revoked.values())
    receivers, awaited, level = sorted(roster.receivers), sorted(roster.awaited), roster.level
    with result_output(as_json) as emit:
        if not as_json:
            console.say(f"Server   {roster.address}")
            if level:
                console.say(f"Level    {level}")
            if awaited:
                console.say(f"Awaited  {', '.join(awaited)}: invitation not yet used")
            console.say(f"Invited  {', '.join(nodes) or 'none'}")
            if receivers:
                console.say(f"         Only to receive the model: {', '.join(receivers)}")
            console.say(f"Revoked  {', '.join(revoked) or 'none'}")
        names = {"nodes": nodes, "receivers": receivers, "revoked": revoked, "awaited": awaited}
        emit({"address": roster.address, "level": level and level.model_dump(), **names})


@federation_commands.command()
def key(file: Path) -> None:
    """On a node: make a private key in FILE, and its public half for the coordinator.

    Make one for each federation: a server that you join could pass as you to another server that
    knows the same key.
    """
    from absa_fl.federation import keys

    public, private = Path(f"{file}.pub"), keys.new_key()
    if taken := [path for path in (file, public) if path.exists()]:
        raise AbsaError(f"{taken[0]} exists, and a key is never replaced. Name another file.")
    file.parent.mkdir(parents=True, exist_ok=True)
    keys.write_private_key(file, private)
    public.write_text(keys.public_text(private.public_key()) + "\n", encoding="utf-8")
    console.say(f"Keep {file} on this machine, and send {public} to the coordinator.")
    console.say("Use this key for one federation only.")
    console.say(
        f"Other owners can pin {public} with --peer-key. Its fingerprint is "
        f"{keys.fingerprint(private.public_key())}"
    )


@with_run_flags
def server(
    given: dict[str, Any],
    config: Path | None,
    folder: Path,
    nodes: Annotated[int | None, Option(help="Needed to start. Default: all invited.")] = None,
    min_nodes: Annotated[int | None, Option(help="Needed to go on. Default: half.")] = None,
    node_timeout: Annotated[
        float | None, Option(help="Seconds before the run goes on without a node.")
    ] = None,
    wait: Annotated[float | None, Option(help="Seconds before too few nodes end the run.")] = None,
    epsilon: Annotated[
        float | None,
        Option(
            help="Take only nodes with an epsilon of at most this. Default: the level's.",
            rich_help_panel=flags.PRIVACY,
        ),
    ] = None,
    listen: Annotated[
        str | None, Option(help="HOST:PORT on this machine, if a router forwards the address.")
    ] = None,
    download: flags.Download = False,
    data: Annotated[list[Path] | None, Option(hidden=True)] = None,  # To say where it belongs.
    as_json: JsonFlag = False,
) -> None:
    """Train with nodes on other machines.

    FOLDER is from `absa-fl federation init`.
    """
    from absa_fl.deployment.folder import FederationFolder

    federation = FederationFolder(folder)
    roster = federation.roster()
    if not (invited := len(roster.contributors)):
        raise AbsaError(
            f"Too few nodes: {folder} has none with data. Use `absa-fl federation add`."
        )
    given = server_flags(level := roster.level or Level(), given, config)
    settings = resolve_settings(given, config, invited)
    if_finding = settings_if_finding(given, config, invited)
    local = Address.parse(listen, "--listen") if listen else None
    check_run(level, settings)

    from absa_fl.deployment.server import serve

    with result_output(as_json) as emit:
        emit(serve(federation, settings, local, download, if_finding))
