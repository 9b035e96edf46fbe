"""A manifest row cut into windows at the agreed rate, in the agreed channels and units."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fedfault import parallel
from fedfault.codec import Array
from fedfault.errors import InputError
from fedfault.signals.channels import align, comparable
from fedfault.signals.features import needs_speed
from fedfault.signals.manifest import Row
from fedfault.signals.plan import MIN_WINDOW, Plan
from fedfault.signals.recording import BLOCK_VALUES, Header, Recording
from fedfault.signals.resampling import ratio_of, resampled

_LARGE_FILE = 2**18  # bytes


def by_file[R](
    work: Callable[[Path, tuple[str, ...], list[Row]], Iterable[R]],
    rows: Sequence[Row],
    patterns: Sequence[str],
    description: str = "  files",
) -> list[R]:
    """A result per row, from `work` on each file's rows, so that a file is opened only once.

    `work` gets the file, its channel patterns and its rows. Large ones run at once.
    """
    groups: dict[tuple[Path, tuple[str, ...]], list[int]] = {}
    for number, row in enumerate(rows):
        groups.setdefault((row.file, row.channels or tuple(patterns)), []).append(number)
    # On small files the time goes to Python, where threads only get in each other's way.
    large = sum(file.is_file() and file.stat().st_size > _LARGE_FILE for file, _ in [*groups][:8])
    outcomes = parallel.each(
        lambda key: list(work(*key, [rows[number] for number in groups[key]])),
        groups,
        description,
        threaded=large > 1,
    )
    results = dict(zip(chain(*groups.values()), chain(*outcomes), strict=True))
    return [results[number] for number in range(len(rows))]


@dataclass(frozen=True)
class Span:
    """The part of a file that a row means, in the file's own samples."""

    sample_rate: float
    rpm: float | None
    start: int
    stop: int

    @classmethod
    def of(cls, row: Row, header: Header) -> Span:
        rate = row.sample_rate or header.sample_rate
        if rate is None:
            raise InputError(
                f"{row.file}: the sample rate is unknown, as "
                f"{header.rate_doubt or 'the file states none'}. Give it in the manifest's "
                "sample_rate column, or with --sample-rate to any command but `train` and `study`."
            )
        start = round((row.start or 0) * rate)
        stop = header.samples if row.stop is None else round(row.stop * rate)
        # Times are written with few digits, so a stop just past the end means the end.
        if start >= min(stop, header.samples) or stop > header.samples * 1.001 + 1:
            raise InputError(
                f"{row.place}: start and stop select nothing or reach past the end of {row.file}, "
                f"which lasts {header.samples / rate:.6g} s. Correct them, or copy the file again."
            )
        rpm = header.rpm if row.rpm is None else row.rpm
        return cls(rate, rpm, start, min(stop, header.samples))

    @property
    def seconds(self) -> float:
        return (self.stop - self.start) / self.sample_rate


@dataclass(frozen=True)
class Clip:
    """A span that is known to fit the plan."""

    plan: Plan
    span: Span
    positions: list[int]  # of the plan's channels in the file
    gains: list[float]
    ratio: Fraction

    @classmethod
    def of(cls, row: Row, header: Header, plan: Plan) -> Clip:
        positions, gains = align(comparable(header.channels, plan.channels), plan.layout, row.file)
        span = Span.of(row, header)
        if span.sample_rate < 0.9995 * plan.sample_rate:
            raise InputError(
                f"{row.file}: sampled at {span.sample_rate:g} Hz, below the model's "
                f"{plan.sample_rate:g} Hz, so it lacks frequencies that the model reads. Record "
                f"at {plan.sample_rate:g} Hz or more, or train with a lower sample_rate."
            )
        ratio = min(ratio_of(plan.sample_rate, span.sample_rate), Fraction(1))
        clip = cls(plan, span, positions, [gain * row.scale for gain in gains], ratio)
        if clip.length < plan.window:
            raise InputError(
                f"{row.file}: the clip lasts {span.seconds:.3g} s, less than one window of "
                f"{plan.window / plan.sample_rate:.3g} s ({plan.window} samples). Use a longer "
                "recording, or train with a shorter window, such as "
                f"--set window={max(MIN_WINDOW, plan.window // 4)}."
            )
        if not span.rpm and (needy := needs_speed(plan)):
            raise InputError(
                f"{row.file}: the {needy} features need the speed of a turning shaft. "
                "Give it in the manifest's rpm column, or with --rpm."
            )
        return clip

    @property
    def length(self) -> int:
        """Samples at the plan's rate."""
        return int((self.span.stop - self.span.start) * self.ratio)

    def window_starts(self) -> Array:
        return self.plan.window_starts(self.length)

    def windows(self, recording: Recording) -> Iterator[Array]:
        """Blocks of (windows, channels, time), each of bounded size."""
        span, size = self.span, self.plan.window

        def read(start: int, stop: int) -> Array:
            return recording.read(span.start + start, span.start + stop, self.positions)

        starts = self.window_starts()
        step = max(1, int(BLOCK_VALUES * self.ratio) // (size * len(recording.header.channels)))
        for first in range(0, len(starts), step):
            block = starts[first : first + step]
            low, high = int(block[0]), int(block[-1]) + size
            signal = resampled(read, span.stop - span.start, self.ratio, low, high)
            if set(self.gains) != {1}:
                signal *= np.array(self.gains)[:, None]
            yield sliding_window_view(signal, size, axis=1).swapaxes(0, 1)[block - low]
