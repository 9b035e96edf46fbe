"""`train`."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from flwr.app import UserConfig

from fedfault import progress
from fedfault.api.reporting import report
from fedfault.clients.config import training_sites
from fedfault.diagnosis.run import Run
from fedfault.errors import InputError, RunError, suggest
from fedfault.runtime.ray_engine import run_on_ray
from fedfault.runtime.simulation import Simulation, run_in_process
from fedfault.servers.agreement import require_classes
from fedfault.servers.job import Job
from fedfault.signals.manifest import spelling_key
from fedfault.storage import StrPath
from fedfault.strategies.recipe import as_assignments

_ENGINES = {"local": run_in_process, "ray": run_on_ray}


def train(
    manifest: StrPath,
    out: StrPath,
    *,
    strategy: StrPath | None = None,
    settings: Mapping[str, Any] | Sequence[str] = (),
    seed: int | None = None,
    engine: str = "local",
    resume: bool = False,
) -> Run:
    """Federate the manifest's sites on this machine, and write the run folder `out`.

    `strategy` is a recipe's name or file, and `settings` overrides its keys, as a mapping or as
    KEY=VALUE strings. A resumed run takes whatever is not given from its folder.
    """
    if engine not in _ENGINES:
        raise InputError(f"There is no engine '{engine}'. {suggest(engine, _ENGINES)}")
    if seed is not None and not 0 <= seed < 2**63:
        raise InputError(f"The seed {seed} is out of range. Choose one from 0 to 2**63 - 1.")
    sites = training_sites(Path(manifest).absolute())
    labels = {spelling_key(row.label) for rows in sites.values() for row in rows}
    require_classes(sorted(labels), manifest)
    run_config: UserConfig = {
        "out": str(Path(out).absolute()),
        "strategy": str(strategy or ""),
        "set": shlex.join(as_assignments(settings) if isinstance(settings, Mapping) else settings),
        "seed": -1 if seed is None else seed,
        "resume": resume,
        "sites": len(sites),
    }
    recipe = Job.of(run_config).recipe
    with TemporaryDirectory(prefix="fedfault-") as scratch, progress.shown():
        simulation = Simulation(Path(manifest).absolute(), len(sites), run_config, Path(scratch))
        try:
            _ENGINES[engine](simulation)
        except (InputError, RunError):
            if simulation.error_file.exists():
                raise InputError(simulation.error_file.read_text(encoding="utf-8")) from None
            raise
        with progress.stage("Drawing the report"):
            report(out)
    run = Run(out)
    if len(run.metrics.rounds) < recipe.rounds:
        log = logging.getLogger(__name__)
        log.info("%s is complete after one round, so `rounds` had no effect.", recipe.strategy)
    return run
