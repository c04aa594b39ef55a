"""The ServerApp's entry. It alone decides between the modes, and between the kinds of node."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from absa_fl.config.resolve import from_run_config
from absa_fl.config.settings import SecureSettings
from absa_fl.federation.components import Components
from absa_fl.runs.printing import printing_events
from server_app.federation import Federation
from server_app.loop import Mode
from server_app.nodes.deployed import DeployedNodes
from server_app.nodes.manager import NodeManager, SimulatedNodes
from server_app.run import run
from server_app.split.mode import SplitMode


def create_server_app(components: Components) -> ServerApp:
    """Return a ServerApp that trains with these `components`. Its nodes need the same."""
    server_app = ServerApp()

    @server_app.main()
    def main(grid: Grid, context: Context) -> None:
        settings = from_run_config(context.run_config)
        nodes: NodeManager
        mode: Mode
        if isinstance(settings.mode, SecureSettings):
            from server_app.secure.mode import SecureMode  # Split mode does without peft.

            mode = SecureMode(settings, settings.mode, components)
        else:
            mode = SplitMode(settings, settings.mode, components)
        if settings.federation.deployed:
            invited = str(context.run_config.get("invited", "")).split()
            command = str(context.run_config.get("command", settings.federation.command))
            receivers = str(context.run_config.get("receivers", "")).split()
            rules = mode.rules
            nodes = DeployedNodes(grid, settings.federation, rules, invited, command, receivers)
        else:
            nodes = SimulatedNodes(grid, settings.federation, mode.rules)
        with printing_events():
            run(mode, Federation(nodes, components.task_for(settings.model.find_aspects)))

    return server_app


app = create_server_app(Components())
