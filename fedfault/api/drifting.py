"""`drift`."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedfault import progress
from fedfault.codec import Array
from fedfault.diagnosis.run import filled, rows_in
from fedfault.errors import InputError
from fedfault.monitoring.findings import Drift
from fedfault.signals.cache import feature_blocks
from fedfault.signals.channels import comparable
from fedfault.signals.clips import Clip, Span, by_file
from fedfault.signals.drift import LEAST_WINDOWS, shift_of, thinned
from fedfault.signals.manifest import Row, spelling_key
from fedfault.signals.plan import MIN_WINDOW, Plan
from fedfault.signals.readers import open_recording
from fedfault.signals.recording import Header
from fedfault.storage import StrPath

_BANDS, _LONGEST_WINDOW = 128, 2**13


def drift(
    reference: StrPath,
    current: StrPath,
    *,
    threshold: float | None = None,
    sample_rate: float | None = None,
    rpm: float | None = None,
    channels: Sequence[str] = (),
) -> Drift:
    """Whether recordings have moved away from earlier ones. Each side is a file or a manifest.

    `threshold` replaces the one that is calibrated on the reference.
    """
    if threshold is not None and not 0 < threshold < math.inf:
        raise InputError("The threshold must be above 0.")
    sides = [filled(rows_in(each), sample_rate, rpm, channels) for each in (reference, current)]
    by_label = all(row.label for rows in sides for row in rows)
    with progress.shown():
        plan = _plan([*sides[0], *sides[1]], channels)
        before, now = (_windows(rows, plan, by_label) for rows in sides)
    if not (shift := shift_of(before, now, threshold)):
        cause = "they share no label" if not before.keys() & now.keys() else "they are too short"
        raise InputError(
            f"{reference} and {current} cannot be compared, as {cause}. The reference needs "
            f"{LEAST_WINDOWS} windows of {plan.window} samples, and the other half as many."
        )
    return Drift.of(shift, plan, [channel.name for channel in plan.layout])


def _plan(rows: Sequence[Row], patterns: Sequence[str]) -> Plan:
    """A window short enough that every clip has a dozen, and the first row's channels."""

    def header_of(file: Path, chosen: Sequence[str], own: list[Row]) -> list[Header]:
        with open_recording(file, chosen) as recording:
            return [recording.header] * len(own)

    headers = by_file(header_of, rows, patterns, "Reading")
    spans = [Span.of(row, header) for row, header in zip(rows, headers, strict=True)]
    rate = min(span.sample_rate for span in spans)
    window = 2 ** math.floor(
        math.log2(max(min(span.seconds for span in spans) * rate / 12, MIN_WINDOW))
    )
    layout = comparable(headers[0].channels, patterns)
    return Plan(
        sample_rate=rate,
        window=min(window, _LONGEST_WINDOW),
        layout=layout,
        channels=list(patterns),
        bands=_BANDS,
    )


def _windows(rows: Sequence[Row], plan: Plan, by_label: bool) -> dict[str, Array]:
    def features_in(file: Path, chosen: Sequence[str], own: list[Row]) -> list[Array]:
        with open_recording(file, chosen) as recording:
            clips = [Clip.of(row, recording.header, plan) for row in own]
            return [
                thinned(np.concatenate([f for f, _ in feature_blocks(c, recording)])) for c in clips
            ]

    groups: dict[str, list[Array]] = {}
    for row, features in zip(
        rows, by_file(features_in, rows, plan.channels, "Comparing"), strict=True
    ):
        groups.setdefault(spelling_key(row.label) * by_label, []).append(features)
    return {label: np.concatenate(parts) for label, parts in groups.items()}
