"""report.html: one file that needs no network and runs no script."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedfault.diagnosis.metrics import RELIABLE_F1
from fedfault.diagnosis.run import Run
from fedfault.reports import findings, plots


def render(run: Run) -> str:
    templates = Environment(
        loader=PackageLoader("fedfault.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["figure"] = findings.figure
    metrics = run.metrics
    return templates.get_template("report.html.j2").render(
        name=run.path.resolve().name,
        record=run.folder.record(),
        metrics=metrics,
        model=run.model,
        findings=findings,
        reliable=RELIABLE_F1,
        curves=plots.learning_curves(metrics.rounds),
        reliability=metrics.validation and plots.reliability(metrics.validation),
    )
