"""One method, trained once through the same app as any run, and scored on the test windows."""

import inspect
import shutil
from collections.abc import Sequence
from pathlib import Path

from fedfault.codec import Payload
from fedfault.diagnosis.beliefs import BayesianMetrics
from fedfault.diagnosis.metrics import Event, Scenario
from fedfault.diagnosis.run import Run
from fedfault.diagnosis.scores import Scores
from fedfault.errors import InputError, RunError
from fedfault.models.site_networks import Withheld, posteriors_in
from fedfault.plugins import is_import_path, load_class
from fedfault.reports.bayesian import layer_maps
from fedfault.runtime.launch import launch
from fedfault.servers.federation import events_unlogged
from fedfault.servers.rounds import Checkpoint
from fedfault.signals.cache import key_of
from fedfault.signals.features import columns_of
from fedfault.signals.manifest import read_manifest
from fedfault.storage import write_atomically
from fedfault.strategies import strategy_class
from fedfault.strategies.local_round import LocalRound, after_epoch
from fedfault.strategies.payloads import to_record
from fedfault.strategies.recipe import Recipe, read_recipe, resolve
from fedfault.strategies.tiers.anchors import Anchors
from fedfault.studies.exam import Exam
from fedfault.studies.likeness import Likeness, likeness
from fedfault.version import __version__


class Follow(Payload):
    """An edge whose anchor's model is scored each round, under the edge's condition."""

    edge: str
    conditions: list[str]  # before the change, and from it on
    change: int


class Trial(Payload):
    method: str
    scenario: str = ""
    seed: int
    strategy: str
    settings: list[str]
    watch_epochs: bool = False
    follow: Follow | None = None
    similarities: bool = False
    restacks: int = 0  # how many of the last settings concern only the stacking stage

    def recipe(self) -> Recipe:
        return resolve(read_recipe(self.strategy), self.settings, self.strategy)

    def base(self) -> Trial:
        """Trials that differ only in their stacker share one run, and so the very same members."""
        if not self.restacks:
            return self
        return self.model_copy(update={"method": "", "settings": self.settings[: -self.restacks]})

    def name(self) -> str:
        """Of its folder; it changes with the recipe's file, a plug-in's, and the version too."""
        recipe = self.recipe()
        plugins = filter(is_import_path, (recipe.strategy, recipe.model, recipe.wrapper or ""))
        sources = [Path(inspect.getfile(load_class(each, object))).read_bytes() for each in plugins]
        return key_of(self.model_dump_json(), recipe.model_dump_json(), sources, __version__)[:12]


class BayesianResult(BayesianMetrics):
    """With ROC and intervals on the test windows."""

    reliability: list[tuple[int, int]]  # wrong and right windows per tenth of confidence
    calibration_error: float
    maps: dict[str, list[list[float]]]


class Result(Payload):
    trial: Trial
    overall: Scores
    per_site: dict[str, Scores]
    accuracy_by_round: list[float]
    macro_f1_by_round: list[float]
    accuracy_by_epoch: dict[str, list[float]]  # of each site's own copy
    bytes_sent: int | None  # by all sites together; None for a baseline
    inference_ms: float
    resembles: Scenario | None
    stack_helps: bool | None = None  # by the run's own validation
    bayesian: BayesianResult | None = None
    likeness: Likeness | None = None
    followed: list[float] = []
    events: list[Event] = []


class Failure(Payload):
    trial: Trial
    reason: str


def data_files(folder: Path, scenario: str, seed: int) -> tuple[Path, Path]:
    """The manifests of the training and the test rows."""
    stem = folder / "data" / "-".join(filter(None, [scenario, f"seed{seed}"]))
    return Path(f"{stem}-train.csv"), Path(f"{stem}-test.csv")


def result_file(folder: Path, trial: Trial) -> Path:
    return folder / "results" / f"{trial.name()}.json"


