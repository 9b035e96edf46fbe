"""The tables and plots of `study bayesian`."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from fedfault.reports import bayesian
from fedfault.reports.document import Document, Estimate, Line, Plot, Section, Table
from fedfault.studies.design import by_method
from fedfault.studies.trial import BayesianResult, Result


def findings(plain: Document, results: Sequence[Result], sites: str) -> Document:
    groups = by_method(results)
    found = {name: [r.bayesian for r in runs if r.bayesian] for name, runs in groups.items()}
    first = {name: runs[0] for name, runs in found.items() if runs}
    classes = sorted({label for runs in found.values() for run in runs for label in run.roc})
    auc = [
        [
            label,
            *(
                Estimate([r.roc[label].auc for r in runs if label in r.roc])
                for runs in found.values()
            ),
        ]
        for label in classes
    ]
    hops = [
        [
            name,
            Estimate([run.calibration_error for run in runs]),
            f"{median(sizes):,.0f}"
            if (sizes := [hop.bytes for r in runs for hop in r.hops])
            else "-",
        ]
        for name, runs in found.items()
    ]
    overall, *tables = (section for section in plain.sections if not section.plots)
    lead, example = next(iter(first.items()))
    sections = [
        overall,
        Section(
            "Calibration and bytes per hop",
            "The expected calibration error on the test windows. Nothing is held out here, so the "
            "models are not calibrated as a run's would be. The median hop, sealed.",
            Table(["Method", "Calibration error", "Bytes per hop"], hops),
            plots=[
                Plot("Calibration, first seed", "Tenth of confidence", "Right", _reliability(first))
            ],
            on_terminal=True,
        ),
        Section(
            "Accuracy by epoch",
            "Of each site's own copy on the test windows, with the range over the seeds.",
            plots=_curves(groups),
        ),
        Section(
            "ROC and AUC",
            "Each class against the rest. The curves are the first seed's.",
            Table(["Class", *found], auc),
            pictures=[bayesian.roc_plot(name, run.roc) for name, run in first.items() if run.roc],
        ),
        Section(
            "Intervals",
            "For each class's test windows, the mean probability given to it, within its mean 95 % "
            "interval. First seed.",
            pictures=[bayesian.interval_plot(name, run.intervals) for name, run in first.items()],
        ),
        Section(
            "Channels",
            f"As {lead} found them, first seed.",
            bayesian.channel_table(example.channels),
        ),
        *tables,
        bayesian.weights_section({k: np.array(v) for k, v in example.maps.items()}, lead),
    ]
    return replace(plain, notes=[*plain.notes, f"The sites are {sites}."], sections=sections)


def _reliability(first: dict[str, BayesianResult]) -> list[Line]:
    lines = []
    for colour, (name, run) in enumerate(first.items()):
        filled = {
            n: right / (wrong + right)
            for n, (wrong, right) in enumerate(run.reliability, 1)
            if wrong + right
        }
        lines.append(Line(name, list(filled), [list(filled.values())], colour))
    return lines


def _curves(groups: dict[str, list[Result]]) -> list[Plot]:
    plots = []
    for site in sorted({s for runs in groups.values() for r in runs for s in r.accuracy_by_epoch}):
        lines = []
        for colour, (name, runs) in enumerate(groups.items()):
            if curves := [
                run.accuracy_by_epoch[site] for run in runs if site in run.accuracy_by_epoch
            ]:
                epochs = min(map(len, curves))
                lines.append(Line(name, range(1, epochs + 1), [c[:epochs] for c in curves], colour))
        plots.append(Plot(site, "Epoch", "Accuracy", lines))
    return plots
