"""`study drift`: one edge changes to another condition mid-run, with and without migration."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from fedfault.errors import InputError, suggest
from fedfault.reports.document import Document, Estimate, Line, Plot, Section, Table
from fedfault.signals.manifest import Row, read_manifest, spelling_key
from fedfault.strategies.recipe import read_recipe, resolve
from fedfault.studies.design import Design, Request, by_method
from fedfault.studies.material import Material, fingerprint
from fedfault.studies.scenarios import ranked_conditions
from fedfault.studies.trial import Follow, Result, Trial

# Anchors that merge share one model, and then it matters little which an edge has.
_DEFAULTS = ["rounds=30", "merge_every=0", "stacker=none"]
_EDGE, _SHARES, _WINDOWS_A_SHARE = "edge-1", 3, 8
_METHODS = {"with migration": "migrate=true", "without": "migrate=false"}


def design(request: Request) -> Design:
    if request.test:
        raise InputError("This study splits off its own test rows. Leave --test out.")
    strategy, settings = request.strategy or "anchors", [*_DEFAULTS, *request.settings]
    recipe = resolve(read_recipe(strategy), settings, strategy)
    if not recipe.follows_arrivals or recipe.rounds < 4:
        raise InputError("This study needs anchors, with a network and four rounds or more.")
    rows = read_manifest(request.manifest, ["label", "condition"])
    known = ranked_conditions(rows := [row for row in rows if row.split != "test"])
    conditions = list(map(spelling_key, request.only)) or known[:2]
    for name in set(conditions) - set(known):
        raise InputError(f"{request.manifest}: has no condition '{name}'. {suggest(name, known)}")
    if len(conditions) != 2:
        raise InputError("This study needs two conditions. Name them as --only FROM,TO.")
    rows = [row for row in rows if spelling_key(row.condition) in conditions]
    material = Material.of(request.manifest, rows, recipe).with_ample_windows(
        recipe, conditions[1], _SHARES * _WINDOWS_A_SHARE
    )
    change, healthy = recipe.rounds // 2 + 1, spelling_key(recipe.healthy)
    follow = Follow(edge=_EDGE, conditions=conditions, change=change)
    data = {("", seed): _dealt(material, seed, follow, healthy) for seed in range(request.seeds)}
    common = [*settings, *material.fixed_settings(), "holdout=0"]
    trials = [
        Trial(method=method, seed=seed, strategy=strategy, settings=[*common, own], follow=follow)
        for seed in range(request.seeds)
        for method, own in _METHODS.items()
    ]
    summarise = partial(_summarise, f"drift on {request.manifest.name}", follow)
    return Design(fingerprint(material.rows), data, trials, summarise)


def _dealt(
    material: Material, seed: int, follow: Follow, healthy: str
) -> tuple[list[Row], list[Row]]:
    """Three edges in the first condition and two in the second, whose third share arrives later.

    A machine that has just been moved has not yet had every fault, so that share holds only the
    healthy class and a third of the others.
    """
    train, test = material.split(seed, lambda row: spelling_key(row.condition))
    faults = sorted({spelling_key(each.source.row.label) for each in train} - {healthy})
    brought, turns, rows = {healthy, *faults[seed % 3 :: 3]}, Counter[tuple[str, str]](), []
    for row in (piece.row() for each in train for piece in each.pieces(_SHARES)):
        condition, label = spelling_key(row.condition), spelling_key(row.label)
        share, first = turns[condition, label] % _SHARES, condition == follow.conditions[0]
        turns[condition, label] += 1
        if first or share:
            number, anchor = (share + 1, "first") if first else (share + _SHARES, "second")
            rows.append(replace(row, site=f"edge-{number}", anchor=anchor, arrives=None))
        elif label in brought:
            rows.append(replace(row, site=follow.edge, anchor="first", arrives=follow.change))
    return rows, [replace(each.row(), site="") for each in test]


def _summarise(title: str, follow: Follow, results: Sequence[Result]) -> Document:
    groups, change = by_method(results), follow.change
    f1 = {name: [each.followed for each in runs] for name, runs in groups.items()}
    moments = {
        "Before": change - 2,
        "At the change": change - 1,
        "Two rounds on": change + 1,
        "At the end": -1,
    }
    rows = [
        [
            name,
            *(
                Estimate([curve[min(n, len(curve) - 1)] for curve in curves])
                for n in moments.values()
            ),
        ]
        for name, curves in f1.items()
    ]
    lines = [
        Line(name, range(1, len(runs[0]) + 1), runs, n) for n, (name, runs) in enumerate(f1.items())
    ]
    log = [[r.trial.method, r.trial.seed, e.round, e.text] for r in results for e in r.events]
    tried = groups.get("with migration", [])
    moved = sum(any(event.kind == "migrated" for event in each.events) for each in tried)
    ends = " and ".join(f"{row[-1]} {row[0]}" for row in rows)
    note = (
        f"In round {change}, {follow.edge} changes from the condition {follow.conditions[0]} to "
        f"{follow.conditions[1]}, and brings healthy recordings and a third of the faults. Figures "
        "are the macro-F1 of its anchor's model on test windows of all classes in its condition."
    )
    return Document(
        title,
        f"The edge migrated in {moved} of {len(tried)} seeds. It ends at a macro-F1 of {ends}.",
        [note],
        [
            Section(
                "The edge's F1",
                "Mean ± standard deviation over the seeds.",
                Table(["Method", *moments], rows),
                plots=[Plot(follow.edge, "Round", "Macro-F1", lines)],
                on_terminal=True,
            ),
            Section("Events", "", Table(["Method", "Seed", "Round", "Event"], log)),
        ],
    )
