"""`train`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from fedfault import progress
from fedfault.api.preflight import preflight
from fedfault.api.reporting import report
from fedfault.diagnosis.run import Run
from fedfault.runtime.launch import launch
from fedfault.signals.manifest import read_manifest
from fedfault.signals.preflight import in_words
from fedfault.storage import StrPath
from fedfault.strategies import strategy_class
from fedfault.strategies.recipe import Recipe, Settings, as_assignments


def train(
    manifest: StrPath,
    out: StrPath,
    *,
    strategy: StrPath | None = None,
    settings: Settings = (),
    seed: int | None = None,
    engine: str = "local",
    resume: bool = False,
    extend: StrPath | None = None,
    queues: Sequence[StrPath] = (),
) -> Run:
    """Federate the manifest's sites on this machine, and write the run folder `out`.

    `strategy` is a recipe's name or file, and `settings` overrides its keys, as a mapping or as
    KEY=VALUE strings. A resumed run takes whatever is not given from its folder. `extend` is a
    finished run of specialists, to which the manifest's new classes are added. `queues` are
    monitors' queues, whose labelled rows join the manifest's.
    """
    log = logging.getLogger(__name__)

    def check(recipe: Recipe) -> None:
        with progress.stage("Checking the recordings"):
            findings = preflight(read_manifest(Path(manifest)), recipe.channels)
        for finding in findings:
            log.warning("%s", in_words(finding))

    with progress.shown():
        assignments = as_assignments(settings)
        earlier = None if extend is None else Path(extend)
        job = launch(
            Path(manifest),
            Path(out),
            str(strategy or ""),
            assignments,
            seed,
            resume,
            engine,
            earlier,
            [*map(Path, queues)],
            check,
        )
        with progress.stage("Drawing the report"):
            report(out)
    if idle := strategy_class(job.recipe).idle_keys(job.recipe):
        log.warning("These keys had no effect on %s: %s.", job.recipe.strategy, ", ".join(idle))
    return Run(out)
