"""`study stackers`: each meta-learner on the very same members, and those members without one."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import get_args

from fedfault.diagnosis.metrics import CLEAR_CHANGE
from fedfault.errors import InputError, suggest
from fedfault.models.meta_learner import Stacker
from fedfault.reports.document import Document, Estimate, Section, Table
from fedfault.studies.comparison import compare
from fedfault.studies.design import Design, Request, by_method
from fedfault.studies.trial import Result

_WITHOUT = "no stack"


def design(request: Request) -> Design:
    strategy, known = request.strategy or "specialists", get_args(Stacker)
    methods = {_WITHOUT: (strategy, ["stacker=none", "keep_stack=validated"])}
    for name in request.only or known:
        if name not in known:
            raise InputError(f"There is no stacker '{name}'. {suggest(name, known)}")
        methods[name] = (strategy, [f"stacker={name}", "keep_stack=always"])
    plain = compare("stackers", request, methods, hold_out=True)

    def summarise(results: Sequence[Result]) -> Document:
        document = plain.summarise(results)
        # The members' curves are the same for every stacker.
        overall, *rest = (each for each in document.sections if not each.plots)
        f1 = {k: fmean(r.overall.macro_f1 for r in v) for k, v in by_method(results).items()}
        if max(f1.values()) <= f1.get(_WITHOUT, 0) + CLEAR_CHANGE:
            document = replace(document, headline="Choose no stack, as none gains clearly.")
        return replace(document, sections=[overall, *_gains(results), *rest])

    trials = [trial.model_copy(update={"restacks": 2}) for trial in plain.trials]
    return replace(plain, trials=trials, summarise=summarise)


def _gains(results: Sequence[Result]) -> list[Section]:
    groups = by_method(results)
    without = {each.trial.seed: each.overall.macro_f1 for each in groups.pop(_WITHOUT, [])}
    rows = [
        [
            name,
            Estimate(
                [
                    r.overall.macro_f1 - without[r.trial.seed]
                    for r in runs
                    if r.trial.seed in without
                ]
            ),
            f"{sum(bool(each.stack_helps) for each in runs)} of {len(runs)} seeds",
        ]
        for name, runs in groups.items()
    ]
    note = (
        "The change in macro-F1 on the test windows, against the same members without a stack. "
        "`train` keeps a stack only where its own validation finds a gain."
    )
    table = Table(["Stacker", "Gain", "Validation would keep it in"], rows)
    return [Section("What stacking gained", note, table, on_terminal=True)] if rows else []