def attempt(folder: Path, trials: Sequence[Trial]) -> list[Result | Failure]:
    """Trials of one base. A method that refuses these features, or diverges, ends only itself."""
    outcomes: list[Result | Failure] = []
    for trial in trials:
        try:
            outcomes.append(_run(folder, trial))
            write_atomically(result_file(folder, trial), outcomes[-1].model_dump_json())
        except (InputError, RunError) as error:
            outcomes.append(Failure(trial=trial, reason=str(error)))
    if any(isinstance(outcome, Result) for outcome in outcomes):
        shutil.rmtree(folder / "runs" / trials[0].base().name())
    return outcomes


def _run(folder: Path, trial: Trial) -> Result:
    train, test = data_files(folder, trial.scenario, trial.seed)
    test_rows, out = read_manifest(test), folder / "runs" / trial.base().name()
    epochs: dict[str, list[float]] = {}
    exams: list[Exam] = []

    def watch(local: LocalRound) -> None:
        if not exams:
            exams.append(Exam(test_rows, local.briefing))
        epochs.setdefault(local.site.name, []).append(exams[0].accuracy(local.network.scores))

    if trial.watch_epochs and out.exists():  # what was watched is in no checkpoint
        shutil.rmtree(out)
    token = after_epoch.set(watch if trial.watch_epochs else None)
    try:
        with events_unlogged():
            launch(train, out, trial.strategy, trial.settings, trial.seed, resume=True)
    finally:
        after_epoch.reset(token)

    run, by_round, followed = Run(out), [], []
    for file in run.folder.checkpoints():
        checkpoint = run.folder.read_checkpoint(file, Checkpoint.from_bytes)
        briefing = checkpoint.opening.briefing
        exams = exams or [Exam(test_rows, briefing)]
        strategy = strategy_class(briefing.recipe)(briefing)
        strategy.sites = dict(enumerate(checkpoint.opening.sites))
        own = strategy.classifier(to_record(checkpoint.arrays))
        if not isinstance(own, Withheld):  # a ring's model is in no checkpoint
            columns = columns_of(briefing.plan, briefing.recipe.features)
            by_round.append(exams[0].overall(own, columns))
        if (follow := trial.follow) and isinstance(strategy, Anchors):
            condition = follow.conditions[len(checkpoint.history) >= follow.change]
            model = strategy.model_of(follow.edge, to_record(checkpoint.arrays))
            followed.append(exams[0].under(condition, model) if model else 0)
    prototypes = run.model.prototypes
    if trial.similarities and not prototypes:
        raise InputError(f"{briefing.recipe.model} has no last linear layer, and so no embedding.")
    classifier, metrics = run.model.classifier, run.metrics
    stacking, overall = metrics.stacking, exams[0].overall(classifier)
    by_round = by_round or [overall]
    return Result(
        trial=trial,
        overall=overall,
        per_site=exams[0].per_site(classifier),
        accuracy_by_round=[scores.accuracy for scores in by_round],
        macro_f1_by_round=[scores.macro_f1 for scores in by_round],
        accuracy_by_epoch=epochs,
        bytes_sent=None if strategy.simulation_only else sum(s.traffic.sent for s in metrics.sites),
        inference_ms=exams[0].milliseconds(classifier),
        stack_helps=stacking.helps if stacking and stacking.stacker else None,
        bayesian=_bayesian(run, exams[0]),
        likeness=likeness(prototypes, exams[0], metrics.healthy, trial.seed)
        if trial.similarities and prototypes
        else None,
        followed=followed,
        events=metrics.events,
        resembles=metrics.heterogeneity.scenario if metrics.heterogeneity else None,
    )


def _bayesian(run: Run, exam: Exam) -> BayesianResult | None:
    posteriors, found = posteriors_in(run.model.classifier), run.metrics.bayesian
    if not (posteriors and found):
        return None
    beliefs, reliability, error = exam.beliefs(posteriors)
    roc, intervals = beliefs.by_class(run.model.classes)
    return BayesianResult(
        **dict(found) | {"roc": roc, "intervals": intervals},
        reliability=reliability.tolist(),
        calibration_error=error,
        maps={k: v.astype(float).round(4).tolist() for k, v in layer_maps(posteriors[0]).items()},
    )
