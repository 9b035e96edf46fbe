"""Runs a study's trials that have no result yet, and writes its findings."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from joblib import Parallel, cpu_count, delayed

from fedfault import progress
from fedfault.errors import InputError, suggest
from fedfault.reports.document import Document, Estimate
from fedfault.reports.page import render_document
from fedfault.signals.manifest import write_manifest
from fedfault.spreadsheet import to_csv
from fedfault.storage import require_empty, sole_writer, write_atomically
from fedfault.studies import bayesian, comparison, drift, heterogeneity, similarity, stackers
from fedfault.studies.design import Design, Request
from fedfault.studies.heterogeneity_findings import forgetting
from fedfault.studies.trial import Failure, Result, Trial, attempt, data_files, result_file

STUDY_FORMAT = 1
STUDIES = {
    "strategies": comparison.of_strategies,
    "models": comparison.of_models,
    "stackers": stackers.design,
    "similarity": similarity.design,
    "drift": drift.design,
    "bayesian": bayesian.design,
    "heterogeneity": heterogeneity.design,
}


@dataclass(frozen=True)
class Study:
    path: Path
    document: Document
    results: list[Result]
    failures: list[Failure]


def conduct(name: str, request: Request, folder: Path, jobs: int | None) -> Study:
    if name not in STUDIES:
        raise InputError(f"There is no study '{name}'. {suggest(name, STUDIES)}")
    if not (folder / "study.json").is_file():
        require_empty(folder)
    with progress.stage("Reading the recordings"):
        design = STUDIES[name](request)
    with sole_writer(folder):
        _begin(folder, name, request, design)
        outcomes = _outcomes(folder.absolute(), design, jobs or cpu_count())
        results = [each for each in outcomes if isinstance(each, Result)]
        failures = [each for each in outcomes if isinstance(each, Failure)]
        if not results:
            raise InputError(f"No method could be trained. The first said: {failures[0].reason}")
        document = design.summarise(results)
        missing = {f"Missing: {each.trial.method}. {each.reason}": None for each in failures}
        document = replace(document, notes=[*document.notes, *missing])
        write_atomically(folder / "results.csv", to_csv(_figures(results)))
        write_atomically(folder / "curves.csv", to_csv(_curves(results)))
        write_atomically(folder / "study.html", render_document(document))
    return Study(folder, document, results, failures)


def _begin(folder: Path, name: str, request: Request, design: Design) -> None:
    """A study may gain seeds and methods, but its data and settings are fixed."""
    identity = {
        "format": STUDY_FORMAT,
        "study": name,
        "recordings": design.fingerprint,
        "strategy": request.strategy,
        "settings": request.settings,
        **({"sites": request.sites} if request.sites else {}),
    }
    record, text = folder / "study.json", json.dumps(identity, indent=2)
    if record.exists() and record.read_text() != text:
        raise InputError(
            f"{folder}: holds another study, or one of other recordings or settings (see its "
            "study.json). Repeat that command to continue it, or choose another --out."
        )
    write_atomically(record, text)
    for (scenario, seed), sides in design.data.items():
        for file, rows in zip(data_files(folder, scenario, seed), sides, strict=True):
            write_manifest(file, rows)


def _outcomes(folder: Path, design: Design, jobs: int) -> list[Result | Failure]:
    outcomes: dict[str, Result | Failure] = {
        trial.name(): Result.model_validate_json(file.read_bytes())
        for trial in design.trials
        if (file := result_file(folder, trial)).exists()
    }
    pending: dict[str, list[Trial]] = {}
    for trial in (trial for trial in design.trials if trial.name() not in outcomes):
        pending.setdefault(trial.base().name(), []).append(trial)
    workers = Parallel(max(1, min(jobs, len(pending))), return_as="generator_unordered")
    with progress.bar("Trials", len(design.trials)) as set_done:
        set_done(len(outcomes))
        for done in workers(delayed(attempt)(folder, trials) for trials in pending.values()):
            outcomes |= {outcome.trial.name(): outcome for outcome in done}
            set_done(len(outcomes))
    return [outcomes[trial.name()] for trial in design.trials]


def _figures(results: Sequence[Result]) -> Iterator[Sequence[object]]:
    """A row per figure, with its mean and spread over the seeds, then each seed's value."""
    figures: dict[tuple[str, ...], dict[int, float]] = {}
    for result in results:
        cells = {("overall", "", "inference_ms"): result.inference_ms}
        if result.bytes_sent is not None:
            cells["overall", "", "bytes_sent"] = result.bytes_sent
        if (lost := forgetting(result)) is not None:
            cells["overall", "", "forgetting"] = lost
        for site, scores in {"": result.overall, **result.per_site}.items():
            for metric in ("accuracy", "macro_f1", "weighted_f1"):
                cells["site" if site else "overall", site, metric] = getattr(scores, metric)
        for measure, f1 in result.likeness.macro_f1.items() if result.likeness else ():
            cells["measure", measure, "macro_f1"] = f1
        if result.bayesian:
            cells["overall", "", "calibration_error"] = result.bayesian.calibration_error
            cells |= {("class", k, "auc"): roc.auc for k, roc in result.bayesian.roc.items()}
        for label, score in result.overall.per_class.items():
            for metric in ("precision", "recall", "f1"):
                cells["class", label, metric] = getattr(score, metric)
        trial = result.trial
        for place, value in cells.items():
            figures.setdefault((trial.scenario, trial.method, *place), {})[trial.seed] = value
    seeds = sorted({result.trial.seed for result in results})
    yield [
        "scenario",
        "method",
        "scope",
        "name",
        "metric",
        "mean",
        "sd",
        *(f"seed{n}" for n in seeds),
    ]
    for key, values in figures.items():
        estimate = Estimate(list(values.values()))
        yield [*key, estimate.mean, estimate.spread, *map(values.get, seeds)]


def _curves(results: Sequence[Result]) -> Iterator[Sequence[object]]:
    yield ["scenario", "method", "seed", "site", "round", "epoch", "accuracy", "macro_f1"]
    for result in results:
        key = (result.trial.scenario, result.trial.method, result.trial.seed)
        rounds = zip(result.accuracy_by_round, result.macro_f1_by_round, strict=True)
        yield from ([*key, "", number, "", *scores] for number, scores in enumerate(rounds, 1))
        edge = result.trial.follow.edge if result.trial.follow else ""
        yield from ([*key, edge, n, "", "", f1] for n, f1 in enumerate(result.followed, 1))
        for site, curve in result.accuracy_by_epoch.items():
            yield from ([*key, site, "", epoch, value, ""] for epoch, value in enumerate(curve, 1))
