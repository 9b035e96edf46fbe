"""`study bayesian`: the rings, fedag and each site alone, on the same sites."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedfault.errors import InputError
from fedfault.models.bayesian.layers import BAYESIAN
from fedfault.signals.manifest import Row, spelling_key
from fedfault.strategies import BAYESIAN_STRATEGIES
from fedfault.strategies.recipe import read_recipe, resolve
from fedfault.studies.bayesian_findings import findings
from fedfault.studies.comparison import compare
from fedfault.studies.design import Design, Request
from fedfault.studies.material import Stretch

_OWN_SITES = "manifest"


def design(request: Request) -> Design:
    if request.strategy:
        raise InputError("This study compares strategies. Choose them with --only, not --strategy.")
    for name in request.only or BAYESIAN_STRATEGIES:
        recipe = resolve(read_recipe(name), request.settings, name)
        if recipe.model != BAYESIAN or recipe.meta_learner or recipe.members:
            raise InputError(
                f"This study takes Bayesian recipes without a stack, and {name} is none."
            )
    ratio = request.sites or "2:1:1"
    if ratio != _OWN_SITES and not re.fullmatch(r"[1-9]\d?(:[1-9]\d?){1,19}", ratio):
        raise InputError(f"--sites {ratio}: give a ratio such as 2:1:1, or '{_OWN_SITES}'.")

    def deal(stretches: Sequence[Stretch], seed: int) -> list[Row]:
        return dealt(stretches, [int(share) for share in ratio.split(":")], seed)

    methods: dict[str, tuple[str, list[str]]] = {
        name: (name, ["release=true"]) for name in request.only or BAYESIAN_STRATEGIES
    }
    plain = compare("bayesian", request, methods, deal=None if ratio == _OWN_SITES else deal)
    sites = "the manifest's" if ratio == _OWN_SITES else f"dealt in the ratio {ratio}"
    return replace(
        plain,
        trials=[trial.model_copy(update={"watch_epochs": True}) for trial in plain.trials],
        summarise=lambda results: findings(plain.summarise(results), results, sites),
    )


def dealt(stretches: Sequence[Stretch], shares: Sequence[int], seed: int) -> list[Row]:
    """Each class in those shares. Recordings are cut only where a class has too few."""
    random, piles = np.random.default_rng(seed), dict[str, list[Stretch]]()
    for each in stretches:
        piles.setdefault(spelling_key(each.source.row.label), []).append(each)
    # The sites in an order of which every beginning is as near the ratio as it can be.
    turns = sorted((n / share, site) for site, share in enumerate(shares) for n in range(share))
    rows = []
    for pile in piles.values():
        pieces = [piece for each in pile for piece in each.pieces(-(-len(turns) // len(pile)))]
        for turn, position in enumerate(random.permutation(len(pieces))):
            site = turns[turn % len(turns)][1] + 1
            rows.append(replace(pieces[position].row(), site=f"site-{site:02}", anchor=""))
    return rows
