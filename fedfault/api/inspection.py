"""`inspect`: how a recording or a manifest is read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedfault import progress
from fedfault.api.preflight import preflight
from fedfault.codec import Payload
from fedfault.diagnosis.run import require_sound
from fedfault.errors import InputError
from fedfault.signals.channels import comparable
from fedfault.signals.clips import Span, by_file
from fedfault.signals.manifest import (
    Row,
    by_site,
    first_spellings,
    ignored_columns,
    is_manifest,
    read_manifest,
    spelling_key,
)
from fedfault.signals.preflight import Finding
from fedfault.signals.readers import open_recording
from fedfault.signals.recording import Header, Recording
from fedfault.storage import StrPath


class ChannelSummary(Payload):
    name: str
    unit: str | None
    mean: float
    std: float


class RecordingSummary(Payload):
    samples: int
    sample_rate: float | None
    rate_doubt: str | None
    time_fault: str | None
    rpm: float | None
    channels: list[ChannelSummary]


class SiteSummary(Payload):
    name: str
    rows: int
    seconds: float
    labels: dict[str, int]  # rows
    label_seconds: dict[str, float]
    sample_rates: list[float]
    channels: list[list[str]]  # each set of channels that occurs


class ManifestSummary(Payload):
    rows: int
    sites: list[SiteSummary]
    findings: list[Finding]
    ignored_columns: list[str]


def inspect(
    file: StrPath,
    *,
    channels: Sequence[str] = (),
    plot: StrPath | None = None,
    sample_rate: float | None = None,
) -> RecordingSummary | ManifestSummary:
    """Read a recording, or every recording of a manifest, and say what was found.

    `plot` is a picture to draw of a recording, and `sample_rate` stands in for the file's there.
    """
    require_sound(sample_rate, None)
    path = Path(file)
    if not is_manifest(path):
        with open_recording(path, channels) as recording:
            summary = _summarise_recording(recording)
            if plot:
                from fedfault.reports.waveform import draw

                draw(recording, sample_rate or summary.sample_rate, Path(plot))
            return summary
    if plot:
        raise InputError(f"{path}: is a manifest. Give one of its recordings to --plot.")
    rows = [replace(row, sample_rate=row.sample_rate or sample_rate) for row in read_manifest(path)]
    spelt = first_spellings(row.label for row in rows)
    rows = [replace(row, label=spelt[spelling_key(row.label)]) for row in rows]
    with progress.shown():
        sites = progress.track(by_site(rows).items(), "Reading the sites' recordings")
        summaries = [_summarise_site(name, site_rows, channels) for name, site_rows in sites]
        return ManifestSummary(
            rows=len(rows),
            sites=summaries,
            findings=preflight(rows, channels),
            ignored_columns=ignored_columns(path),
        )


def _summarise_recording(recording: Recording) -> RecordingSummary:
    header = recording.header
    everything = list(range(len(header.channels)))
    origin = recording.read(0, 1, everything)  # sums about it do not cancel under a large offset
    total, squares = np.zeros((2, len(everything)))
    for block in recording.blocks(0, header.samples, everything):
        total += (block - origin).sum(1)
        squares += ((block - origin) ** 2).sum(1)
    shift = total / header.samples
    deviations = np.sqrt(np.maximum(squares / header.samples - shift**2, 0))
    return RecordingSummary(
        samples=header.samples,
        sample_rate=header.sample_rate,
        rate_doubt=header.rate_doubt,
        time_fault=header.time_fault,
        rpm=header.rpm,
        channels=[
            ChannelSummary(name=channel.name, unit=channel.unit, mean=mean, std=std)
            for channel, mean, std in zip(
                header.channels, origin[:, 0] + shift, deviations, strict=True
            )
        ],
    )


def _summarise_site(name: str, rows: Sequence[Row], patterns: Sequence[str]) -> SiteSummary:
    def of_file(file: Path, chosen: Sequence[str], own: list[Row]) -> list[Header]:
        with open_recording(file, chosen) as recording:
            _summarise_recording(recording)  # reads every sample, so that damage shows
            return [recording.header] * len(own)

    headers = by_file(of_file, rows, patterns)
    spans = [Span.of(row, header) for row, header in zip(rows, headers, strict=True)]
    layouts = {tuple(each.name for each in comparable(header.channels, ())) for header in headers}
    seconds: dict[str, float] = {}
    for row, span in zip(rows, spans, strict=True):
        seconds[row.label] = seconds.get(row.label, 0) + span.seconds
    return SiteSummary(
        name=name,
        rows=len(rows),
        seconds=sum(span.seconds for span in spans),
        labels=dict(sorted(Counter(row.label for row in rows if row.label).items())),
        label_seconds={label: seconds[label] for label in sorted(seconds) if label},
        sample_rates=sorted({span.sample_rate for span in spans}),
        channels=[list(layout) for layout in sorted(layouts)],
    )
