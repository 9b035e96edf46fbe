"""What in a manifest's recordings would spoil a model, found before any training."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from fedfault.codec import Array, Payload
from fedfault.signals import units
from fedfault.signals.cache import Probe
from fedfault.signals.channels import comparable, name_key
from fedfault.signals.clips import Span
from fedfault.signals.levels import SILENCE
from fedfault.signals.manifest import Row, spelling_key

Kind = Literal["dead", "clipped", "gap", "rate", "two labels", "leak", "order", "scale", "speed"]

_DEAD = 40  # dB below what is usual for a channel
_OTHER_UNITS = 16  # dB; g and m/s2 are 19.8 apart
_OTHER_UNITS_UNLIKE = 45  # where sites share no class, so that a fault may make the difference


class Finding(Payload):
    kind: Kind
    text: str
    paths: list[str]  # as the manifest has them


@dataclass(frozen=True)
class _Item:
    row: Row
    probe: Probe
    unit: str | None  # the commonest in the manifest

    @cached_property
    def names(self) -> list[str]:
        return [name_key(each.name) for each in comparable(self.probe.header.channels, ())]

    @cached_property
    def order(self) -> Array:
        """Of its channels, as they are matched with other files'."""
        named = all(each.named for each in self.probe.header.channels)
        return np.argsort(self.names) if named else np.arange(len(self.names))

    @cached_property
    def layout(self) -> tuple[str, ...]:
        return tuple(self.names[n] for n in self.order) if len(self.names) > 1 else ()

    @cached_property
    def gains(self) -> Array:
        """In dB. As in training, a file that states no unit is taken to be in the usual one."""
        stated = [
            each.unit and self.unit and units.factor(each.unit, self.unit)
            for each in self.probe.header.channels
        ]
        factors = [(factor or 1) * self.row.scale for factor in stated]
        return np.asarray(20 * np.log10(np.abs(factors)))

    @cached_property
    def levels(self) -> Array:
        return np.asarray((self.probe.vitals.levels.max(0) + self.gains)[self.order])


def findings_in(rows: Sequence[Row], probes: Sequence[Probe]) -> list[Finding]:
    stated = Counter(each.unit for probe in probes for each in probe.header.channels if each.unit)
    unit = max(stated, key=stated.__getitem__, default=None)
    items = [_Item(row, probe, unit) for row, probe in zip(rows, probes, strict=True)]
    files = list(
        {(item.row.file, item.row.channels, item.row.site): item for item in items}.values()
    )
    alike = _grouped(files, lambda item: item.layout)
    found = [
        *(each for group in alike for each in _faulty_channels(group)),
        *_repeats(items),
        *_missing_speeds(items),
        *(each for group in alike for check in (_orders, _scales) for each in check(group)),
    ]
    merged: dict[tuple[Kind, str], dict[str, None]] = {}
    for kind, text, paths in found:
        merged.setdefault((kind, text), {}).update(dict.fromkeys(paths))
    return [Finding(kind=kind, text=text, paths=[*paths]) for (kind, text), paths in merged.items()]


def in_words(finding: Finding, most: int = 3) -> str:
    rest = f" and {len(finding.paths) - most} more" if len(finding.paths) > most else ""
    return f"{finding.text} In {', '.join(finding.paths[:most])}{rest}."


_Found = Iterator[tuple[Kind, str, list[str]]]


def _grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _faulty_channels(alike: Sequence[_Item]) -> _Found:
    # Against a file's loudest channel, a dead one shows even if it is dead at a whole site.
    balance = np.quantile([item.levels - item.levels.max() for item in alike], 0.75, axis=0)
    for site in _grouped(alike, lambda item: spelling_key(item.row.site)):
        usual = np.quantile([item.levels for item in site], 0.25, axis=0)
        for item in site:
            header, vitals, paths = item.probe.header, item.probe.vitals, [item.row.path]
            names = [each.name for each in comparable(header.channels, ())]
            whole = item.row.start is None and item.row.stop is None
            quietest = (vitals.levels.min(0) if whole else vitals.levels.max(0))[item.order]
            dead = (quietest <= SILENCE) | (quietest + item.gains[item.order] < usual - _DEAD)
            dead |= item.levels - item.levels.max() < balance - _DEAD
            stated, listed = header.sample_rate, item.row.sample_rate
            if stated and listed and abs(stated / listed - 1) > 0.02:
                yield (
                    "rate",
                    f"The manifest's {listed:g} Hz overrides the file's {stated:g} Hz.",
                    paths,
                )
            for position in item.order[dead]:
                yield (
                    "dead",
                    f"The channel {names[position]} is dead, at least in part. Check its sensor.",
                    paths,
                )
            if vitals.clipped is not None:
                yield (
                    "clipped",
                    f"The channel {names[vitals.clipped]} is clipped. Widen its range.",
                    paths,
                )
            if header.time_fault and whole:
                text = "The time column has a gap or uneven steps. Cut it with start and stop."
                yield (
                    "gap",
                    text,
                    [f"{item.row.path} ({header.time_fault.removeprefix('its time column ')})"],
                )


def _missing_speeds(items: Sequence[_Item]) -> _Found:
    used = [item for item in items if item.row.split != "test"]
    lacking = [each.row.path for each in used if not (each.row.rpm or each.probe.header.rpm)]
    if 0 < len(lacking) < len(used):
        yield "speed", "Some rows have no rpm, so no speed is used at all. Fill it in.", lacking


