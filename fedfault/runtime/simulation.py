"""What both engines need to federate one manifest's sites on this machine."""

from dataclasses import dataclass
from pathlib import Path

from flwr.app import UserConfig

from fedfault.clients.app import app as client_app
from fedfault.runtime.grid import InProcessGrid
from fedfault.servers.app import app as server_app


@dataclass(frozen=True)
class Simulation:
    manifest: Path
    sites: int
    run_config: UserConfig
    scratch: Path

    @property
    def error_file(self) -> Path:
        """Where a site leaves the cause of its failure, which may not travel in a message."""
        return self.scratch / "site-error.txt"

    def node_settings(self) -> dict[str, str]:
        return {"simulation-manifest": str(self.manifest), "error-file": str(self.error_file)}


def run_in_process(simulation: Simulation) -> None:
    nodes: list[UserConfig] = [
        {**simulation.node_settings(), "partition-id": number, "num-partitions": simulation.sites}
        for number in range(simulation.sites)
    ]
    grid = InProcessGrid(client_app, nodes)
    server_app(grid, grid.server_context(simulation.run_config))
