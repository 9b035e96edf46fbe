"""`study`."""

from collections.abc import Sequence
from pathlib import Path

from fedfault import progress
from fedfault.errors import InputError
from fedfault.storage import StrPath
from fedfault.strategies.recipe import Settings, as_assignments
from fedfault.studies.conduct import Study, conduct
from fedfault.studies.design import Request


def study(
    name: str,
    manifest: StrPath,
    out: StrPath,
    *,
    test: StrPath | None = None,
    strategy: StrPath | None = None,
    settings: Settings = (),
    only: Sequence[str] = (),
    seeds: int = 3,
    jobs: int | None = None,
) -> Study:
    """Compare methods on a manifest. The same call again continues an interrupted study.

    `only` chooses the methods or scenarios, and `jobs` how many trials run at once.
    """
    if seeds < 1 or (jobs is not None and jobs < 1):
        raise InputError("A study needs at least one seed and one job.")
    request = Request(
        manifest=Path(manifest),
        test=None if test is None else Path(test),
        strategy=None if strategy is None else str(strategy),
        settings=as_assignments(settings),
        only=list(dict.fromkeys(only)),
        seeds=seeds,
    )
    with progress.shown():
        return conduct(name, request, Path(out), jobs)
