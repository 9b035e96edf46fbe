"""Results as the terminal shows them."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedfault.api.inspection import ManifestSummary, RecordingSummary
from fedfault.diagnosis.evaluation import Evaluation
from fedfault.diagnosis.metrics import SiteMetrics
from fedfault.diagnosis.model import Verdict
from fedfault.diagnosis.run import Run
from fedfault.errors import printable
from fedfault.models.site_networks import Withheld
from fedfault.reports import findings
from fedfault.reports.findings import figure
from fedfault.signals.preflight import in_words
from fedfault.spreadsheet import to_csv

if TYPE_CHECKING:
    from fedfault.api.demonstration import Demo
    from fedfault.studies.conduct import Study

_GAINS_SHOWN = 4  # the report has them all


def say(text: str = "", style: str = "") -> None:
    Console().print(Text(printable(text), style), soft_wrap=True)


def table_of(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        table.add_column(Text(printable(heading)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    return table


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    console = Console()
    if not console.is_terminal:  # in a pipe or a log, a row stays on one line
        console.width = 10_000
    console.print(table_of(headings, rows))


def show_run(run: Run) -> None:
    metrics = run.metrics
    say(findings.headline(metrics), "bold")
    say()
    if sites := findings.by_name(metrics):
        show_table(
            ["Site", "Alone", "Federated", "Left out", "Verdict", "Faults gained (F1)"],
            [
                (
                    site.name,
                    *map(figure, (site.alone, site.federated, findings.left_out(metrics, site))),
                    site.outcome,
                    _gains(site),
                )
                for site in sites
            ],
        )
    elif scores := metrics.validation:
        where = "at sites left out" if scores.basis == "unseen_site" else "on held-out windows"
        say(f"Macro-F1 {figure(scores.macro_f1)} over all sites, {where}.")
    say()
    if metrics.anchors:
        rows = [
            (each.name, each.status, figure(each.macro_f1), ", ".join(each.classes or each.edges))
            for each in metrics.anchors
        ]
        show_table(["Anchor", "Status", "Macro-F1", "Aggregates"], rows)
        say()
    if metrics.bayesian and len(channels := metrics.bayesian.channels) > 1:
        ranked = sorted(channels, key=lambda each: -each.evidence)[:_GAINS_SHOWN]
        say(f"Channels by evidence: {', '.join(f'{c.name} ({c.evidence:.0%})' for c in ranked)}.")
    if isinstance(run.model.classifier, Withheld):
        say(f"Only the sites have the model: {run.folder.site_state / run.model.classifier.folder}")
    if metrics.stacking:
        say(findings.stacking_verdict(metrics.stacking))
    for note in findings.basis_notes(metrics):
        say(note, "dim")
    for note in findings.cautions(metrics):
        say(note, "yellow")
    plan = run.model.plan
    say(f"Windows of {plan.window} samples at {plan.sample_rate:g} Hz.", "dim")
    say(f"Report: {run.path / 'report.html'}")


def _gains(site: SiteMetrics) -> str:
    ranked = findings.best_first(site.gained)
    shown = [findings.gain(label, f1) for label, f1 in ranked[:_GAINS_SHOWN]]
    rest = f" and {len(ranked) - len(shown)} more" if len(ranked) > len(shown) else ""
    return ", ".join(shown) + rest or "none"


def show_demo(demo: Demo) -> None:
    say("All recordings in this demo are synthetic.", "bold")
    show_run(demo.run)
    say()
    say(
        f"Diagnosed {demo.evaluation.clips} new synthetic recordings, with every fault at every "
        f"plant: {demo.evaluation.accuracy:.0%} right, macro-F1 {demo.evaluation.macro_f1:.2f}."
    )
    say(f"For each verdict, run: fedfault predict {demo.run.path} {demo.manifests.later}")
    say()
    say("In a second run, five plants train under two anchors, and one changes its duty.", "bold")
    for event in demo.migration.metrics.events:
        say(f"Round {event.round}: {event.text}")
    say(f"Report: {demo.migration.path / 'report.html'}")


def show_study(study: Study) -> None:
    say(study.document.headline, "bold")
    for section in study.document.sections:
        if section.on_terminal and section.table:
            say(f"\n{section.title}", "bold")
            show_table(section.table.headings, section.table.rows)
    say()
    for note in study.document.notes:
        say(note, "dim")
    say(f"Plots and all figures: {study.path / 'study.html'}, {study.path / 'results.csv'}")


def show_verdicts(verdicts: Sequence[Verdict], output: str) -> None:
    columns = ["path", "label", "confidence", "review", "reason"]
    if output == "json":
        print(json.dumps([verdict.model_dump(exclude_none=True) for verdict in verdicts], indent=2))
        return
    digits, words = (4, ("false", "true")) if output == "csv" else (2, ("", "yes"))
    rows = [
        [each.path, each.label, f"{each.confidence:.{digits}f}", words[each.review], each.reason]
        for each in verdicts
    ]
    spans = [each.intervals for each in verdicts if each.intervals]
    if output == "csv":
        columns += [f"{k} {field}" for own in spans[:1] for k in own for field, _ in own[k]]
        for row, own in zip(rows, spans, strict=False):
            row += [f"{value:.4f}" for interval in own.values() for _, value in interval]
        print(to_csv([columns, *rows]), end="")
        return
    columns[3:3] = ["deviation", "95 % interval"] if spans else []
    for row, own in zip(rows, spans, strict=False):
        span = own[row[1]]
        row[3:3] = [figure(span.deviation), f"{figure(span.low)} to {figure(span.high)}"]
    show_table([column.capitalize() for column in columns], rows)


def show_evaluation(result: Evaluation) -> None:
    say(
        f"{result.clips} clips: accuracy {result.accuracy:.3f}, macro-F1 {result.macro_f1:.3f}, "
        f"weighted F1 {result.weighted_f1:.3f}, calibration error {result.calibration_error:.3f}, "
        f"{result.review_share:.0%} marked for review.",
        "bold",
    )
    if result.unknown_labels:
        say(f"Unknown to the model, so counted as wrong: {', '.join(result.unknown_labels)}.")
    say()
    show_table(
        ["Class", "Clips", "Precision", "Recall", "F1"],
        [
            (label, score.support, *map(figure, (score.precision, score.recall, score.f1)))
            for label, score in result.per_class.items()
        ],
    )
    if result.per_site:
        say()
        show_table(
            ["Site", "Accuracy", "Macro-F1", "Weighted F1"],
            [
                (site, *map(figure, (score.accuracy, score.macro_f1, score.weighted_f1)))
                for site, score in result.per_site.items()
            ],
        )


def show_summary(summary: RecordingSummary | ManifestSummary) -> None:
    if isinstance(summary, ManifestSummary):
        show_table(
            ["Site", "Rows", "Seconds", "Hz", "Channels", "Labels (rows, seconds)"],
            [
                (
                    site.name or "-",
                    site.rows,
                    f"{site.seconds:.1f}",
                    ", ".join(f"{rate:g}" for rate in site.sample_rates),
                    " | ".join(", ".join(layout) for layout in site.channels),
                    ", ".join(
                        f"{label} ({rows}, {site.label_seconds[label]:.4g})"
                        for label, rows in site.labels.items()
                    ),
                )
                for site in summary.sites
            ],
        )
        say()
        if summary.ignored_columns:
            say(f"Columns that are ignored: {', '.join(summary.ignored_columns)}.")
        for finding in summary.findings:
            say(in_words(finding), "yellow")
        if not summary.findings:
            say("Nothing was found that would spoil a model.")
        return
    if rate := summary.sample_rate:
        timing = f"at {rate:g} Hz ({summary.samples / rate:.4g} s)"
    else:
        timing = f"at an unknown rate, as {summary.rate_doubt or 'the file states none'}"
    say(f"{summary.samples} samples {timing}{f', {summary.rpm:g} rpm' if summary.rpm else ''}")
    if summary.time_fault and summary.time_fault != summary.rate_doubt:
        say(f"Beware: {summary.time_fault}.", "yellow")
    show_table(
        ["Channel", "Unit", "Mean", "Std"],
        [(c.name, c.unit or "", f"{c.mean:.6g}", f"{c.std:.6g}") for c in summary.channels],
    )
