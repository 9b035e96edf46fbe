"""The ServerApp: agree, train, validate, and write the run folder."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import tomli_w
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedfault import progress
from fedfault.diagnosis.model import Model
from fedfault.diagnosis.run_folder import RunFolder, RunRecord
from fedfault.errors import InputError
from fedfault.models.trees import TREES
from fedfault.parallel import one_blas_thread
from fedfault.servers.conclusion import conclude
from fedfault.servers.federation import Federation
from fedfault.servers.job import Job
from fedfault.servers.membership import Membership
from fedfault.servers.offers import Offers, gather_offers
from fedfault.servers.opening import Opening, open_run
from fedfault.servers.rounds import Checkpoint, run_rounds
from fedfault.storage import sole_writer
from fedfault.strategies import strategy_class
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.payloads import Briefing, from_record
from fedfault.strategies.specialists import Specialists
from fedfault.version import __version__

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    job = Job.of(context.run_config)
    with sole_writer(job.folder.path), one_blas_thread():
        if not job.resume:
            job.folder.require_unused()  # again, now that no other run can slip in
        federation = Federation(grid, job.recipe.timeout)
        stored = _last_checkpoints(job)
        earlier = RunFolder(Path(job.extends)).model() if job.extends and not stored else None
        with progress.stage("Reading the sites' recordings"):
            offers = gather_offers(federation, job, patient=not stored)
        opening, membership = _meet(federation, job, offers, stored.get(1), earlier)
        if stored:
            _continue_counts(federation, max(stored.values(), key=lambda each: each.exchanges))
        starts = [
            _starting_point(job, opening, briefing, federation, stored.get(number), earlier)
            for number, briefing in enumerate(opening.briefing.of_members(), 1)
        ]
        if not job.resume:
            _write_settings(job, opening, starts[0][0])
        trained = []
        for number, (strategy, start) in enumerate(starts, 1):
            federation.quorum, folder = strategy.quorum, job.folder.of_member(number)
            trained.append((strategy, run_rounds(strategy, federation, start, folder, membership)))
        if membership:
            membership.name_those_waiting()
        model, metrics = conclude(trained, federation, offers, job.folder.record())
        if job.resume:  # only now, so that a finished run stays usable if more rounds fail
            _write_settings(job, opening, starts[0][0])
        job.folder.finish(model, metrics)


def _last_checkpoints(job: Job) -> dict[int, Checkpoint]:
    """Of each member that has one, by its number."""
    folders = {n: job.folder.of_member(n) for n in range(1, len(job.recipe.members) + 2)}
    return {
        number: folder.read_checkpoint(files[-1], Checkpoint.from_bytes)
        for number, folder in folders.items()
        if (files := folder.checkpoints())
    }


def _meet(
    federation: Federation, job: Job, offers: Offers, last: Checkpoint | None, earlier: Model | None
) -> tuple[Opening, Membership | None]:
    kind = strategy_class(job.recipe)
    fixed = job.recipe.members or kind.at_sites(job.recipe).needs_every_site
    membership = Membership(federation, offers) if kind.uses_anchors and not fixed else None
    if not last:
        return open_run(federation, job, offers, earlier), membership
    briefing = last.opening.briefing.model_copy(update={"recipe": job.recipe})
    opening = last.opening.model_copy(update={"briefing": briefing})
    if membership:
        offers.check_anchors(job.recipe, briefing.classes, len(offers.sites))
        changed = membership.readmit(opening)
    else:
        now = open_run(federation, job, offers, None)
        changed = now.briefing.fingerprints != briefing.fingerprints
        opening = opening.model_copy(update={"censuses": now.censuses})
    if changed:
        raise InputError(
            f"{job.folder.path}: the sites or their recordings have changed since this run began. "
            "Restore them, or start a new run in another folder."
        )
    return opening, membership


def _continue_counts(federation: Federation, latest: Checkpoint) -> None:
    federation.left_out, federation.events = list(latest.left_out), list(latest.events)
    federation.exchanges += latest.exchanges
    federation.earlier_traffic = latest.traffic


def _starting_point(
    job: Job,
    opening: Opening,
    briefing: Briefing,
    federation: Federation,
    checkpoint: Checkpoint | None,
    earlier: Model | None,
) -> tuple[FaultStrategy, Checkpoint]:
    strategy = strategy_class(briefing.recipe)(briefing)
    strategy.cloud, strategy.sites = federation, federation.sites()
    strategy.holdings = {site: census.windows for site, census in opening.censuses.items()}
    if not checkpoint:
        if earlier and isinstance(strategy, Specialists):
            arrays = strategy.extending(earlier)
        else:
            arrays = strategy.initial_arrays()
        return strategy, Checkpoint(opening=opening, arrays=from_record(arrays))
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
    return strategy, checkpoint.model_copy(update={"opening": opening})


def _write_settings(job: Job, opening: Opening, strategy: FaultStrategy) -> None:
    asked = job.recipe.model_dump(exclude_none=True)
    networks = {each.model for each in job.recipe.with_members()} - {"lda", *TREES}
    libraries = ["flwr", "numpy", "scipy", *(["torch"] if networks else [])]
    versions = {"fedfault": __version__, "python": platform.python_version()}
    now = datetime.now(UTC).isoformat(timespec="seconds")
    job.folder.write_record(
        RunRecord(
            created=job.folder.record().created if job.resume else now,
            seed=job.seed,
            recipe=asked,
            extends=job.extends,
            versions=versions | {name: version(name) for name in libraries},
        )
    )
    plan = opening.briefing.plan
    agreed = {"sample_rate": plan.sample_rate, "window": plan.window, "rounds": strategy.rounds}
    job.folder.write("recipe.toml", tomli_w.dumps(asked | agreed))
