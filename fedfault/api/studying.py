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
    sites: str = "",
    jobs: int | None = None,
) -> Study:
    """Compare methods on a manifest. The same call again continues an interrupted study.

    `only` chooses the methods or scenarios, and `jobs` how many trials run at once.
    `sites` is for the study bayesian: a ratio such as "2:1:1", or "manifest".
    """
    if seeds < 1 or (jobs is not None and jobs < 1):
        raise InputError("A study needs at least one seed and one job.")
    if sites and name != "bayesian":
        raise InputError("Only the study bayesian deals its own sites. Leave --sites out.")
    request = Request(
        manifest=Path(manifest),
        test=None if test is None else Path(test),
        strategy=None if strategy is None else str(strategy),
        settings=as_assignments(settings),
        only=list(dict.fromkeys(only)),
        seeds=seeds,
        sites=sites,
    )
    with progress.shown():
        return conduct(name, request, Path(out), jobs)
