"""HTML pages: each one file that needs no network and runs no script."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedfault.diagnosis.metrics import MIXED_SHARE, RELIABLE_F1
from fedfault.diagnosis.run import Run
from fedfault.reports import findings, plots
from fedfault.reports.document import Document


def render(run: Run) -> str:
    metrics, record = run.metrics, run.folder.record()
    return _fill(
        "report.html.j2",
        title=record.recipe.get("title") or run.path.resolve().name,
        record=record,
        metrics=metrics,
        model=run.model,
        findings=findings,
        reliable=RELIABLE_F1,
        mixed_share=MIXED_SHARE,
        curves=plots.learning_curves(metrics.rounds),
        reliability=metrics.validation and plots.reliability(metrics.validation),
    )


def render_document(document: Document) -> str:
    return _fill("document.html.j2", title=document.title, document=document, plots=plots)


def _fill(template: str, **values: object) -> str:
    templates = Environment(
        loader=PackageLoader("fedfault.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["figure"] = findings.figure
    return templates.get_template(template).render(values)
