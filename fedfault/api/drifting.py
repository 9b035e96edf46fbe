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
from fedfault.signals.levels import SILENCE
from fedfault.signals.manifest import Row, spelling_key
from fedfault.signals.plan import MIN_WINDOW, Plan
from fedfault.signals.readers import open_recording
from fedfault.signals.recording import Header, Recording
from fedfault.storage import StrPath

_BANDS, _LONGEST_WINDOW = 128, 2**13
_STOPPED_DB = 12  # below a recording's usual level
_ROLL_OFF = 0.1  # of the bands; at the top, where resampling and each rate's own filter differ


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
        plan, one_rate = _plan([*sides[0], *sides[1]], channels)
        before, now = (_windows(rows, plan, by_label) for rows in sides)
    for windows in (*before.values(), *now.values()) if not one_rate else ():
        windows[..., -math.ceil(_ROLL_OFF * windows.shape[-1]) :] = 0
    if not (shift := shift_of(before, now, threshold)):
        cause = "they share no label" if not before.keys() & now.keys() else "they are too short"
        raise InputError(
            f"{reference} and {current} cannot be compared, as {cause}. The reference needs "
            f"{LEAST_WINDOWS} windows of {plan.window} samples, and the other half as many."
        )
    found = Drift.of(shift, plan, [channel.name for channel in plan.layout])
    lacking = [label for label in now if len(before.get(label, ())) < LEAST_WINDOWS]
    return found.model_copy(update={"uncompared": lacking})


def _plan(rows: Sequence[Row], patterns: Sequence[str]) -> tuple[Plan, bool]:
    """A window short enough that every clip has a dozen, and whether all have one rate."""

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
    plan = Plan(
        sample_rate=rate,
        window=min(window, _LONGEST_WINDOW),
        layout=layout,
        channels=list(patterns),
        bands=_BANDS,
    )
    return plan, max(span.sample_rate for span in spans) < 1.001 * rate


def _windows(rows: Sequence[Row], plan: Plan, by_label: bool) -> dict[str, Array]:
    def features_in(file: Path, chosen: Sequence[str], own: list[Row]) -> list[Array]:
        with open_recording(file, chosen) as recording:
            return [_running(Clip.of(row, recording.header, plan), recording) for row in own]

    groups: dict[str, list[Array]] = {}
    for row, features in zip(
        rows, by_file(features_in, rows, plan.channels, "Comparing"), strict=True
    ):
        groups.setdefault(spelling_key(row.label) * by_label, []).append(features)
    return {label: np.concatenate(parts) for label, parts in groups.items()}


def _running(clip: Clip, recording: Recording) -> Array:
    """Without a standstill and the windows that border on it, which would hide any other change."""
    features, levels = map(np.concatenate, zip(*feature_blocks(clip, recording), strict=True))
    if (levels <= SILENCE).all():
        raise InputError(f"{recording.path}: no channel changes, so the sensors were dead or off.")
    stopped = (levels <= np.quantile(levels, 0.9, axis=0) - _STOPPED_DB) | (levels <= SILENCE)
    near = np.convolve(np.pad(stopped.all(1), 2), np.ones(5), "valid") > 0
    return thinned(features if near.all() else features[~near])