def _repeats(items: Sequence[_Item]) -> _Found:
    for copies in _copies(items):
        spans = sorted(((_span(item), item) for item in copies), key=lambda each: each[0])
        reach: dict[tuple[str, str, str], tuple[float, Row]] = {}  # the last end, by kind of row
        for (start, stop), item in spans:
            row = item.row
            own = (spelling_key(row.label), row.split or "train", spelling_key(row.site))
            for (label, split, site), (end, other) in reach.items():
                paths = [other.path, row.path]
                if end <= start:
                    continue
                if label != own[0]:
                    yield "two labels", "The same recording has two labels. Correct one.", paths
                elif split != own[1]:
                    yield (
                        "leak",
                        "The same recording is on both sides of a split, which flatters scores.",
                        paths,
                    )
                elif site != own[2] and split != "test":
                    yield (
                        "leak",
                        "The same recording is at two sites, which flatters the scores.",
                        paths,
                    )
            reach[own] = max(reach.get(own, (stop, row)), (stop, row), key=lambda each: each[0])
    machines = _grouped(
        (i for i in items if i.row.group),
        lambda i: (spelling_key(i.row.site), spelling_key(i.row.group)),
    )
    for rows in ([item.row for item in group] for group in machines):
        if len(sides := {row.split or "train": row.path for row in rows}) > 1:
            yield (
                "leak",
                "The same group is on both sides of a split, which flatters the scores.",
                [*sides.values()],
            )


def _span(item: _Item) -> tuple[float, float]:
    """In samples, less one at its start, as times are written with few digits."""
    if item.row.start is None and item.row.stop is None:
        return 0, item.probe.header.samples
    span = Span.of(item.row, item.probe.header)
    return span.start + 1, span.stop


def _copies(items: Sequence[_Item]) -> Iterator[list[_Item]]:
    """Rows that hold the same samples. Sorted along one direction, copies are neighbours."""
    for same_size in _grouped(
        items, lambda i: (i.probe.header.samples, len(i.probe.header.channels))
    ):
        direction = np.random.default_rng(0).normal(size=len(same_size[0].probe.vitals.mark))
        ranked = sorted(same_size, key=lambda item: float(item.probe.vitals.mark @ direction))
        groups: list[list[_Item]] = []
        for item in ranked:
            if home := next((group for group in groups[-8:] if _same(group[0], item)), None):
                home.append(item)
            else:
                groups.append([item])
        yield from (group for group in groups if len(group) > 1)


def _same(a: _Item, b: _Item) -> bool:
    one, other = a.probe.vitals, b.probe.vitals
    if np.linalg.norm(one.mark - other.mark) >= 2e-3 * np.linalg.norm(one.mark):
        return False
    # Two recordings of a clean sine begin alike too, but differ in their noise.
    shapes = [np.sort(each.shape - each.shape.max(1, keepdims=True), 0) for each in (one, other)]
    return bool(np.median(np.abs(shapes[0] - shapes[1])) < 0.05)


def _orders(alike: Sequence[_Item]) -> _Found:
    if not alike[0].layout:
        return
    usual_names = Counter(tuple(item.names) for item in alike).most_common(1)[0][0]
    for item in (item for item in alike if tuple(item.names) != usual_names):
        text = "The channels are in another order than in most files. They are matched by name."
        yield "order", text, [item.row.path]
    for group in _grouped(alike, lambda item: spelling_key(item.row.label)):
        # Less their mean, so that what is left is how the sensors differ from each other.
        shapes = np.stack([(i.probe.vitals.shape + i.gains[:, None])[i.order] for i in group])
        shapes -= shapes.mean(1, keepdims=True)
        usual = np.median(shapes, 0)
        scatter = np.median(np.abs(shapes - usual).mean((1, 2)))
        for item, shape in zip(group, shapes, strict=True) if len(group) > 2 else ():
            gaps = np.abs(shape[:, None] - usual).mean(2)
            nearest, own = gaps.argmin(1), gaps.diagonal()
            moved = nearest != np.arange(len(nearest))
            if (
                moved.any()
                and len(set(nearest)) == len(nearest)
                and own[moved].mean() > max(2.5 * gaps.min(1)[moved].mean(), 3 * scatter, 3)
            ):
                text = "The channels look like other files' in another order. Check the cables."
                yield "order", text, [item.row.path]


def _scales(alike: Sequence[_Item]) -> _Found:
    sites = _grouped(alike, lambda item: spelling_key(item.row.site))
    levels = [
        {
            spelling_key(own[0].row.label): np.median([item.levels.max() for item in own])
            for own in _grouped(site, lambda item: spelling_key(item.row.label))
        }
        for site in sites
    ]
    # Of two sites, either may be the odd one, and one finding is enough.
    for site, own in (
        [*zip(sites, levels, strict=True)][len(sites) == 2 :] if len(sites) > 1 else ()
    ):
        others = [each for each in levels if each is not own]
        gaps = [
            np.median([level - each[label] for each in others if label in each])
            for label, level in own.items()
            if any(label in each for each in others)
        ]
        usual = np.median([np.median([*each.values()]) for each in others])
        gap = float(np.median(gaps or np.array([*own.values()]) - usual))
        # Where a class is at just two sites, the odd one would make the other look odd too.
        overall = abs(np.median([*own.values()]) - usual) > _OTHER_UNITS / 2
        if (
            overall
            and abs(gap) > (_OTHER_UNITS if gaps else _OTHER_UNITS_UNLIKE)
            and abs(gap) < -SILENCE / 1.5
        ):
            ratio = float(f"{10 ** (abs(gap) / 20):.2g}")
            factor = f"{ratio:g} times {'larger' if gap > 0 else 'smaller'}"
            text = (
                f"The signals of {site[0].row.site} are about {factor} than other sites', which "
                "suggests other units. If so, give its rows a scale."
            )
            yield "scale", text, [item.row.path for item in site]
