"""The coordinator's side of a deployed run: the SuperLink and the ServerApp, in one process."""

import shlex

from flwr.app import Context, RecordDict

from absa_fl.config.resolve import to_run_config
from absa_fl.config.settings import Settings
from absa_fl.data.pinned import pinned_files
from absa_fl.deployment import bundle
from absa_fl.deployment.address import Address
from absa_fl.deployment.certificates import fingerprint, read_certificate
from absa_fl.deployment.folder import FederationFolder
from absa_fl.deployment.gate import Gate
from absa_fl.deployment.listener import bind, serving
from absa_fl.errors import AbsaError
from absa_fl.flower_private.superlink import SuperLink
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.schema import Metrics
from absa_fl.runtime import events
from absa_fl.runtime.environment import data_folder, download_host
from absa_fl.tracking.recorder import check_tracker


def serve(
    federation: FederationFolder, settings: Settings, listen: Address | None, download: bool
) -> Metrics:
    """Run it, or what is left of it, and return its results."""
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
        from absa_fl.data.download import fetch

        files = pinned_files("topic_corpus")
        may_be_private = settings.mode.name == "secure" and not settings.model.start_from
        if may_be_private or settings.public_start:  # Any node may turn out to have an epsilon.
            files += pinned_files("public_start")
        fetch(files, data_folder(), download_host())

    with bind(listen or address) as port:
        # The run on the SuperLink has no config, so the server's paths and settings stay here.
        link = SuperLink(bundle.build(), f"{bundle.PUBLISHER}/{bundle.NAME}", bundle.VERSION)
        events.info(f"Server   {address}{f', listening on {listen}' if listen else ''}")
        events.info(f"Trust    {fingerprint(read_certificate(certificates.authority))}")
        events.info(f"Invited  {', '.join(invited)}")
        if receivers:
            events.info(f"         and only to receive the model, {', '.join(receivers)}")
        with serving(Gate(link, federation), port, certificates):
            from server_app.app import app  # Nodes can connect while torch loads.

            command = ["absa-fl", "server", str(federation.path)]
            command += ["--listen", str(listen)] if listen else []
            config = to_run_config(settings)
            config |= {"invited": " ".join(invited), "command": shlex.join(command)}
            config |= {"receivers": " ".join(receivers)}
            app(link.grid, Context(link.grid.run.run_id, 0, {}, RecordDict(), config))
    return Metrics.read(folder.metrics)
