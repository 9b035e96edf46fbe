"""A run's metrics in words, for the report and the terminal alike."""

from collections import Counter
from collections.abc import Iterable, Mapping

from fedfault.diagnosis.metrics import (
    CLEAR_LOSS_AT_HOME,
    RELIABLE_F1,
    Metrics,
    Scenario,
    SiteMetrics,
    Stacking,
)

SCENARIOS: dict[Scenario, tuple[str, str]] = {
    "alike": (
        "one condition, ample data",
        "The sites' recordings are alike and each has enough of them, so a site alone would come "
        "close. Expect federating to add little; any strategy will do.",
    ),
    "uneven": (
        "one condition, uneven data",
        "The sites work alike but hold different faults, or few recordings. Federating gains most "
        "here. A network forgets other sites' faults as it trains locally, so use the default, or "
        "few local epochs a round.",
    ),
    "mixed_between": (
        "a different condition at each site",
        "The same class looks different from site to site. Federating widens the conditions that "
        "the model knows, but trust it less at a site unlike all of these. With a network, keep "
        "local epochs few, and try alignment=site.",
    ),
    "mixed_within": (
        "several conditions within a site",
        "The same class looks different even within one site, so a site alone does poorly. "
        "Record every fault under every condition; with a network, give the manifest a condition "
        "column and try alignment=condition.",
    ),
}


def figure(score: float | None) -> str:
    return "-" if score is None else f"{score:.2f}"


def gain(label: str, f1: float | None) -> str:
    return f"{label} ({'not validated' if f1 is None else figure(f1)})"


def best_first(gained: Mapping[str, float | None]) -> list[tuple[str, float | None]]:
    return sorted(gained.items(), key=lambda item: 1 if item[1] is None else -item[1])


def headline(metrics: Metrics) -> str:
    sites = metrics.sites
    if sites[0].outcome == "baseline":
        return (
            f"A baseline ({metrics.strategy}, {metrics.model}), so there is no federation to judge."
        )
    if all(site.outcome == "kept at the site" for site in sites):
        return f"{len(sites)} sites trained one model. Each has its own verdict, in its own report."
    if len(sites) == 1 and not metrics.local:
        return "One site trained alone, so there is no federation to judge."
    outcomes = Counter[str](site.outcome for site in sites)
    phrases = {
        "helps": "helps",
        "mixed": "both gains and loses at",
        "doubtful": "is of doubtful use at",
        "hurts": "scores lower at",
        "no clear change": "changes little at",
        "not validated": "could not be judged at",
        "kept at the site": "is judged in the own reports of",
    }
    if metrics.local:
        return f"Federating {phrases[sites[0].outcome]} {sites[0].name}."
    if len(outcomes) == 1:
        return f"Federating {phrases[sites[0].outcome]} all {len(sites)} sites."
    first, *rest = [f"{words} {outcomes[key]}" for key, words in phrases.items() if outcomes[key]]
    return f"Federating {first} of {len(sites)} sites." + (
        f" It {'; '.join(rest)}." if rest else ""
    )


def by_name(metrics: Metrics) -> list[SiteMetrics]:
    """The sites whose policies let their counts and scores be shown."""
    return [site for site in metrics.sites if site.outcome != "kept at the site"]


def basis_notes(metrics: Metrics) -> list[str]:
    """What "alone" and "federated" were measured on."""
    unseen = [site.name for site in metrics.sites if site.basis == "unseen_site"]
    held_out = [site.name for site in by_name(metrics) if site.basis == "held_out"]
    notes = []
    if metrics.sites[0].outcome == "baseline":
        return ["In place of a federated score stands the baseline's macro-F1 on held-out windows."]
    if unseen:
        notes.append(
            "Alone and federated: macro-F1 on the classes that the site holds, measured at other "
            "sites, which neither model had seen. Left out: on the site's own recordings, of a "
            "federated model that had not seen it."
        )
    if held_out:
        notes.append(
            f"{f'At {_some(held_out)}: ' if unseen else 'Alone and federated: '}macro-F1 on the "
            "site's own held-out windows. These resemble its training data, so they flatter, the "
            "site alone most of all. A site with one class has no score alone."
        )
    return notes


