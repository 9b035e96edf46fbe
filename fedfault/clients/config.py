"""A site's own configuration. None of it comes from the run, which the cloud controls."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from flwr.app import UserConfig
from platformdirs import user_cache_path, user_state_path

from fedfault.errors import InputError, suggest
from fedfault.signals.cache import Cache
from fedfault.signals.manifest import Row, by_site, read_manifest, spelling_key
from fedfault.signals.readers import require_file

MIN_WINDOWS = 8  # sums over fewer separate windows than this approach the windows themselves


def cache_home() -> Path:
    return Path(os.environ.get("FEDFAULT_CACHE") or user_cache_path("fedfault")).absolute()


def environment_name(key: str) -> str:
    return f"FEDFAULT_{key.upper().replace('-', '_')}"


def own_setting(node_config: UserConfig, key: str) -> str:
    """From the node's configuration or, as Ray's nodes have none, the host's environment."""
    return str(node_config.get(key, os.environ.get(environment_name(key), "")))


def training_sites(manifest: Path, simulated: bool = True) -> dict[str, list[Row]]:
    require_file(manifest)
    stat = manifest.stat()
    return _training_sites(manifest, simulated, (stat.st_ino, stat.st_size, stat.st_ctime_ns))


@lru_cache(maxsize=1)  # simulated sites share a process and a manifest
def _training_sites(manifest: Path, simulated: bool, version: object) -> dict[str, list[Row]]:
    rows = read_manifest(manifest, required=["label", "site"] if simulated else ["label"])
    if not (sites := by_site([row for row in rows if row.split != "test"])):
        raise InputError(f"{manifest}: every row's split is test. Leave some rows for training.")
    return sites


@dataclass(frozen=True)
class SiteConfig:
    manifest: Path
    cache: Cache
    site: str  # chooses among a manifest's sites, or names a manifest that has none
    partition: tuple[int, int] | None  # in simulation: this site's position, and how many there are
    min_windows: int
    state: Path  # unlike the cache, this cannot be rebuilt
    pooled: bool  # a baseline in simulation: this one node holds every site's rows

    @classmethod
    def of(cls, node_config: UserConfig, pooled: bool) -> "SiteConfig":
        simulation = own_setting(node_config, "simulation-manifest")
        partition = None
        if "manifest" not in node_config and simulation and "partition-id" in node_config:
            partition = int(node_config["partition-id"]), int(node_config["num-partitions"])
        elif "manifest" not in node_config:
            raise InputError(
                "This node has no manifest. Start a SuperNode with --node-config "
                "'manifest=\"/path/manifest.csv\"', or a simulation's SuperLink with the "
                "environment variable FEDFAULT_SIMULATION_MANIFEST."
            )
        return cls(
            manifest=Path(str(node_config.get("manifest", simulation))).absolute(),
            cache=Cache(Path(str(node_config.get("cache", cache_home())))),
            site=str(node_config.get("site", "")),
            partition=partition,
            min_windows=int(node_config.get("min-windows", MIN_WINDOWS)),
            state=Path(own_setting(node_config, "state") or user_state_path("fedfault")),
            pooled=pooled and partition is not None,
        )

    @property
    def simulated(self) -> bool:
        return self.partition is not None

    def rows(self) -> tuple[str, list[Row]]:
        """The site's name and its training rows."""
        sites = training_sites(self.manifest, self.simulated)
        if self.pooled:
            sites = {"pooled": [row for rows in sites.values() for row in rows]}
        if self.partition:
            position, count = self.partition
            if count != len(sites):
                raise InputError(
                    f"{self.manifest}: has {len(sites)} sites, but the simulation has {count} "
                    f"nodes. Set num-supernodes={len(sites)}."
                )
            return list(sites.items())[position]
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
