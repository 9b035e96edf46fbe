"""What both engines need to federate one manifest's sites on this machine."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flwr.app import UserConfig

from fedfault.clients.app import app as client_app
from fedfault.diagnosis.run_folder import RunFolder
from fedfault.runtime.grid import InProcessGrid
from fedfault.servers.app import app as server_app


@dataclass(frozen=True)
class Simulation:
    manifest: Path
    nodes: int  # the sites, then the anchors
    run_config: UserConfig
    scratch: Path
    queues: Sequence[Path]
    side_by_side: bool  # whether sites in this process may train at the same time

    @property
    def error_file(self) -> Path:
        """Where a site leaves the cause of its failure, which may not travel in a message."""
        return self.scratch / "site-error.txt"

    def node_settings(self) -> dict[str, str]:
        return {
            "simulation-manifest": str(self.manifest),
            "queue": os.pathsep.join(map(str, self.queues)),
            "error-file": str(self.error_file),
            "state": str(RunFolder(Path(str(self.run_config["out"]))).site_state),
        }


def run_in_process(simulation: Simulation) -> None:
    nodes: list[UserConfig] = [
        {**simulation.node_settings(), "partition-id": number, "num-partitions": simulation.nodes}
        for number in range(simulation.nodes)
    ]
    grid = InProcessGrid(client_app, nodes, simulation.side_by_side)
    flower_log = logging.getLogger("flwr")
    level = flower_log.level
    flower_log.setLevel(logging.WARNING)  # its lines per round would bury the progress bars
    try:
        server_app(grid, grid.server_context(simulation.run_config))
    finally:
        flower_log.setLevel(level)