def stacking_verdict(stacking: Stacking) -> str:
    if stacking.kept:
        gain = "as it helps" if stacking.helps else "as the recipe says, though it may not help"
        return f"The model is the {stacking.stacker} stack, {gain}: {stacking.reason}."
    without = "The stack is not used" if stacking.stack is not None else "There is no stack"
    return f"The model is the best member ({stacking.best_member}). {without}: {stacking.reason}."


def left_out(metrics: Metrics, site: SiteMetrics) -> float | None:
    """The score on a site's recordings of a model that never saw them, where there is one."""
    unseen = metrics.validation and metrics.validation.basis == "unseen_site"
    return site.own_recordings if unseen else None


def cautions(metrics: Metrics, most: int = 4) -> list[str]:
    """What limits the figures, naming at `most` that many cases of each kind."""
    notes = []
    absences: dict[tuple[str, str], list[str]] = {}
    for each in metrics.left_out:
        when = f"round {each.round}" if each.round else "validation"
        absences.setdefault((each.site, each.reason), []).append(when)
    for (site, reason), times in absences.items():
        notes.append(f"{site} was left out of {_some(times, most)}: {reason}.")
    if lost := [anchor.name for anchor in metrics.anchors if anchor.status == "lost"]:
        notes.append(f"Anchors lost during the run: {_some(lost, most)}.")
    for kind, words in (
        ("alarm", "Inspect the machines"),
        ("held", "A condition that no anchor knows"),
    ):
        if edges := [*dict.fromkeys(each.node for each in metrics.events if each.kind == kind)]:
            notes.append(
                f"{words}, as new recordings labelled healthy have drifted: {_some(edges, most)}."
            )
    losing = [
        f"{site.name} ({site.change_at_home:+.2f})"
        for site in metrics.sites
        if site.basis == "unseen_site" and (site.change_at_home or 0) < -CLEAR_LOSS_AT_HOME
    ]
    if losing:
        notes.append(
            f"Worse than the site alone on its own held-out windows: {_some(losing, most)}."
        )
    if doubtful := [site.name for site in metrics.sites if site.outcome == "doubtful"]:
        notes.append(
            f"Doubtful, as the score on their own recordings is low: {_some(doubtful, most)}."
        )
    if metrics.not_validated:
        notes.append(f"Not validated at a second site: {_some(metrics.not_validated, most)}.")
    if metrics.validation and (weak := _weak_classes(metrics)):
        notes.append(f"Not reliable, with F1 below {RELIABLE_F1}: {_some(weak, most)}.")
    # Splits matter only to scores that rest on held-out windows.
    resting = [site for site in metrics.sites if site.basis == "held_out"]
    if in_time := _places(resting, "time"):
        notes.append(
            f"Split in time with a gap, for want of a second recording: {_some(in_time, most)}."
        )
    if unsplit := _places(resting, "none"):
        notes.append(f"Nothing held out of: {_some(unsplit, most)}.")
    for withheld, words in (
        (True, "Withheld"),
        (False, "Used here, but a deployment would withhold"),
    ):
        sites = [site for site in metrics.sites if site.withheld == withheld]
        if scarce := [f"{label} at {site.name}" for site in sites for label in site.scarce]:
            notes.append(f"{words}, for too few separate windows: {_some(scarce, most)}.")
    return notes


def _weak_classes(metrics: Metrics) -> list[str]:
    scores = metrics.validation.per_class if metrics.validation else {}
    return [label for label, score in scores.items() if score.f1 < RELIABLE_F1]


def _places(sites: Iterable[SiteMetrics], kind: str) -> list[str]:
    return [
        f"{label} at {site.name}"
        for site in sites
        for label, how in site.splits.items()
        if how == kind
    ]


def _some(names: list[str], most: int = 4) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
