"""A site's own configuration. None of it comes from the run, which the cloud controls."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count, islice
from pathlib import Path

from flwr.app import UserConfig

from fedfault.clients.policy import Policy
from fedfault.errors import InputError, suggest
from fedfault.signals.cache import Cache, key_of
from fedfault.signals.manifest import (
    QUEUE_MANIFEST,
    Row,
    by_site,
    first_spellings,
    read_manifest,
    read_queue,
    spelling_key,
)
from fedfault.signals.readers import require_file
from fedfault.storage import cache_home, state_home
from fedfault.strategies.recipe import Recipe
from fedfault.strategies.sealing import KEY_FORMAT


def environment_name(key: str) -> str:
    return f"FEDFAULT_{key.upper().replace('-', '_')}"


def own_setting(node_config: UserConfig, key: str) -> str:
    """From the node's configuration or, as Ray's nodes have none, the host's environment."""
    return str(node_config.get(key, os.environ.get(environment_name(key), "")))


def state_of(node_config: UserConfig) -> Path:
    return Path(own_setting(node_config, "state") or state_home())


def is_simulated(node_config: UserConfig) -> bool:
    deployed = node_config.get("manifest") or node_config.get("anchor")
    listed = own_setting(node_config, "simulation-manifest") and "partition-id" in node_config
    return bool(listed and not deployed)


@dataclass(frozen=True)
class Listing:
    """A manifest's training rows."""

    sites: dict[str, list[Row]]
    anchors: list[str]  # all that it names
    siteless: list[Row]

    def anchor_names(self, wanted: int) -> list[str]:
        """For a simulation: those that it names, then numbered ones."""
        taken = set(map(spelling_key, self.anchors))
        numbered = (name for n in count(1) if (name := f"anchor-{n}") not in taken)
        return [*self.anchors, *islice(numbered, wanted)][:wanted]


def listing_of(
    manifest: Path, simulated: bool = True, queues: Sequence[Path] = (), growing: bool = False
) -> Listing:
    """In a manifest that is `growing`, a row may still lack its label, and is then passed over."""
    files = [manifest, *(each / QUEUE_MANIFEST if each.is_dir() else each for each in queues)]
    for file in files:
        require_file(file)
    version = tuple((s.st_ino, s.st_size, s.st_ctime_ns) for s in map(Path.stat, files))
    return _listing(manifest, simulated, tuple(files[1:]), growing, version)


@lru_cache(maxsize=2)  # simulated sites share a process and a manifest
def _listing(
    manifest: Path, simulated: bool, queues: tuple[Path, ...], growing: bool, version: object
) -> Listing:
    required = [*([] if growing else ["label"]), *(["site"] if simulated else [])]
    rows = [row for row in read_manifest(manifest, required) if row.label]
    named = first_spellings(row.site for row in rows)
    for row in (row for queue in queues for row in read_queue(queue)):
        if len(named) > 1 and spelling_key(row.site) not in named.keys() - {""}:
            raise InputError(f"{row.place}: names no site of {manifest}. Fill in its site column.")
        rows.append(row if len(named) > 1 else replace(row, site=rows[0].site))
    if not (sites := by_site([row for row in rows if row.split != "test"])):
        raise InputError(f"{manifest}: every row's split is test. Leave some rows for training.")
    siteless = sites.get("", [])
    if simulated and not (sites := {name: own for name, own in sites.items() if name}):
        raise InputError(f"{manifest}: no training row has a site. Fill in that column.")
    anchors = first_spellings(row.anchor for row in rows if row.anchor and row.split != "test")
    return Listing(sites, [anchors[key] for key in sorted(anchors)], siteless)


