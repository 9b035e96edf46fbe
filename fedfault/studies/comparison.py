"""`study strategies` and `study models`: several methods on the same training and test rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import hypot
from statistics import fmean

from fedfault.errors import InputError
from fedfault.models.neural import NETWORKS
from fedfault.models.trees import TREES
from fedfault.reports.document import Document, Estimate, Line, Plot, Section, Table
from fedfault.signals.cache import Cache
from fedfault.signals.manifest import Row, read_manifest, spelling_key
from fedfault.storage import cache_home
from fedfault.strategies import BAYESIAN_STRATEGIES, STRATEGIES, strategy_class
from fedfault.strategies.recipe import read_recipe, resolve
from fedfault.studies.design import Design, Request, by_method
from fedfault.studies.material import Material, Stretch, fingerprint
from fedfault.studies.trial import Result, Trial

Method = tuple[str, list[str]]  # a recipe, and settings laid over the user's


def of_strategies(request: Request) -> Design:
    if request.strategy:
        raise InputError("This study compares strategies. Choose them with --only, not --strategy.")
    # What only a federated network can follow is taken back for the others.
    own = {name: ["model=lda", "alignment=none"] for name in ("blend", "exact")}
    own |= {
        "local": ["refit=false"],
        "anchors": ["refit=false"],
        "specialists": ["refit=false", "model=cnn1d"],
    }
    usual = [name for name in STRATEGIES if name not in BAYESIAN_STRATEGIES]  # they have a study
    methods = {name: (name, own.get(name, [])) for name in request.only or usual}
    return compare("strategies", request, methods)


def of_models(request: Request) -> Design:
    methods: dict[str, Method] = {}
    for name in request.only or (*NETWORKS, *TREES):
        strategy = "pooled" if name in TREES else request.strategy or "fedavg"
        methods[f"pooled {name}" if name in TREES else name] = (strategy, [f"model={name}"])
        if name not in TREES:  # a misspelt name is no finding, so it is refused at once
            recipe = resolve(read_recipe(strategy), [f"model={name}"], strategy)
            strategy_class(recipe).check(recipe)
    return compare("models", request, methods)


def compare(
    name: str,
    request: Request,
    methods: dict[str, Method],
    hold_out: bool = False,
    deal: Callable[[Sequence[Stretch], int], list[Row]] | None = None,
) -> Design:
    """Unless they `hold_out` windows of their own, the methods train on all but the test rows.

    With `deal`, the training rows get new sites for each seed.
    """
    rows = read_manifest(request.manifest, ["label"] if deal else ["label", "site"])
    given = read_manifest(request.test, ["label"]) if request.test else []
    given = [row for row in given or rows if row.split == "test"] or given
    recipe, *others = (
        resolve(read_recipe(each), request.settings, each) for each, _ in methods.values()
    )
    for key in ("window", "sample_rate", "channels"):
        if any(getattr(other, key) != getattr(recipe, key) for other in others):
            raise InputError(
                f"The recipes differ in {key}, so they would not be scored on the same windows. "
                f"Give all one {key} with --set, or compare them in separate studies."
            )
    material = Material.of(request.manifest, [row for row in rows if row.split != "test"], recipe)
    tested = Cache(cache_home()).extract(given, material.plan)
    material.require_apart(tested)

    data = {}
    for seed in range(request.seeds):
        if given:
            train, test = material.whole(), given
            rows = [replace(each.row, split="") for each in material.rows]
        else:
            train, kept = material.split(seed, lambda row: spelling_key(row.site))
            rows, test = [each.row() for each in train], [each.row() for each in kept]
        if deal:  # the test rows then belong to no site
            rows, test = deal(train, seed), [replace(row, site="") for row in test]
        data["", seed] = (rows, test)
    common = [*request.settings, *material.fixed_settings(), *([] if hold_out else ["holdout=0"])]
    trials = [
        Trial(method=method, seed=seed, strategy=strategy, settings=[*common, *settings])
        for seed in range(request.seeds)
        for method, (strategy, settings) in methods.items()
    ]
    tested_on = (
        "Scores count the windows of the given test rows."
        if given
        else f"Scores count the windows of a quarter of the data, split off anew for each seed "
        f"{material.split_kinds()}. They come from the training sites, so they flatter; for other "
        "machines, give --test."
    )
    summarise = partial(_summarise, f"{name} on {request.manifest.name}", tested_on)
    return Design(fingerprint([*material.rows, *tested]), data, trials, summarise)


def _summarise(title: str, tested_on: str, results: Sequence[Result]) -> Document:
    groups = by_method(results)
    f1 = {name: Estimate([each.overall.macro_f1 for each in runs]) for name, runs in groups.items()}
    ranked = {name: groups[name] for name in sorted(groups, key=lambda name: -f1[name].mean)}
    overall = Table(
        ["Method", "Accuracy", "Macro-F1", "Weighted F1", "MB sent", "Inference ms"],
        [
            [
                name,
                Estimate([each.overall.accuracy for each in runs]),
                f1[name],
                Estimate([each.overall.weighted_f1 for each in runs]),
                _megabytes(runs),
                f"{fmean(each.inference_ms for each in runs):.3f}",
            ]
            for name, runs in ranked.items()
        ],
    )
    by_class = {
        name: [{label: s.f1 for label, s in each.overall.per_class.items()} for each in runs]
        for name, runs in ranked.items()
    }
    by_site = {
        name: [{site: s.macro_f1 for site, s in each.per_site.items()} for each in runs]
        for name, runs in ranked.items()
    }
    sections = [
        Section(
            "Overall",
            "Mean ± standard deviation over the seeds. MB sent: by all sites together. Inference: "
            "from one window's features to its scores. With a model per site, each is scored on "
            "all test windows.",
            overall,
            on_terminal=True,
        ),
        Section(
            "Curves",
            "The global model on the test windows after each round, with the range over the "
            "seeds; a method of one round is a dashed line. No round is chosen by these curves.",
            plots=_curves(groups),
        ),
        Section("Per class", "Each class's F1.", _breakdown("Class", by_class)),
    ]
    if results[0].per_site:
        sections.append(
            Section("Per site", "Macro-F1 on its test windows.", _breakdown("Site", by_site))
        )
    federated = {name: f1[name] for name, runs in ranked.items() if runs[0].bytes_sent is not None}
    return Document(
        title, _headline(federated or {n: f1[n] for n in ranked}), [tested_on], sections
    )


def _headline(ranked: dict[str, Estimate]) -> str:
    (best, top), *others = ranked.items()
    ties = [
        name for name, f1 in others if top.mean - f1.mean <= hypot(top.spread or 0, f1.spread or 0)
    ]
    alike = "Within the spread of the seeds" if top.spread else "As good"
    close = f" {alike}: {', '.join(ties)}." if ties else ""
    return f"Choose {best}: macro-F1 {top}.{close}"


def _megabytes(runs: Sequence[Result]) -> str:
    sent = [each.bytes_sent for each in runs if each.bytes_sent is not None]
    return f"{fmean(sent) / 1e6:.1f}" if sent else "-"


def _breakdown(heading: str, scores: dict[str, list[dict[str, float]]]) -> Table:
    names = sorted({name for runs in scores.values() for run in runs for name in run})
    return Table(
        [heading, *scores],
        [
            [
                name,
                *(Estimate([run[name] for run in runs if name in run]) for runs in scores.values()),
            ]
            for name in names
        ],
    )


def _curves(groups: dict[str, list[Result]]) -> list[Plot]:
    last = max(2, *(len(runs[0].macro_f1_by_round) for runs in groups.values()))
    plots = []
    for label, field in (("Macro-F1", "macro_f1_by_round"), ("Accuracy", "accuracy_by_round")):
        lines = []
        for colour, (name, runs) in enumerate(groups.items()):
            curves = [getattr(each, field) for each in runs]
            if flat := len(curves[0]) == 1:
                curves = [curve * last for curve in curves]
            lines.append(Line(name, range(1, len(curves[0]) + 1), curves, colour, dashed=flat))
        plots.append(Plot(f"{label} by round", "Round", label, lines))
    return plots
