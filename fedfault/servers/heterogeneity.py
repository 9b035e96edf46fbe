"""Which kind of heterogeneity a federation has, from the sums of the census.

An analysis of variance per feature, within each class: how much of the variance lies between
sites, and how much between the conditions of one site.
"""

from collections.abc import Mapping

import numpy as np

from fedfault.codec import Array
from fedfault.diagnosis.metrics import MIXED_SHARE, Heterogeneity, Scenario
from fedfault.signals.spread import ClassTotals, Spread

_SKEWED = 0.2  # of a site's windows would have to change class to give the federation's mix
_AMPLE = 4  # windows per class, at the median site


def assess(spreads: Mapping[str, Spread]) -> Heterogeneity | None:
    if len(spreads) < 2:
        return None
    sites = [spread.by_class for spread in spreads.values()]
    whole, counts = ClassTotals.total(sites), np.stack([site.counts for site in sites])
    between = _share(
        squares=np.sum([spread.squares for spread in spreads.values()], axis=0),
        coarse=(whole.explained(), whole.groups),
        fine=(np.sum([site.explained() for site in sites], axis=0), sum(s.groups for s in sites)),
        windows=counts.sum(),
    )
    within = {}
    for name, spread in spreads.items():
        site = spread.by_class
        coarse = (site.explained(), site.groups)
        fine = (spread.explained_by_cells, spread.cells)
        if (share := _share(spread.squares, coarse, fine, site.counts.sum())) is not None:
            within[name] = share
    mixes = counts / counts.sum(1, keepdims=True)
    skew = float(np.abs(mixes - whole.counts / whole.counts.sum()).sum(1).mean() / 2)
    per_class = float(np.median(counts.sum(1) / np.count_nonzero(counts, axis=1)))

    scenario: Scenario = "alike"
    if max(within.values(), default=0) >= max(MIXED_SHARE, (between or 0) / 2):
        scenario = "mixed_within"
    elif (between or 0) >= MIXED_SHARE:
        scenario = "mixed_between"
    elif skew >= _SKEWED or per_class < _AMPLE:
        scenario = "uneven"
    return Heterogeneity(
        scenario=scenario, between_sites=between, within_sites=within, label_skew=skew
    )


def _share(
    squares: Array, coarse: tuple[Array, int], fine: tuple[Array, int], windows: float
) -> float | None:
    """The share of the variance within coarse groups that finer ones explain, over all features.

    Each grouping is its explained sum of squares and its number of groups. The share is adjusted
    for what so many groups would explain by chance.
    """
    if not coarse[1] < fine[1] < windows:
        return None
    before, after = ((squares - sums) / (windows - groups) for sums, groups in (coarse, fine))
    varies = before > 1e-10 * squares / windows
    return (
        float(np.clip(1 - (after[varies] / before[varies]).mean(), 0, 1)) if varies.any() else None
    )
