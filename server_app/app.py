"""The ServerApp's entry. It alone decides between the modes, and between the kinds of node."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from absa_fl.config.resolve import from_run_config, if_finding_in
from absa_fl.config.settings import SecureSettings, Settings
from absa_fl.federation.components import Components
from absa_fl.runs.printing import printing_events
from server_app.federation import Federation
from server_app.loop import Mode
from server_app.nodes.deployed import DeployedNodes
from server_app.nodes.joining import should_find_opinions
from server_app.nodes.manager import NodeManager, SimulatedNodes
from server_app.run import run
from server_app.split.mode import SplitMode


def create_server_app(components: Components) -> ServerApp:
    """Return a ServerApp that trains with these `components`. Its nodes need the same."""
    server_app = ServerApp()

    @server_app.main()
    def main(grid: Grid, context: Context) -> None:
        settings = from_run_config(context.run_config)
        mode = mode_for(settings, components)
        nodes: NodeManager
        if settings.federation.deployed:
            invited = str(context.run_config.get("invited", "")).split()
            command = str(context.run_config.get("command", settings.federation.command))
            receivers = str(context.run_config.get("receivers", "")).split()
            rules = mode.rules
            nodes = DeployedNodes(grid, settings.federation, rules, invited, command, receivers)
        else:
            nodes = SimulatedNodes(grid, settings.federation, mode.rules)
        with printing_events():
            if (if_finding := if_finding_in(context.run_config)) and should_find_opinions(nodes):
                mode = mode_for(if_finding, components)
            run(mode, Federation(nodes, mode.task))

    return server_app


def mode_for(settings: Settings, components: Components) -> Mode:
    if isinstance(settings.mode, SecureSettings):
        from server_app.secure.mode import SecureMode  # Split mode does without peft.

        return SecureMode(settings, settings.mode, components)
    return SplitMode(settings, settings.mode, components)


app = create_server_app(Components())
