"""Turns a site's recordings into cached windows, and finds them again for later messages."""

import logging
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from itertools import groupby
from pathlib import Path

import numpy as np

from fedfault import progress
from fedfault.clients.config import SiteConfig
from fedfault.clients.offer import probe_rows
from fedfault.codec import Array, Payload
from fedfault.errors import InputError
from fedfault.signals import levels
from fedfault.signals.cache import Cache, key_of
from fedfault.signals.clips import Clip, by_file
from fedfault.signals.features import feature_shape
from fedfault.signals.manifest import Row, spelling_key
from fedfault.signals.plan import Plan
from fedfault.signals.readers import open_recording
from fedfault.signals.recording import Recording
from fedfault.signals.scaling import Moments
from fedfault.signals.splits import Part, Role, SplitKind, separate_windows, split
from fedfault.signals.table import ALL, TRAIN, Run, WindowTable
from fedfault.storage import write_atomically
from fedfault.strategies import strategy_class
from fedfault.strategies.base import Site
from fedfault.strategies.payloads import Briefing, Census


class Index(Payload):
    """Where a site's windows lie in its cache, and the part that each plays."""

    site: str
    runs: list[Run]
    splits: dict[str, SplitKind]
    scarce: list[str]

    @property
    def fingerprint(self) -> str:
        return key_of(self.model_dump_json())[:16]


def take_census(config: SiteConfig, briefing: Briefing) -> Census:
    index = _build_index(config, briefing)
    table = _table(config, briefing, index)
    moments, histogram = [], levels.histogram(np.zeros((0, table.shape[0])))
    for stored, _ in table.stored_chunks(_fitted_roles(briefing)):
        moments.append(Moments.of(stored[..., :-1], pool_time=briefing.plan.is_waveform))
        histogram += levels.histogram(stored[..., -1])
    counts = zip(briefing.classes, table.class_counts(ALL).tolist(), strict=True)
    return Census(
        fingerprint=index.fingerprint,
        windows={name: count for name, count in counts if count},
        splits=index.splits,
        scarce=index.scarce,
        withheld=not config.simulated,
        moments=Moments.total(moments) if moments else None,
        levels=histogram,
    )


def open_site(config: SiteConfig, briefing: Briefing) -> Site:
    """The windows that the census counted, rebuilt if the cache has lost them."""
    index = _stored_index(config, briefing) or _build_index(config, briefing)
    if index.fingerprint not in briefing.fingerprints:
        raise InputError(
            f"{config.manifest}: the recordings of {index.site} changed during the run. "
            "Start a new run."
        )
    return Site(index.site, _table(config, briefing, index), config.simulated)


def _fitted_roles(briefing: Briefing) -> Collection[Role]:
    return ALL if strategy_class(briefing.recipe).fits_held_out else TRAIN


def _table(config: SiteConfig, briefing: Briefing, index: Index) -> WindowTable:
    shape = feature_shape(briefing.plan)
    return WindowTable(config.cache, index.runs, shape, briefing.classes, briefing.scaler)


def _index_folder(config: SiteConfig) -> Path:
    identity = (str(config.manifest), config.site, config.partition, config.min_windows)
    return config.cache.folder / "sites" / key_of(*identity)


def _stored_index(config: SiteConfig, briefing: Briefing) -> Index | None:
    with suppress(FileNotFoundError, ValueError):
        for file in _index_folder(config).iterdir():
            if file.name in briefing.fingerprints:
                index = Index.from_bytes(file.read_bytes())
                if all(config.cache.holds(key) for key in {run.key for run in index.runs}):
                    return index
    return None


def _build_index(config: SiteConfig, briefing: Briefing) -> Index:
    plan, (name, rows) = briefing.plan, config.rows()
    probes = probe_rows(config.cache, rows, plan.channels)
    # Every row is checked before any is extracted, so that bad input shows early.
    clips = [Clip.of(row, probe.header, plan) for row, probe in zip(rows, probes, strict=True)]
    keys = _extract(config.cache, rows, clips, [probe.digest for probe in probes], plan)
    parts = [
        Part(
            label=spelling_key(row.label),
            recording=probe.digest,
            group=spelling_key(row.group),
            validation=row.split == "validation",
            starts=clip.window_starts() + int(clip.span.start * clip.ratio),
        )
        for row, probe, clip in zip(rows, probes, clips, strict=True)
    ]
    roles, kinds = split(parts, plan.window, briefing.recipe.holdout, briefing.seed)
    scarce = _scarce_labels(parts, roles, briefing, config.min_windows)
    withheld = [] if config.simulated else scarce
    for label in withheld:
        logging.getLogger(__name__).warning(
            "The class %s stays out of this run: it has fewer than %d separate windows here. "
            "Record more, or lower min-windows in --node-config.",
            label,
            config.min_windows,
        )
    index = Index(
        site=name,
        runs=[
            run
            for key, part, role in zip(keys, parts, roles, strict=True)
            if part.label not in withheld
            for run in _runs(key, part.label, role)
        ],
        splits={key: kinds[key] for key in sorted(kinds) if key not in withheld},
        scarce=scarce,
    )
    if {run.label for run in index.runs} - set(map(spelling_key, briefing.classes)):
        raise InputError(f"{config.manifest}: its labels changed during the run. Start a new run.")
    write_atomically(_index_folder(config) / index.fingerprint, index.to_bytes(), durable=False)
    return index


def _extract(
    store: Cache, rows: Sequence[Row], clips: Sequence[Clip], digests: Sequence[str], plan: Plan
) -> list[str]:
    """Each row's cache key. A file is opened at most once, and only if a row of it is missing."""

    def open_once(resources: ExitStack, file: Path, patterns: Sequence[str]) -> Recording:
        return resources.enter_context(open_recording(file, patterns))

    keys, shape = [""] * len(rows), feature_shape(plan)
    for (file, patterns), numbers in progress.track(
        by_file(rows, plan.channels).items(), "  files"
    ):
        with ExitStack() as resources:
            opened = cache(partial(open_once, resources, file, patterns))
            for number in numbers:
                content = key_of(digests[number], patterns)
                keys[number] = store.ensure_features(clips[number], content, shape, opened)
    return keys


def _scarce_labels(
    parts: Sequence[Part], roles: Sequence[Array], briefing: Briefing, least: int
) -> list[str]:
    fitted = list(_fitted_roles(briefing))
    starts: dict[str, list[tuple[str, Array]]] = {}
    for part, role in zip(parts, roles, strict=True):
        used = part.starts[np.isin(role, fitted)]
        starts.setdefault(part.label, []).append((part.recording, used))
    window = briefing.plan.window
    return sorted(label for label in starts if separate_windows(starts[label], window) < least)


def _runs(key: str, label: str, roles: Array) -> list[Run]:
    runs: list[Run] = []
    for role, members in groupby(roles.tolist()):
        start = runs[-1].stop if runs else 0
        stop = start + len(list(members))
        runs.append(Run(key=key, label=label, role=role, start=start, stop=stop))
    return runs
