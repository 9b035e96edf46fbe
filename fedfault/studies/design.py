"""What a study is asked, and what it answers with before any trial has run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedfault.reports.document import Document
from fedfault.signals.manifest import Row
from fedfault.studies.trial import Result, Trial


@dataclass(frozen=True)
class Request:
    manifest: Path
    test: Path | None
    strategy: str | None
    settings: list[str]
    only: list[str]
    seeds: int
    sites: str = ""


@dataclass(frozen=True)
class Design:
    fingerprint: str  # of the recordings
    data: dict[tuple[str, int], tuple[list[Row], list[Row]]]  # training and test, by scenario, seed
    trials: list[Trial]
    summarise: Callable[[Sequence[Result]], Document]


def by_method(results: Sequence[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.trial.method, []).append(result)
    return groups
