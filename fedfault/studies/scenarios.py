"""Ways to deal one data set to eight sites."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np

from fedfault.signals.manifest import Row, spelling_key

SITES = 8
SCARCE_SHARE = 0.2
DIRICHLET_ALPHA = 0.3

SCENARIOS = {
    "alike": "One condition, ample data",
    "uneven": "One condition, a fifth of the data, uneven",
    "mixed_between": "One condition per site",
    "mixed_within": "Several conditions within some sites",
    "label_skew": f"One condition, Dirichlet label skew (alpha {DIRICHLET_ALPHA})",
}


def ranked_conditions(rows: Sequence[Row]) -> list[str]:
    """Those with most classes first, then those with most data."""
    sizes = Counter(spelling_key(row.condition) for row in rows)
    pairs = {(spelling_key(row.condition), spelling_key(row.label)) for row in rows}
    classes = Counter(condition for condition, _ in pairs)
    return sorted(sizes, key=lambda each: (-classes[each], -sizes[each], each))


def conditions_by_site(scenario: str, conditions: Sequence[str]) -> list[set[str]]:
    if scenario == "mixed_between":
        return [{conditions[site % len(conditions)]} for site in range(SITES)]
    if scenario == "mixed_within":
        numbers = [(0, 1), (3, 2), (0, 1, 2), range(len(conditions)), (0,), (1,), (2,), (3,)]
        return [{conditions[n % len(conditions)] for n in each} for each in numbers]
    return [{conditions[0]}] * SITES


def deal(
    scenario: str, pieces: Sequence[Row], tests: Sequence[Row], conditions: Sequence[str], seed: int
) -> tuple[list[Row], list[Row]]:
    """The training pieces and the test rows of the scenario's conditions, each given a site."""
    random = np.random.default_rng(seed)
    held = conditions_by_site(scenario, conditions)
    piles: dict[tuple[str, str], list[Row]] = {}
    for row in pieces:
        piles.setdefault((spelling_key(row.condition), spelling_key(row.label)), []).append(row)
    dealt = []
    for (condition, _), pile in sorted(piles.items()):
        if not (takers := [site for site in range(SITES) if condition in held[site]]):
            continue
        share = SCARCE_SHARE if scenario == "uneven" else 1
        drawn = random.permutation(len(pile))[: max(1, round(share * len(pile)))]
        if alpha := {"uneven": 1.0, "label_skew": DIRICHLET_ALPHA}.get(scenario):
            sites = random.choice(takers, len(drawn), p=random.dirichlet([alpha] * len(takers)))
        else:
            sites = np.resize(random.permutation(takers), len(drawn))
        dealt += [
            replace(pile[n], site=_name(site))
            for n, site in zip(drawn, sites.tolist(), strict=True)
        ]
    # A test row gets a site that works under its condition, which alignment by site needs.
    hosts = {
        condition: cycle(sorted({r.site for r in dealt if spelling_key(r.condition) == condition}))
        for condition in {spelling_key(row.condition) for row in dealt}
    }
    tested = [(row, hosts.get(spelling_key(row.condition))) for row in tests]
    return dealt, [replace(row, site=next(sites)) for row, sites in tested if sites]


def _name(site: int) -> str:
    return f"site-{site + 1}"
