"""Runs the coordinator's server: Flower's SuperLink and the ServerApp, in one process."""

import asyncio
import shlex
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from flwr.app import Context, RecordDict

from absa_fl.config.resolve import to_run_config
from absa_fl.config.settings import Settings
from absa_fl.core import events
from absa_fl.core.address import Address, open_port
from absa_fl.core.environment import data_folder, download_host
from absa_fl.core.errors import AbsaError
from absa_fl.data.base_data import public_files
from absa_fl.data.pinned import fetch, pinned_files
from absa_fl.deployment.certificates import Certificates, fingerprint
from absa_fl.deployment.folder import FederationFolder
from absa_fl.deployment.gate import Gate
from absa_fl.deployment.wire import build_bundle
from absa_fl.federation.flower_private.superlink import SuperLink
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import Metrics
from absa_fl.runs.tracking import check_tracker

# Longer than a window, so that an exchange needs no new handshake, and long enough for the last
# slices of a response to leave the buffers.
_KEEP_ALIVE_SECONDS = 300
_UNSENT_BYTES = 128 * 2**10


def serve(
    federation: FederationFolder,
    settings: Settings,
    listen: Address | None,
    download: bool,
    if_finding: Settings | None = None,
) -> Metrics:
    """Train with the invited nodes, or resume doing so, and return the run's results.

    The settings `if_finding` take the place of the others if the nodes mark opinions.
    """
    folder, address = RunFolder(settings.output.out), federation.address()
    roster, certificates = federation.roster(), federation.certificates
    invited, receivers = roster.contributors, sorted(roster.receivers)
    folder.check_free(settings)
    check_tracker(settings.output)
    if settings.federation.nodes > len(invited) and not settings.output.resume:
        raise AbsaError(
            f"Too few nodes: --nodes is {settings.federation.nodes}, and {federation.path} has "
            f"invited {len(invited)}. Lower it, or invite more with `absa-fl federation add`."
        )
    if (settings.federation.min_nodes or 0) > settings.federation.nodes:
        raise AbsaError(
            f"--min-nodes is above the run's {settings.federation.nodes} nodes. Lower it."
        )
    if certificates.renew_if_needed(address):
        events.info(f"Issued a new certificate for {address.host}.")
    if download:
        files = pinned_files("topic_corpus") if settings.needs_topic_corpus else []
        # In secure mode, any node may turn out to have an epsilon.
        model = (settings.if_private() if settings.mode.name == "secure" else settings).model
        files += public_files() if model.from_base == "yes" or if_finding else []
        fetch(files, data_folder(), download_host())

    with bind(listen or address) as port:
        # The run on the SuperLink has no config, so the server's paths and settings stay here.
        link = SuperLink(build_bundle())
        events.info(f"Server   {address}{f', listening on {listen}' if listen else ''}")
        events.info(f"Trust    {fingerprint(certificates.read_authority())}")
        if roster.level and (settings.mode.name == "secure" or roster.level.binding):
            events.info(f"Level    {roster.level}")
        events.info(f"Invited  {', '.join(invited)}")
        if receivers:
            events.info(f"         and only to receive the model, {', '.join(receivers)}")
        with serving(Gate(link, federation), port, certificates):
            from server_app.app import app  # Nodes can connect while torch loads.

            command = ["absa-fl", "server", str(federation.path)]
            command += ["--listen", str(listen)] if listen else []
            config = to_run_config(settings, if_finding)
            config |= {"invited": " ".join(invited), "command": shlex.join(command)}
            config |= {"receivers": " ".join(receivers)}
            app(link.grid, Context(link.grid.run.run_id, 0, {}, RecordDict(), config))
    return Metrics.read(folder.metrics)


def bind(address: Address) -> socket.socket:
    """Open the server's one port."""
    remedy = f"If a router forwards it, add --listen 0.0.0.0:{address.port}"
    port = open_port(address, "--listen, and forward this one to it", remedy)
    # The kernel would take megabytes at once, and a slow download would look like silence.
    if hasattr(socket, "TCP_NOTSENT_LOWAT"):
        port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
    return port


@contextmanager
def serving(gate: Gate, port: socket.socket, certificates: Certificates) -> Iterator[None]:
    """Serve the `gate` with TLS 1.3, on a thread beside the training, while the block runs."""
    config = uvicorn.Config(
        gate,
        ssl_certfile=certificates.server,
        ssl_keyfile=certificates.server_key,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        access_log=False,
        log_config=None,
        log_level="critical",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=1,
    )
    try:
        config.load()
    except ssl.SSLError as error:
        raise AbsaError(
            f"{certificates.server} does not fit its key. Remove it, and a new one is issued."
        ) from error
    assert config.ssl
    config.ssl.minimum_version = ssl.TLSVersion.TLSv1_3
    server = uvicorn.Server(config)
    thread = threading.Thread(target=asyncio.run, args=[server.serve([port])], daemon=True)
    thread.start()
    try:
        yield
    finally:
        gate.end_long_polls()
        server.should_exit = True
        thread.join(5)
