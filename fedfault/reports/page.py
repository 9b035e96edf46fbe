"""HTML pages: each one file that needs no network and runs no script."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedfault.diagnosis.metrics import MIXED_SHARE, RELIABLE_F1
from fedfault.diagnosis.model import unwrapped
from fedfault.diagnosis.run import Run
from fedfault.models.site_networks import posteriors_in
from fedfault.reports import bayesian, findings, plots
from fedfault.reports.document import Document, Section


def render(run: Run) -> str:
    metrics, record = run.metrics, run.folder.record()
    return _fill(
        "report.html.j2",
        title=record.recipe.get("title") or run.path.resolve().name,
        record=record,
        metrics=metrics,
        model=run.model,
        findings=findings,
        plots=plots,
        sections=_bayesian_sections(run),
        reliable=RELIABLE_F1,
        mixed_share=MIXED_SHARE,
        curves=plots.learning_curves(metrics.rounds),
        reliability=metrics.validation and plots.reliability(metrics.validation),
    )


def _bayesian_sections(run: Run) -> list[Section]:
    if not run.metrics.bayesian:
        return []
    posteriors = posteriors_in(unwrapped(run.model.classifier)[0])
    whose = "the first site's model" if len(posteriors) > 1 else ""
    return bayesian.sections(run.metrics.bayesian, next(iter(posteriors), None), whose)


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
