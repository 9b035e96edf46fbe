"""`study heterogeneity`: the trials for each scenario, its sweep and its remedies."""

from dataclasses import replace
from functools import partial

from fedfault.errors import InputError, suggest
from fedfault.signals.manifest import Row, read_manifest, spelling_key
from fedfault.strategies import strategy_class
from fedfault.strategies.fedavg import FedAvg
from fedfault.strategies.recipe import Recipe, read_recipe, resolve
from fedfault.studies.design import Design, Request
from fedfault.studies.heterogeneity_findings import summarise
from fedfault.studies.material import Material, fingerprint
from fedfault.studies.scenarios import SCENARIOS, SITES, deal, ranked_conditions
from fedfault.studies.trial import Trial

_DEFAULTS = ["model=mlp", "rounds=20", "local_epochs=10", "overlap=0"]
_SWEEP = (5, 10)  # times the local epochs, for the same epochs in all
_REMEDIES = {
    "distillation": "distillation=1",
    "aligned by site": "alignment=site",
    "aligned by condition": "alignment=condition",
}
_PIECES_PER_ROW = 48
_AMPLE_PIECES = 4  # per site and class


def design(request: Request) -> Design:
    if request.test:
        raise InputError("This study splits off its own test rows. Leave --test out.")
    for name in set(request.only) - set(SCENARIOS):
        raise InputError(f"There is no scenario '{name}'. {suggest(name, SCENARIOS)}")
    strategy, settings = request.strategy or "fedavg", [*_DEFAULTS, *request.settings]
    recipe = resolve(read_recipe(strategy), settings, strategy)
    if (
        not issubclass(strategy_class(recipe), FedAvg)
        or recipe.participation < 1
        or recipe.min_local_epochs
    ):
        raise InputError(
            "This study follows every site's network through every epoch. Use a strategy such as "
            "fedavg, without participation or min_local_epochs."
        )
    if recipe.rounds % max(_SWEEP):
        raise InputError(f"The sweep needs rounds to be a multiple of {max(_SWEEP)}. Change it.")
    rows = read_manifest(request.manifest, ["label", "condition"])
    rows = [replace(row, site="") for row in rows if row.split != "test"]
    conditions = ranked_conditions(rows)
    if len(conditions) < 2:
        raise InputError(
            f"{request.manifest}: has one condition, and the study needs at least two."
        )
    material = Material.of(request.manifest, rows, recipe).with_ample_windows(
        recipe, conditions[0], _AMPLE_PIECES * SITES
    )
    settings += [*material.fixed_settings(), "holdout=0"]

    data, trials = {}, []
    for seed in range(request.seeds):
        pieces, tests = _pieces(material, seed)
        for scenario in request.only or SCENARIOS:
            data[scenario, seed] = deal(scenario, pieces, tests, conditions, seed)
            trials += [
                Trial(
                    method=method,
                    scenario=scenario,
                    seed=seed,
                    strategy=method if method in ("pooled", "local") else strategy,
                    settings=[*settings, *extra],
                    watch_epochs=watch,
                )
                for method, extra, watch in _methods(recipe, scenario)
            ]
    note = (
        f"{SITES} sites train {recipe.model} with {recipe.strategy} for {recipe.rounds} rounds of "
        f"{recipe.local_epochs} epochs, on windows of {material.plan.window} samples. The single "
        f"condition is {conditions[0]}. Figures are accuracy on the test windows of all the "
        "scenario's conditions, as mean ± standard deviation over the seeds."
    )
    findings = partial(summarise, f"heterogeneity on {request.manifest.name}", note, recipe)
    return Design(fingerprint(material.rows), data, trials, findings)


def _pieces(material: Material, seed: int) -> tuple[list[Row], list[Row]]:
    """The training stretches in pieces that can be dealt, and the test rows."""
    train, test = material.split(seed, lambda row: spelling_key(row.condition))
    pieces = [piece.row() for each in train for piece in each.pieces(_PIECES_PER_ROW)]
    return pieces, [each.row() for each in test]


def _methods(recipe: Recipe, scenario: str) -> list[tuple[str, list[str], bool]]:
    """Each method's name, its own settings, and whether it is scored after every epoch."""
    methods = [("pooled", [], True), ("local", ["refit=false"], True), ("federated", [], True)]
    for times in _SWEEP:
        epochs, rounds = times * recipe.local_epochs, recipe.rounds // times
        methods.append((f"{epochs} epochs", [f"local_epochs={epochs}", f"rounds={rounds}"], False))
    for name, setting in _REMEDIES.items():
        if scenario.startswith("mixed") or not setting.startswith("alignment"):
            methods.append((name, [setting], name == "distillation"))
    return methods
