"""Federates a manifest's sites on this machine, on either engine."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from fedfault.clients.config import Listing, listing_of
from fedfault.errors import InputError, RunError, suggest
from fedfault.models.neural import ENCODER, NETWORKS
from fedfault.runtime.installed_app import config_of
from fedfault.runtime.ray_engine import run_on_ray
from fedfault.runtime.simulation import Simulation, run_in_process
from fedfault.servers.agreement import require_classes
from fedfault.servers.job import Job
from fedfault.servers.offers import anchors_wanted
from fedfault.signals.manifest import spelling_key
from fedfault.strategies import STRATEGIES
from fedfault.strategies.local_round import after_epoch
from fedfault.strategies.recipe import Recipe

_ENGINES = {"local": run_in_process, "ray": run_on_ray}


def launch(
    manifest: Path,
    out: Path,
    strategy: str,
    assignments: Sequence[str],
    seed: int | None,
    resume: bool,
    engine: str = "local",
    extend: Path | None = None,
    queues: Sequence[Path] = (),
    before: Callable[[Recipe], None] = lambda recipe: None,
) -> Job:
    """`before` is called once the request is known to be sound."""
    if engine not in _ENGINES:
        raise InputError(f"There is no engine '{engine}'. {suggest(engine, _ENGINES)}")
    queues = [each.absolute() for each in queues]
    listing = listing_of(manifest.absolute(), True, queues)
    labels = {spelling_key(row.label) for rows in listing.sites.values() for row in rows}
    require_classes(sorted(labels), manifest)
    run_config = config_of(out, strategy, assignments, seed, resume, extend)
    job = Job.of(run_config)
    before(job.recipe)
    nodes = 1 if job.recipe.strategy == "pooled" else len(listing.sites)
    nodes += _anchors(job.recipe, listing)
    with TemporaryDirectory(prefix="fedfault-") as scratch:
        simulation = Simulation(
            manifest.absolute(), nodes, run_config, Path(scratch), queues, _trains_apart(job.recipe)
        )
        try:
            _ENGINES[engine](simulation)
        except InputError, RunError:
            if simulation.error_file.exists():
                raise InputError(simulation.error_file.read_text(encoding="utf-8")) from None
            raise
    return job


def _trains_apart(recipe: Recipe) -> bool:
    """Whether it trains one of our networks, and no other code has a hand in that."""
    ours = recipe.strategy in STRATEGIES and recipe.model in (*NETWORKS, ENCODER)
    return ours and not (recipe.wrapper or recipe.members or after_epoch.get())


def _anchors(recipe: Recipe, listing: Listing) -> int:
    """A node for each that the manifest names, and more if the recipe wants more."""
    named = [any(row.anchor for row in rows) for rows in listing.sites.values()]
    if (wanted := anchors_wanted(recipe, all(named))) or recipe.stack_from == "anchor":
        return max(wanted, len(listing.anchors))
    return 0
