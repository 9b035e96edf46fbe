"""Which anchor each edge belongs to."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import combinations
from math import inf, sqrt

from fedfault.signals.sketch import Sketch

Group = tuple[str, ...]


class Unsurveyed(Exception):
    """The answer depends on a sketch that is not at hand."""


class Grouping:
    def __init__(self, sketches: Mapping[str, Sketch | None], least: int) -> None:
        """`sketches` has every edge that is present, and `least` is the smallest group allowed."""
        self.sketches, self.least = sketches, least
        self._pooled = cache(lambda group: Sketch.total([*map(self._sketch, group)]))
        self._distance = cache(lambda a, b: self._pooled(a).distance(self._pooled(b)))

    def nearest(self, edges: Sequence[str], groups: Mapping[str, Sequence[str]]) -> str:
        """The anchor whose edges are most like these. With no class in common, the smallest."""

        def rank(anchor: str) -> tuple[float, int]:
            group = tuple(groups[anchor])
            distance = self._distance(tuple(edges), group) if group else None
            return inf if distance is None else distance, len(group)

        return min(groups, key=rank) if len(groups) > 1 else next(iter(groups))

    def clusters(self, edges: Collection[str], most: int) -> list[Group]:
        """At most so many groups, none too small and none of a single class."""
        groups: list[Group] = [(edge,) for edge in edges] if most > 1 else [tuple(edges)]
        while len(groups) > 1:
            unfit = {g for g in groups if len(g) < self.least or self._pooled(g).held.sum() < 2}
            if not unfit and len(groups) <= most:
                break
            pairs = (pair for pair in combinations(groups, 2) if not unfit or unfit & set(pair))
            a, b = min(pairs, key=self._cost)
            groups = [group for group in groups if group not in (a, b)] + [a + b]
        return sorted(tuple(sorted(group)) for group in groups)

    def assign(
        self,
        anchors: Sequence[str],
        wishes: Mapping[str, str],
        before: Mapping[str, Sequence[str]],
        afresh: bool,
    ) -> dict[str, list[str]]:
        """Each anchor's edges, which may be none.

        An edge goes to the anchor that its manifest names, if that is present. Otherwise it stays
        where it was `before`, unless the groups are made `afresh`, or it goes to the nearest.
        """
        homes = {edge: anchor for anchor in anchors for edge in before.get(anchor, ())}
        homes = ({} if afresh else homes) | {e: a for e, a in wishes.items() if a in anchors}
        groups = {a: [edge for edge in self.sketches if homes.get(edge) == a] for a in anchors}
        free = [edge for edge in self.sketches if edge not in homes]
        vacant = [anchor for anchor in anchors if not groups[anchor]]
        if vacant and len(free) >= self.least:
            for cluster in self.clusters(free, len(vacant)):
                anchor = max(vacant, key=lambda a: len(set(cluster) & set(before.get(a, ()))))
                groups[anchor], free = list(cluster), []
                vacant.remove(anchor)
        self._place(free, groups)
        for anchor in anchors:
            if 0 < len(groups[anchor]) < self.least:
                stranded, groups[anchor] = groups[anchor], []
                self._place(stranded, groups)
        return {anchor: sorted(groups[anchor]) for anchor in anchors}

    def _sketch(self, edge: str) -> Sketch:
        if not (sketch := self.sketches[edge]):
            raise Unsurveyed
        return sketch

    def _place(self, edges: Sequence[str], groups: dict[str, list[str]]) -> None:
        settled = {anchor: tuple(group) for anchor, group in groups.items() if group}
        for edge in edges:
            groups[self.nearest([edge], settled) if settled else next(iter(groups))].append(edge)

    def _cost(self, pair: tuple[Group, Group]) -> tuple[float, int]:
        """Weighted as by Ward, so that one large group does not swallow the others one by one."""
        distance, (n, m) = self._distance(*pair), map(len, pair)
        return inf if distance is None else distance * sqrt(n * m / (n + m)), n + m
