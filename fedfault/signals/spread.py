"""Sums by class and by operating condition: what differs between sites, and within one."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from fedfault.codec import Array, Payload, Sums
from fedfault.signals.manifest import spelling_key

_SPEED_STEP = 1.15  # speeds this far apart count as different conditions


def condition_of(stated: str, rpm: float | None) -> str:
    """The manifest's condition or, without one, a band of speed."""
    return spelling_key(stated) or (f"speed {round(math.log(rpm, _SPEED_STEP))}" if rpm else "")


class ClassTotals(Sums):
    counts: Array  # (classes,)
    totals: Array  # (classes, features)

    @classmethod
    def of(cls, values: Array, labels: Array, classes: int) -> ClassTotals:
        members = np.eye(classes)[labels]
        return cls(counts=members.sum(0), totals=members.T @ values)

    @property
    def groups(self) -> int:
        return int(np.count_nonzero(self.counts))

    def explained(self) -> Array:
        """Per feature, the sum of squares that the class means account for."""
        return np.asarray((self.totals**2 / np.maximum(self.counts, 1)[:, None]).sum(0))

    def only(self, classes: Array) -> ClassTotals:
        return ClassTotals(counts=self.counts * classes, totals=self.totals * classes[:, None])


def divisible(cells: Iterable[ClassTotals], least: float) -> Array:
    """The classes that may be summed cell by cell, as none of their cells has too few windows.

    Leaving out just the small cell would not do: the class's total less the others gives it away.
    """
    counts = np.stack([cell.counts for cell in cells])
    return np.asarray(((counts == 0) | (counts >= least)).all(0))


class Spread(Payload):
    """One site's sums for an analysis of variance. Its conditions are not told apart in them."""

    by_class: ClassTotals
    squares: Array  # (features,)
    explained_by_cells: Array  # by the means of each class under each condition
    cells: int

    @classmethod
    def of(
        cls, chunks: Iterable[tuple[str, Array, Array]], classes: int, least: float = 0
    ) -> Spread:
        """From chunks of (condition, values, class numbers)."""
        cells: dict[str, ClassTotals] = {}
        squares = np.zeros(1)
        for condition, values, labels in chunks:
            flat = values.reshape(len(values), -1).astype(np.float64)
            totals = ClassTotals.of(flat, labels, classes)
            cells[condition] = totals + cells[condition] if condition in cells else totals
            squares = squares + (flat * flat).sum(0)
        whole, apart = ClassTotals.total(list(cells.values())), divisible(cells.values(), least)
        parts = [whole.only(~apart), *(cell.only(apart) for cell in cells.values())]
        return cls(
            by_class=whole,
            squares=squares,
            explained_by_cells=np.sum([part.explained() for part in parts], axis=0),
            cells=sum(part.groups for part in parts),
        )

    def of_classes(self, kept: Array) -> Spread:
        """Without the classes that no site gave."""
        by_class = ClassTotals(**{name: values[kept] for name, values in self.by_class})
        return self.model_copy(update={"by_class": by_class})


def domain_offsets(domains: Mapping[str, ClassTotals]) -> dict[str, Array]:
    """What each site or condition adds to every class: least squares on feature = class + domain.

    Subtracting a domain's plain mean would erase the classes that only it holds. The small ridge
    leaves to the class whatever the data cannot assign.
    """
    if not domains:
        return {}
    counts = np.stack([each.counts for each in domains.values()])
    whole = ClassTotals.total(list(domains.values()))
    shares = counts / np.maximum(whole.counts, 1)
    residuals = np.stack([each.totals.sum(0) for each in domains.values()]) - shares @ whole.totals
    normal = np.diag(1.001 * counts.sum(1) + 1e-6) - shares @ counts.T
    return dict(zip(domains, np.linalg.solve(normal, residuals), strict=True))
