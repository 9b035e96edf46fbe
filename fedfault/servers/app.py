"""The ServerApp: agree, train, validate, and write the run folder."""

from pathlib import Path

import tomli_w
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedfault import progress
from fedfault.diagnosis.run_folder import RunFolder
from fedfault.parallel import one_blas_thread
from fedfault.servers.conclusion import conclude
from fedfault.servers.federation import Federation
from fedfault.servers.job import Job
from fedfault.servers.offers import gather_offers
from fedfault.servers.opening import Opening
from fedfault.servers.rounds import run_rounds
from fedfault.servers.start import continue_counts, last_checkpoints, meet, starting_point
from fedfault.storage import sole_writer
from fedfault.strategies.base import FaultStrategy

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    job = Job.of(context.run_config)
    with sole_writer(job.folder.path), one_blas_thread():
        if not job.resume:
            job.folder.require_unused()  # again, now that no other run can slip in
        federation = Federation(grid, job.recipe.timeout, job.without)
        stored = last_checkpoints(job)
        earlier = RunFolder(Path(job.extends)).model() if job.extends and not stored else None
        with progress.stage("Reading the sites' recordings"):
            offers = gather_offers(federation, job, patient=not stored)
        opening, membership = meet(federation, job, offers, stored.get(1), earlier)
        if stored:
            continue_counts(federation, max(stored.values(), key=lambda each: each.exchanges))
        starts = [
            starting_point(job, opening, briefing, federation, stored.get(number), earlier)
            for number, briefing in enumerate(opening.briefing.of_members(), 1)
        ]
        if not (job.resume and stored):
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


def _write_settings(job: Job, opening: Opening, strategy: FaultStrategy) -> None:
    job.folder.write_record(record := job.record())
    plan = opening.briefing.plan
    agreed = {"sample_rate": plan.sample_rate, "window": plan.window, "rounds": strategy.rounds}
    job.folder.write("recipe.toml", tomli_w.dumps(record.recipe | agreed))
