"""The app under `flwr run` on Ray, with a SuperLink of its own."""

import re
from importlib.util import find_spec

from fedfault import progress
from fedfault.clients.config import environment_name
from fedfault.errors import InputError, RunError
from fedfault.runtime.flower_processes import FlowerHost, free_port
from fedfault.runtime.installed_app import pyproject
from fedfault.runtime.simulation import Simulation
from fedfault.servers.job import Job
from fedfault.storage import cache_home


def run_on_ray(simulation: Simulation) -> None:
    if find_spec("ray") is None:
        raise InputError("The ray engine needs Ray. Install fedfault with its extra: '.[ray]'.")
    job = Job.of(simulation.run_config)
    variables = {environment_name(key): value for key, value in simulation.node_settings().items()}
    variables["FEDFAULT_CACHE"] = str(cache_home())
    host = FlowerHost(simulation.scratch / "home", free_port(), variables)

    app = simulation.scratch / "fedfault-app"
    app.mkdir()
    (app / "pyproject.toml").write_text(pyproject())
    nodes = f"num-supernodes={simulation.nodes} client-resources-num-cpus=1"
    with (
        progress.bar("Training on Ray", job.recipe.rounds) as set_done,
        host.superlink("--simulation"),
    ):
        failure = host.submit(
            app,
            simulation.run_config,
            ["--federation-config", nodes],
            while_waiting=lambda: set_done(len(job.folder.checkpoints())),
        )
    if failure:
        # Only text comes back from the ServerApp's process.
        if refusal := re.search(r"errors\.InputError: (.+)", host.log("flwr")):
            raise InputError(refusal[1])
        raise RunError(f"The run on Ray ended as {failure}")
