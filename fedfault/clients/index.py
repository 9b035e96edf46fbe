"""Which cached windows a site has, and the part that each plays. Later messages find it on disk."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

import numpy as np

from fedfault.clients.arrivals import Arrivals, row_id
from fedfault.clients.config import SiteConfig
from fedfault.clients.windows import runs_of
from fedfault.codec import Array, Payload
from fedfault.errors import InputError
from fedfault.signals.cache import CachedRow, key_of
from fedfault.signals.features import columns_of, feature_shape
from fedfault.signals.manifest import spelling_key
from fedfault.signals.splits import Part, Role, SplitKind, separate_windows, split
from fedfault.signals.table import ALL, TRAIN, Run, WindowTable
from fedfault.storage import write_atomically
from fedfault.strategies import strategy_class
from fedfault.strategies.payloads import Briefing, Census
from fedfault.strategies.site import Node, Site


class FirstRows(Payload):
    """Of a manifest that may grow: the rows with which the site entered the run."""

    ids: list[str]


class Index(Payload):
    site: str
    runs: list[Run]
    splits: dict[str, SplitKind]
    scarce: list[str]
    fingerprint: str
    rows: list[str]

    def census(self, site: Site) -> Census:
        """By name, and as yet without its sums."""
        counts = zip(site.windows.classes, site.windows.class_counts(ALL).tolist(), strict=True)
        return Census(
            fingerprint=self.fingerprint,
            windows={name: count for name, count in counts if count},
            splits=self.splits,
            scarce=self.scarce,
            withheld=not site.simulated,
            summary=None,
        )

    def open(self, config: SiteConfig, briefing: Briefing) -> Site:
        plan = briefing.plan
        return Site(
            *config.places(self.site, briefing.run_id),
            windows=WindowTable(
                config.cache,
                self.runs,
                feature_shape(plan),
                briefing.classes,
                briefing.scaler,
                columns_of(plan, briefing.recipe.features),
            ),
            arrivals=Arrivals(config, briefing, set(self.rows)),
            simulated=config.simulated,
            min_windows=0
            if config.simulated
            else config.min_windows(briefing.recipe) / (1 - plan.overlap),
        )


def open_site(config: SiteConfig, briefing: Briefing) -> Site:
    index = counted_index(config, briefing)
    site = index.open(config, briefing)
    if briefing.recipe.follows_arrivals and not site.recall("rows", FirstRows):
        site.remember("rows", FirstRows(ids=index.rows))
    return site


def counted_index(config: SiteConfig, briefing: Briefing) -> Index:
    """The windows that the census counted, rebuilt if the cache has lost them."""
    if (index := _stored_index(config, briefing)) is None:
        index = build_index(config, briefing)
        if index.fingerprint not in briefing.fingerprints:
            raise InputError(
                f"{config.manifest}: the recordings of {index.site} changed during the run. "
                "Start a new run."
            )
    return index


def fitted_roles(briefing: Briefing) -> Collection[Role]:
    """Those that every member learns from."""
    recipe = briefing.recipe
    fits_all = strategy_class(recipe).at_sites(recipe).fits_held_out and not recipe.members
    return ALL if fits_all else TRAIN


def build_index(config: SiteConfig, briefing: Briefing) -> Index:
    plan, (name, rows) = briefing.plan, config.rows()
    if briefing.recipe.follows_arrivals and not config.anchor:
        first = Node(*config.places(name, briefing.run_id)).recall("rows", FirstRows)
        ids = set(first.ids) if first else {row_id(r) for r in rows if (r.arrives or 0) <= 1}
        if not (rows := [row for row in rows if row_id(row) in ids]):
            raise InputError(f"{config.manifest}: {name} has no row from the first round on.")
    for row in rows:
        if plan.alignment == "condition" and not row.condition:
            raise InputError(f"{row.place}: has no condition to align by. Fill in that column.")
    cached = config.cache.extract(rows, plan)
    parts = [each.part() for each in cached]
    roles, kinds = split(parts, plan.window, briefing.recipe.holdout, briefing.seed)
    least = config.min_windows(briefing.recipe)
    scarce = _scarce_labels(parts, roles, briefing, least)
    withheld = [] if config.simulated else scarce
    for label in withheld:
        logging.getLogger(__name__).warning(
            "The class %s stays out of this run: it has fewer than %d separate windows here. "
            "Record more, or lower min_windows in the site's policy.",
            label,
            least,
        )
    runs = runs_of(cached, roles, name)
    runs = [run for run in runs if run.label not in withheld]
    held_out = sum(run.stop - run.start for run in runs if run.role == Role.HELD_OUT)
    if not config.simulated and 0 < held_out < least:
        # Counts and scores of so few windows would be those of the windows themselves.
        unscored = {Role.HELD_OUT: Role.GAP}
        runs = [r.model_copy(update={"role": unscored.get(r.role, r.role)}) for r in runs]
        kinds = dict.fromkeys(kinds, "none")
    index = Index(
        site=name,
        runs=runs,
        splits={key: kinds[key] for key in sorted(kinds) if key not in withheld},
        scarce=scarce,
        fingerprint=_fingerprint(name, cached, runs),
        rows=[row_id(row) for row in rows],
    )
    if {run.label for run in index.runs} - set(map(spelling_key, briefing.classes)):
        raise InputError(f"{config.manifest}: its labels changed during the run. Start a new run.")
    write_atomically(
        _index_folder(config, briefing) / index.fingerprint, index.to_bytes(), durable=False
    )
    return index


def _fingerprint(site: str, cached: Sequence[CachedRow], runs: Sequence[Run]) -> str:
    """Checkpoints keep this, so it must not depend on paths or on how the cache is laid out."""
    spans = [(each.digest, *astuple(each.clip.span), each.clip.gains) for each in cached]
    windows = [(run.label, run.domain, int(run.role), run.start, run.stop) for run in runs]
    return key_of(site, spans, windows)[:16]


def _index_folder(config: SiteConfig, briefing: Briefing) -> Path:
    least = config.min_windows(briefing.recipe)
    identity = (str(config.manifest), config.site, config.partition, least)
    return config.cache.folder / "sites" / key_of(*identity, briefing.plan.model_dump_json())


def _stored_index(config: SiteConfig, briefing: Briefing) -> Index | None:
    with suppress(FileNotFoundError, ValueError):
        for file in _index_folder(config, briefing).iterdir():
            if file.name in briefing.fingerprints:
                index = Index.from_bytes(file.read_bytes())
                if all(config.cache.holds(key) for key in {run.key for run in index.runs}):
                    return index
    return None


def _scarce_labels(
    parts: Sequence[Part], roles: Sequence[Array], briefing: Briefing, least: int
) -> list[str]:
    fitted = list(fitted_roles(briefing))
    starts: dict[str, list[tuple[str, Array]]] = {}
    for part, role in zip(parts, roles, strict=True):
        used = part.starts[np.isin(role, fitted)]
        starts.setdefault(part.label, []).append((part.recording, used))
    window = briefing.plan.window
    return sorted(label for label in starts if separate_windows(starts[label], window) < least)
