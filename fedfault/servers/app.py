"""The ServerApp: agree, train, validate, and write the run folder."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version

import tomli_w
from flwr.app import ConfigRecord, Context
from flwr.serverapp import Grid, ServerApp

from fedfault import progress
from fedfault.diagnosis.metrics import Metrics
from fedfault.diagnosis.model import Model
from fedfault.diagnosis.run_folder import RunRecord
from fedfault.diagnosis.scores import macro_f1
from fedfault.diagnosis.tally import TEMPERATURES, Tally
from fedfault.errors import InputError
from fedfault.servers.assessment import Assessment
from fedfault.servers.federation import Federation
from fedfault.servers.job import Job
from fedfault.servers.opening import Opening, open_run
from fedfault.servers.rounds import Checkpoint, run_rounds, with_score
from fedfault.strategies import strategy_class
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.payloads import Census, SiteValidation, from_record, to_record, unpacked
from fedfault.version import __version__

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    job = Job.of(context.run_config)
    with job.folder.writing():
        if not job.resume:
            job.folder.require_unused()  # again, now that no other run can slip in
        federation = Federation(grid, job.recipe.timeout)
        opening, censuses = open_run(federation, job)
        strategy, checkpoint = _starting_point(job, opening, federation)
        _write_settings(job, opening, strategy)
        checkpoint = run_rounds(strategy, federation, checkpoint, job.folder)
        job.folder.finish(*_validate(strategy, federation, checkpoint, censuses))


def _starting_point(
    job: Job, opening: Opening, federation: Federation
) -> tuple[FaultStrategy, Checkpoint]:
    if not (files := job.folder.checkpoints()):
        strategy = strategy_class(job.recipe)(opening.briefing)
        return strategy, Checkpoint(opening=opening, arrays=from_record(strategy.initial_arrays()))
    checkpoint = job.folder.read_checkpoint(files[-1], Checkpoint.from_bytes)
    briefing = checkpoint.opening.briefing.model_copy(update={"recipe": job.recipe})
    if briefing.fingerprints != opening.briefing.fingerprints:
        raise InputError(
            f"{job.folder.path}: the sites or their recordings have changed since this run began. "
            "Restore them, or start a new run in another folder."
        )
    strategy = strategy_class(job.recipe)(briefing)
    if strategy.rounds < len(checkpoint.history):
        raise InputError(
            f"{job.folder.path}: has done {len(checkpoint.history)} rounds already. "
            "Ask for at least as many."
        )
    federation.exchanges += checkpoint.exchanges
    for node, name in federation.names.items():
        federation.add_traffic(node, checkpoint.traffic[name])
    return strategy, checkpoint


def _write_settings(job: Job, opening: Opening, strategy: FaultStrategy) -> None:
    asked = job.recipe.model_dump(exclude_none=True)
    libraries = ["flwr", "numpy", "scipy", *(["torch"] if job.recipe.model != "lda" else [])]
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


def _validate(
    strategy: FaultStrategy,
    federation: Federation,
    checkpoint: Checkpoint,
    censuses: dict[int, Census],
) -> tuple[Model, Metrics]:
    briefing, recipe, arrays = strategy.briefing, strategy.recipe, to_record(checkpoint.arrays)
    with progress.stage("Validating"):
        messages = strategy.configure_evaluate(strategy.rounds, arrays, ConfigRecord(), federation)
        replies = federation.send_and_receive(messages)
    results = [unpacked(reply.content, SiteValidation) for reply in replies]
    assessment = Assessment(briefing, [censuses[node] for node in federation.members], results)
    positions = {node: position for position, node in enumerate(federation.members)}
    held_out = Tally.total([result.federated for result in results])
    assert briefing.scaler
    model = Model(
        classes=briefing.classes,
        plan=briefing.plan,
        scaler=briefing.scaler,
        classifier=strategy.classifier(arrays),
        temperature=TEMPERATURES[assessment.tally.best],
        review_below=recipe.review_below,
        levels=checkpoint.opening.levels,
        distance_limit=assessment.tally.distance_limit(),
    )
    return model, Metrics(
        strategy=recipe.strategy,
        model=recipe.model,
        classes=briefing.classes,
        healthy=assessment.healthy,
        not_validated=assessment.not_validated(),
        validation=assessment.validation(),
        sites=[
            assessment.site(name, positions.get(node), censuses[node], federation.traffic(node))
            for node, name in federation.names.items()
        ],
        rounds=with_score(checkpoint.history, macro_f1(held_out.confusion)),
        exchanges=federation.exchanges,
    )
