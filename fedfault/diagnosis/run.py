"""A finished run, as users hold it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import inf
from os import PathLike
from pathlib import Path

import numpy as np

from fedfault import progress
from fedfault.codec import Array
from fedfault.diagnosis.evaluation import Evaluation, evaluate
from fedfault.diagnosis.metrics import Metrics
from fedfault.diagnosis.model import Verdict
from fedfault.diagnosis.run_folder import RunFolder
from fedfault.errors import InputError
from fedfault.signals.cache import feature_blocks
from fedfault.signals.clips import Clip
from fedfault.signals.manifest import Row, is_manifest, read_manifest
from fedfault.signals.readers import open_recording
from fedfault.storage import StrPath


class Run:
    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self.folder = RunFolder(self.path)
        self.folder.require_complete()
        self.model = self.folder.model()

    @cached_property
    def metrics(self) -> Metrics:
        return self.folder.metrics()

    def predict(
        self,
        sources: StrPath | Sequence[StrPath],
        *,
        sample_rate: float | None = None,
        rpm: float | None = None,
        channels: Sequence[str] = (),
        site: str = "",
        condition: str = "",
    ) -> list[Verdict]:
        """One verdict per recording or manifest row, in order.

        The keywords stand in for a manifest's empty cells, and so override what a file states.
        """
        rows: list[Row] = []
        for path in map(Path, [sources] if isinstance(sources, str | PathLike) else sources):
            rows += rows_in(path)
        rows = [replace(r, site=r.site or site, condition=r.condition or condition) for r in rows]
        return self._diagnose(rows, sample_rate, rpm, channels)

    def features(
        self,
        file: StrPath,
        *,
        sample_rate: float | None = None,
        rpm: float | None = None,
        channels: Sequence[str] = (),
    ) -> Array:
        """A recording's (windows, channels, values), as an exported model takes them."""
        [row], plan = filled([Row.of_file(Path(file))], sample_rate, rpm, channels), self.model.plan
        with open_recording(row.file, row.channels or plan.channels) as recording:
            blocks = feature_blocks(Clip.of(row, recording.header, plan), recording)
            return np.concatenate([features for features, _ in blocks])

    def evaluate(
        self, manifest: StrPath, *, sample_rate: float | None = None, rpm: float | None = None
    ) -> Evaluation:
        """Score the manifest's rows; only those whose split is `test`, if it has any."""
        rows = read_manifest(Path(manifest), required=["label"])
        if tests := [row for row in rows if row.split == "test"]:
            logging.getLogger(__name__).info("Scoring the %d rows whose split is test.", len(tests))
            rows = tests
        return evaluate(rows, self._diagnose(rows, sample_rate, rpm, ()), self.model.classes)

    def _diagnose(
        self, rows: list[Row], sample_rate: float | None, rpm: float | None, channels: Sequence[str]
    ) -> list[Verdict]:
        with progress.shown():
            return self.model.diagnose(filled(rows, sample_rate, rpm, channels))


def rows_in(source: StrPath) -> list[Row]:
    """Of a manifest, or the one row that a recording stands for."""
    path = Path(source)
    return read_manifest(path) if is_manifest(path) else [Row.of_file(path)]


def require_sound(sample_rate: float | None, rpm: float | None) -> None:
    if not (sample_rate is None or 0 < sample_rate < inf) or not 0 <= (rpm or 0) < inf:
        raise InputError("The sample rate must be above 0, and the rpm 0 or more.")


def filled(
    rows: Sequence[Row], sample_rate: float | None, rpm: float | None, channels: Sequence[str]
) -> list[Row]:
    """With the user's values in their empty cells."""
    require_sound(sample_rate, rpm)
    return [
        replace(
            row,
            sample_rate=row.sample_rate or sample_rate,
            rpm=rpm if row.rpm is None else row.rpm,
            channels=row.channels or tuple(channels),
        )
        for row in rows
    ]
