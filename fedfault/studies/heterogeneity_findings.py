"""The tables and plots of `study heterogeneity`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fedfault.reports.document import Document, Estimate, Line, Plot, Section, Table
from fedfault.strategies.recipe import Recipe
from fedfault.studies.design import by_method
from fedfault.studies.scenarios import SCENARIOS
from fedfault.studies.trial import Result

Methods = dict[str, list[Result]]


def forgetting(result: Result) -> float | None:
    """How far a site's accuracy falls from the global model's by training locally for a round.

    The mean over the sites, in the round where that is largest.
    """
    rounds = len(result.accuracy_by_round)
    if not result.accuracy_by_epoch or result.bytes_sent is None or rounds < 2:
        return None
    curves = [curve for curve in result.accuracy_by_epoch.values() if len(curve) % rounds == 0]
    after = np.mean([np.reshape(curve, (rounds, -1))[:, -1] for curve in curves], axis=0)
    return float((np.array(result.accuracy_by_round[:-1]) - after[1:]).max())


def summarise(title: str, note: str, recipe: Recipe, results: Sequence[Result]) -> Document:
    scenarios = {
        scenario: methods
        for scenario in SCENARIOS
        if (methods := by_method([each for each in results if each.trial.scenario == scenario]))
    }
    names = list(by_method(results))
    sweep = [name for name in names if name.endswith(" epochs")]
    aligned = [name for name in names if name.startswith("aligned")]

    def table(columns: Mapping[str, Callable[[Methods], object]]) -> Table:
        rows = [
            [key, *(cell(each) for cell in columns.values())] for key, each in scenarios.items()
        ]
        return Table(["Scenario", *columns], rows)

    main = {
        "Pooled": _accuracy("pooled"),
        "Global": _accuracy("federated"),
        "Sites, federated": _sites_after_training,
        "Sites, alone": _accuracy("local"),
        "Report says": _resemblance,
    }
    remedies = {
        "Forgetting": _forgetting("federated"),
        "Forgetting, distilled": _forgetting("distillation"),
        "Global, distilled": _accuracy("distillation"),
        **{f"Global, {name}": _accuracy(name) for name in aligned},
    }
    epochs = {f"{recipe.local_epochs} epochs": _accuracy("federated")}
    epochs |= {name: _accuracy(name) for name in sweep}
    sections = [
        Section(
            "With and without federation",
            "Sites, federated: each site's own copy after its last local training. Report says: "
            "the scenario that a run's report names from the sites' sums.",
            table(main),
            on_terminal=True,
        ),
        Section(
            "Forgetting and remedies",
            "Forgetting: the accuracy that a site loses by training the global model for a round, "
            "as the mean over the sites in the worst round.",
            table(remedies),
            on_terminal=True,
        ),
        Section(
            "Local epochs per round",
            "The global model after the same epochs in all, in fewer rounds.",
            table(epochs),
            on_terminal=True,
        ),
    ]
    for scenario, methods in scenarios.items():
        plots = _plots(methods, recipe.local_epochs, sweep)
        sections.append(
            Section(
                f"{scenario}: {SCENARIOS[scenario]}",
                "Each thin line is a site, with the first seed.",
                plots=plots,
            )
        )
    return Document(title, _headline(scenarios), [note], sections)


def _accuracy(method: str) -> Callable[[Methods], Estimate]:
    return lambda methods: Estimate([each.overall.accuracy for each in methods.get(method, [])])


def _forgetting(method: str) -> Callable[[Methods], Estimate]:
    return lambda methods: Estimate(
        [lost for lost in map(forgetting, methods.get(method, [])) if lost is not None]
    )


def _sites_after_training(methods: Methods) -> Estimate:
    last = [
        [curve[-1] for curve in each.accuracy_by_epoch.values()]
        for each in methods.get("federated", [])
    ]
    return Estimate([float(np.mean(sites)) for sites in last])


def _resemblance(methods: Methods) -> str:
    votes = Counter(each.resembles for each in methods.get("federated", []) if each.resembles)
    return ", ".join(f"{name} ({count})" for name, count in votes.most_common()) or "-"


def _headline(scenarios: dict[str, Methods]) -> str:
    gains = {
        scenario: _accuracy("federated")(methods).mean - _accuracy("local")(methods).mean
        for scenario, methods in scenarios.items()
        if {"federated", "local"} <= set(methods)
    }
    if not gains:
        return "No scenario was measured both with and without federation."
    most, least = max(gains, key=gains.__getitem__), min(gains, key=gains.__getitem__)
    if most == least:
        return f"Federating changes accuracy by {gains[most]:+.2f} in the scenario {most}."
    return (
        f"Federating gains most in the scenario {most} ({gains[most]:+.2f} accuracy), "
        f"and least in {least} ({gains[least]:+.2f})."
    )


def _plots(methods: Methods, local_epochs: int, sweep: Sequence[str]) -> list[Plot]:
    def by_epoch(method: str, label: str, colour: int, thin: bool) -> list[Line]:
        curves = methods[method][0].accuracy_by_epoch.values() if method in methods else []
        return [Line(label, range(1, len(curve) + 1), [curve], colour, thin) for curve in curves]

    def by_round(method: str, label: str, colour: int) -> list[Line]:
        if method not in methods:
            return []
        runs = [each.accuracy_by_round for each in methods[method]]
        epochs = int(method.split()[0]) if method in sweep else local_epochs
        return [Line(label, range(epochs, epochs * len(runs[0]) + 1, epochs), runs, colour)]

    sites = by_epoch("local", "sites alone", 1, True) + by_epoch(
        "federated", "sites, federated", 0, True
    )
    sites += by_epoch("pooled", "pooled", 7, False) + by_round("federated", "global", 2)
    variants = by_round("federated", f"{local_epochs} epochs", 2)
    others = [name for name in methods if name not in ("pooled", "local", "federated")]
    for colour, name in enumerate(others, 3):
        variants += by_round(name, name, colour)
    return [
        Plot("After every local epoch", "Local epoch", "Accuracy", sites),
        Plot("The global model: the sweep and the remedies", "Local epoch", "Accuracy", variants),
    ]
