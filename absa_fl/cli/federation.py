"""`absa-fl federation`. Its commands import cryptography late, to keep `--help` quick."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from absa_fl.cli.output import JsonFlag, result_output
from absa_fl.deployment.address import Address
from absa_fl.errors import AbsaError
from absa_fl.terminal import console

app = Typer(help="Set up a federation of separate machines.", no_args_is_help=True)

_PRIVATELY = "It holds the node's private key, so send it by a private channel."
_MODES = """Text and labels stay on the nodes, which train. The server gets sums of their updates.
That takes three nodes or more. With --mode split on both sides any number will do, and nodes need
little power, but the server can read every sentence and work out every label."""


@app.command()
def init(
    folder: Path,
    address: Annotated[str, Option(help="HOST:PORT at which nodes reach the server.")],
    node: Annotated[list[str] | None, Option(help="A node to invite. Repeatable.")] = None,
) -> None:
    """Make a certificate authority, the server's certificate and each node's invitation.

    FOLDER is new, and stays on the server.
    """
    from absa_fl.deployment.certificates import fingerprint, read_certificate
    from absa_fl.deployment.folder import FederationFolder

    federation = FederationFolder(folder)
    federation.create(Address.parse(address, "--address"), node or [])
    console.say(f"Server   {federation.address()}")
    console.say(f"Trust    {fingerprint(read_certificate(federation.certificates.authority))}")
    for name in node or []:
        console.say(f"Invited  {name}: {federation.invitation(name)}")
    if node:
        console.say(f"\nGive each owner their invitation's folder. {_PRIVATELY}")
    console.say(f"\n{_MODES}")
    console.say("Each owner runs:\n  absa-fl node INVITATION --data FILE")
    console.say(f"To train:\n  absa-fl server {shlex.quote(str(folder))}")


@app.command()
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
    from absa_fl.protocol import keys

    federation = FederationFolder(folder)
    own = public_key and keys.public_key(keys.small_text(public_key), public_key)
    federation.add(name, own or keys.new_key(), receive_only)
    advice = "It holds no secret. Its owner adds --key FILE." if own else _PRIVATELY
    console.say(f"The invitation for {name} is {federation.invitation(name)}. {advice}")
    if receive_only:
        console.say(
            "Tell the other owners that it will get a model that has learnt from their data. Its "
            "owner runs:\n  absa-fl node INVITATION --receive-only --out FOLDER"
        )


@app.command()
def revoke(folder: Path, name: str) -> None:
    """Shut the node NAME out of the federation in FOLDER, also while a server runs."""
    from absa_fl.deployment.folder import FederationFolder

    FederationFolder(folder).revoke(name)
    console.say(f"The key of {name} is revoked. What models have learnt from its data remains.")


@app.command("list")
def list_nodes(folder: Path, as_json: JsonFlag = False) -> None:
    """Show the address and the nodes of the federation in FOLDER."""
    from absa_fl.deployment.folder import FederationFolder

    roster = FederationFolder(folder).roster()
    nodes, revoked = sorted(roster.nodes), sorted(roster.revoked.values())
    receivers = sorted(roster.receivers)
    with result_output(as_json) as emit:
        if not as_json:
            console.say(f"Server   {roster.address}\nInvited  {', '.join(nodes) or 'none'}")
            if receivers:
                console.say(f"         Only to receive the model: {', '.join(receivers)}")
            console.say(f"Revoked  {', '.join(revoked) or 'none'}")
        emit(
            {"address": roster.address, "nodes": nodes, "receivers": receivers, "revoked": revoked}
        )


@app.command()
def key(file: Path) -> None:
    """On a node: make a private key in FILE, and its public half for the coordinator.

    Make one for each federation: a server that you join could pass as you to another server that
    knows the same key.
    """
    from absa_fl.protocol import keys, peers

    public, private = Path(f"{file}.pub"), keys.new_key()
    if taken := [one for one in (file, public) if one.exists()]:
        raise AbsaError(f"{taken[0]} exists, and a key is never replaced. Name another file.")
    file.parent.mkdir(parents=True, exist_ok=True)
    keys.write_private_key(file, private)
    public.write_text(keys.public_text(private.public_key()) + "\n", encoding="utf-8")
    console.say(f"Keep {file} on this machine, and send {public} to the coordinator.")
    console.say("Use this key for one federation only.")
    console.say(
        f"Other owners can pin {public} with --peer-key. Its fingerprint is "
        f"{peers.fingerprint(private.public_key())}"
    )