@dataclass(frozen=True)
class SiteConfig:
    manifest: Path | None  # an anchor needs none
    queues: tuple[Path, ...]  # of monitors, whose labelled rows join the manifest's
    cache: Cache
    site: str  # chooses among a manifest's sites, or names a manifest that has none
    anchor: str  # its name, if this node is an anchor
    partition: tuple[int, int] | None  # in simulation: this node's position, and how many there are
    policy: Policy
    keys: Path | None  # if not in the state folder
    roster: Path | None
    state: Path  # unlike the cache, this cannot be rebuilt
    pooled: bool  # a baseline in simulation: this one node holds every site's rows

    @classmethod
    def of(cls, node_config: UserConfig, pooled: bool) -> SiteConfig:
        manifest, anchor = node_config.get("manifest"), str(node_config.get("anchor", ""))
        simulation, partition = own_setting(node_config, "simulation-manifest"), None
        queues = tuple(
            Path(each) for each in own_setting(node_config, "queue").split(os.pathsep) if each
        )
        if is_simulated(node_config):
            manifest = simulation
            partition = int(node_config["partition-id"]), int(node_config["num-partitions"])
            listing = listing_of(Path(manifest).absolute(), True, queues, growing=True)
            sites = 1 if pooled else len(listing.sites)
            if partition[1] < sites:
                raise InputError(
                    f"{manifest}: has {sites} sites, but the simulation has {partition[1]} "
                    f"nodes. Set num-supernodes={sites}, plus one for each anchor."
                )
            if partition[0] >= sites:  # the nodes beyond the sites are anchors
                anchor = listing.anchor_names(partition[0] - sites + 1)[-1]
        elif not (manifest or anchor):
            raise InputError(
                "This node has no manifest. Start a SuperNode with --node-config "
                "'manifest=\"/path/manifest.csv\"' or 'anchor=\"NAME\"', or a simulation's "
                "SuperLink with the environment variable FEDFAULT_SIMULATION_MANIFEST."
            )
        return cls(
            manifest=Path(str(manifest)).absolute() if manifest else None,
            queues=queues,
            cache=Cache(Path(str(node_config.get("cache", cache_home())))),
            site=str(node_config.get("site", "")),
            anchor=anchor,
            partition=partition,
            policy=Policy.of(node_config, simulated=partition is not None),
            keys=Path(str(node_config["keys"])) if "keys" in node_config else None,
            roster=Path(str(node_config["roster"])) if "roster" in node_config else None,
            state=state_of(node_config),
            pooled=pooled and partition is not None,
        )

    @property
    def simulated(self) -> bool:
        return self.partition is not None

    def min_windows(self, recipe: Recipe) -> int:
        return max(self.policy.min_windows, recipe.min_windows or 0)

    def places(self, name: str, run_id: str) -> tuple[str, Path, Path, Path | None]:
        """The node's name, the folder of its state in a run, its keys' file and its roster."""
        # Hashed, because the run's id comes from the cloud and names are users' text.
        identity = ("anchor", name) if self.anchor else (name,)
        keys = self.state / "keys" / f"v{KEY_FORMAT}-{key_of(*identity)}.json"
        return name, self.state / key_of(run_id, *identity), self.keys or keys, self.roster

    def rows(self, growing: bool = False) -> tuple[str, list[Row]]:
        """The node's name and its training rows."""
        if self.manifest is None:
            return self.anchor, []
        listing = listing_of(self.manifest, self.simulated, self.queues, growing)
        sites = listing.sites
        if self.anchor:
            own = ("", spelling_key(self.anchor))
            return self.anchor, [r for r in listing.siteless if spelling_key(r.anchor) in own]
        if self.pooled:
            return "pooled", [row for rows in sites.values() for row in rows]
        if self.partition:
            return list(sites.items())[self.partition[0]]
        if list(sites) == [""] and self.site:
            return self.site, sites[""]
        if not self.site and (len(sites) > 1 or "" in sites):
            raise InputError(
                f"{self.manifest}: does not name exactly one site. "
                'Say which this is with site="NAME" in --node-config.'
            )
        for name, rows in sites.items():
            if not self.site or spelling_key(name) == spelling_key(self.site):
                return name, rows
        raise InputError(f"{self.manifest}: has no site {self.site}. {suggest(self.site, sites)}")
