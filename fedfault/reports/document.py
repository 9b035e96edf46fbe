"""A study's findings as tables and plots, for the terminal and for a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev


@dataclass(frozen=True)
class Estimate:
    """A figure over several seeds."""

    values: Sequence[float]

    @property
    def mean(self) -> float:
        return fmean(self.values)

    @property
    def spread(self) -> float | None:
        return stdev(self.values) if len(self.values) > 1 else None

    def __str__(self) -> str:
        if not self.values:
            return "-"
        return f"{self.mean:.3f}" + ("" if self.spread is None else f" ± {self.spread:.3f}")


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Line:
    label: str
    x: Sequence[float]
    runs: Sequence[Sequence[float]]  # y per seed; drawn as their mean, within their range
    colour: int
    thin: bool = False  # one of many, so without a band
    dashed: bool = False


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]


@dataclass(frozen=True)
class Picture:
    title: str
    svg: str


@dataclass(frozen=True)
class Section:
    title: str
    note: str
    table: Table | None = None
    plots: Sequence[Plot] = ()
    on_terminal: bool = False
    pictures: Sequence[Picture] = ()


@dataclass(frozen=True)
class Document:
    title: str
    headline: str
    notes: Sequence[str]
    sections: Sequence[Section]
