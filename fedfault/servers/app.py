"""The ServerApp: agree, train, validate, and write the run folder."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version

import tomli_w
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedfault.diagnosis.run_folder import RunRecord
from fedfault.errors import InputError
from fedfault.parallel import one_blas_thread
from fedfault.servers.conclusion import conclude
from fedfault.servers.federation import Federation
from fedfault.servers.job import Job
from fedfault.servers.opening import Opening, open_run
from fedfault.servers.rounds import Checkpoint, run_rounds
from fedfault.storage import sole_writer
from fedfault.strategies import strategy_class
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.neural import NeuralStrategy
from fedfault.strategies.payloads import Briefing, from_record
from fedfault.version import __version__

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    job = Job.of(context.run_config)
    with sole_writer(job.folder.path), one_blas_thread():
        if not job.resume:
            job.folder.require_unused()  # again, now that no other run can slip in
        federation = Federation(grid, job.recipe.timeout)
        opening, censuses = open_run(federation, job)
        strategy, checkpoint = _starting_point(job, opening, federation)
        if not job.resume:
            _write_settings(job, opening, strategy)
        checkpoint = run_rounds(strategy, federation, checkpoint, job.folder)
        model, metrics = conclude(strategy, federation, checkpoint, censuses)
        if job.resume:  # only now, so that a finished run stays usable if its extension fails
            _write_settings(job, opening, strategy)
        job.folder.finish(model, metrics)


def _strategy(briefing: Briefing, federation: Federation) -> FaultStrategy:
    strategy = strategy_class(briefing.recipe)(briefing)
    strategy.sites = {node: federation.names[node] for node in federation.members}
    federation.quorum = 1 if strategy.needs_every_site else briefing.recipe.quorum
    return strategy


def _starting_point(
    job: Job, opening: Opening, federation: Federation
) -> tuple[FaultStrategy, Checkpoint]:
    if not (files := job.folder.checkpoints()):
        strategy = _strategy(opening.briefing, federation)
        return strategy, Checkpoint(opening=opening, arrays=from_record(strategy.initial_arrays()))
    checkpoint = job.folder.read_checkpoint(files[-1], Checkpoint.from_bytes)
    briefing = checkpoint.opening.briefing.model_copy(update={"recipe": job.recipe})
    if briefing.fingerprints != opening.briefing.fingerprints:
        raise InputError(
            f"{job.folder.path}: the sites or their recordings have changed since this run began. "
            "Restore them, or start a new run in another folder."
        )
    strategy = _strategy(briefing, federation)
    if strategy.rounds < len(checkpoint.history):
        raise InputError(
            f"{job.folder.path}: has done {len(checkpoint.history)} rounds already. "
            "Ask for at least as many."
        )
    if not checkpoint.whole and strategy.rounds > len(checkpoint.history):
        raise InputError(
            f"{job.folder.path}: its Flower strategy or wrapper keeps state that no checkpoint "
            "holds, so it cannot resume. Start a new run."
        )
    federation.left_out = list(checkpoint.left_out)
    federation.exchanges += checkpoint.exchanges
    for node, name in federation.names.items():
        federation.add_traffic(node, checkpoint.traffic[name])
    return strategy, checkpoint


def _write_settings(job: Job, opening: Opening, strategy: FaultStrategy) -> None:
    asked = job.recipe.model_dump(exclude_none=True)
    libraries = [
        "flwr",
        "numpy",
        "scipy",
        *(["torch"] if isinstance(strategy, NeuralStrategy) else []),
    ]
    versions = {"fedfault": __version__, "python": platform.python_version()}
    now = datetime.now(UTC).isoformat(timespec="seconds")
    job.folder.write_record(
        RunRecord(
            created=job.folder.record().created if job.resume else now,
            seed=job.seed,
            recipe=asked,
            versions=versions | {name: version(name) for name in libraries},
        )
    )
    plan = opening.briefing.plan
    agreed = {"sample_rate": plan.sample_rate, "window": plan.window, "rounds": strategy.rounds}
    job.folder.write("recipe.toml", tomli_w.dumps(asked | agreed))
