"""Cached rows as runs of windows."""

from collections.abc import Sequence
from itertools import groupby

from fedfault.codec import Array
from fedfault.signals.cache import CachedRow
from fedfault.signals.manifest import spelling_key
from fedfault.signals.spread import condition_of
from fedfault.signals.table import Run


def runs_of(cached: Sequence[CachedRow], roles: Sequence[Array], site: str) -> list[Run]:
    runs = []
    for each, own in zip(cached, roles, strict=True):
        row, clip, start = each.row, each.clip, 0
        for role, members in groupby(own.tolist()):
            stop = start + len(list(members))
            runs.append(
                Run(
                    key=each.key,
                    label=spelling_key(row.label),
                    condition=condition_of(row.condition, clip.span.rpm),
                    domain=clip.plan.domain_of(row.site or site, row.condition),
                    role=role,
                    start=start,
                    stop=stop,
                )
            )
            start = stop
    return runs
