"""`study similarity`: the seven measures, on the same frozen encoder and prototypes."""

from collections.abc import Sequence
from dataclasses import replace

from fedfault.errors import InputError
from fedfault.reports import plots
from fedfault.reports.document import Document, Estimate, Picture, Section, Table
from fedfault.strategies.recipe import read_recipe, resolve
from fedfault.studies.comparison import compare
from fedfault.studies.design import Design, Request
from fedfault.studies.likeness import Likeness
from fedfault.studies.trial import Result


def design(request: Request) -> Design:
    strategy = request.strategy or "anchors"
    if (
        request.only
        or not resolve(read_recipe(strategy), request.settings, strategy).follows_arrivals
    ):
        raise InputError(
            "This study tries all measures on a network of anchors, and takes no --only."
        )
    plain = compare("similarity", request, {"the network itself": (strategy, ["stacker=none"])})
    trials = [trial.model_copy(update={"similarities": True}) for trial in plain.trials]
    return replace(plain, trials=trials, summarise=lambda r: _summarise(plain.summarise(r), r))


def _summarise(plain: Document, results: Sequence[Result]) -> Document:
    found = [each.likeness for each in results if each.likeness]
    f1 = {name: Estimate([each.macro_f1[name] for each in found]) for name in found[0].macro_f1}
    ranked = sorted(f1, key=lambda name: -f1[name].mean)
    rows = [
        [
            name,
            f1[name],
            Estimate([each.caught[name] for each in found if name in each.caught]),
            Estimate([each.false_alarms[name] for each in found if name in each.false_alarms]),
        ]
        for name in ranked
    ]
    rows.append([results[0].trial.method, Estimate([r.overall.macro_f1 for r in results]), "", ""])
    sections = [
        Section(
            "Measures",
            "Each test window gets the class of its nearest prototype, and is anomalous if that is "
            "not the healthy one. Mean ± standard deviation over the seeds.",
            Table(["Measure", "Macro-F1", "Faults anomalous", "Healthy anomalous"], rows),
            on_terminal=True,
        ),
        Section(
            "The embeddings",
            "t-SNE of test windows, first seed. Stars are the classes' prototypes.",
            pictures=[_map(found[0])],
        ),
    ]
    return replace(
        plain,
        headline=f"Choose similarity={ranked[0]}: macro-F1 {f1[ranked[0]]}.",
        sections=sections,
    )


def _map(found: Likeness) -> Picture:
    with plots.drawing("", "") as picture:
        axes, legend = picture.axes, {}
        for n, (label, points) in enumerate(found.points.items()):
            colour, (x, y) = plots.colour_of(n), zip(*points, strict=True)
            legend[label] = axes.scatter(x, y, s=8, color=colour, lw=0)
            if label in found.prototypes:
                axes.scatter(
                    *found.prototypes[label], s=120, color=colour, marker="*", ec="black", zorder=3
                )
        axes.set(xticks=[], yticks=[])
        plots.legend_below(axes, legend)
    return Picture("t-SNE", picture.svg)
