"""A site's on-disk cache of file headers and features, keyed by content and settings."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from fedfault.codec import Array, Payload
from fedfault.errors import InputError
from fedfault.signals.clips import Clip, by_file
from fedfault.signals.features import extract, feature_shape
from fedfault.signals.levels import SILENCE, levels_of
from fedfault.signals.manifest import Row, spelling_key
from fedfault.signals.plan import Plan
from fedfault.signals.readers import open_recording, require_file
from fedfault.signals.recording import Header, Recording
from fedfault.signals.splits import Part
from fedfault.signals.vitals import Vitals
from fedfault.storage import atomic_file, write_atomically

# Raise this whenever a reader or a feature changes what it gives: old entries are then not found.
CACHE_FORMAT = 2


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def feature_blocks(clip: Clip, recording: Recording) -> Iterator[tuple[Array, Array]]:
    """The features and the levels of a clip's windows, a block at a time."""
    return (features_of(windows, clip, recording) for windows in clip.windows(recording))


def features_of(windows: Array, clip: Clip, recording: Recording) -> tuple[Array, Array]:
    with np.errstate(all="ignore"):
        features, levels = extract(windows, clip.plan, clip.span.rpm), levels_of(windows)
    if not (np.isfinite(features).all() and np.isfinite(levels).all()):
        raise InputError(
            f"{recording.path}: its values are too large to be samples. "
            "Check the file and the manifest's scale."
        )
    return features, levels


class Probe(Payload):
    digest: str
    header: Header
    vitals: Vitals


@dataclass(frozen=True)
class CachedRow:
    row: Row
    clip: Clip
    digest: str  # of the file's content
    key: str  # of its features in the cache

    def part(self) -> Part:
        return Part(
            label=spelling_key(self.row.label),
            recording=self.digest,
            group=spelling_key(self.row.group),
            validation=self.row.split == "validation",
            starts=self.clip.window_starts() + int(self.clip.span.start * self.clip.ratio),
        )


@dataclass(frozen=True)
class Cache:
    home: Path

    @cached_property
    def folder(self) -> Path:
        return self.home / f"v{CACHE_FORMAT}"

    @cached_property
    def _features(self) -> Path:
        return self.folder / "features"

    def probes(self, rows: Sequence[Row], patterns: Sequence[str]) -> list[Probe]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds the site's data
        return by_file(
            lambda file, chosen, own: [self._probe(file, chosen)] * len(own), rows, patterns
        )

    def extract(self, rows: Sequence[Row], plan: Plan) -> list[CachedRow]:
        """Bring the rows' features into the cache. A file is opened only if some are missing."""
        probes, shape = (
            dict(zip(rows, self.probes(rows, plan.channels), strict=True)),
            feature_shape(plan),
        )
        # Every row is checked before any is extracted, so that bad input shows early.
        clips = {row: Clip.of(row, probe.header, plan) for row, probe in probes.items()}

        def of_file(file: Path, patterns: Sequence[str], own: list[Row]) -> Iterator[CachedRow]:
            with ExitStack() as resources:
                opened = cache(lambda: resources.enter_context(open_recording(file, patterns)))
                for row in own:
                    digest = probes[row].digest
                    key = self._ensure_features(clips[row], key_of(digest, patterns), shape, opened)
                    yield CachedRow(row, clips[row], digest, key)

        return by_file(of_file, rows, plan.channels)

    def _probe(self, file: Path, patterns: Sequence[str]) -> Probe:
        """A file's header and content digest; the file is read only if it has changed."""
        require_file(file)
        stat = file.stat()
        identity = (str(file.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        entry = self.folder / "probes" / key_of(*identity, tuple(patterns))
        with suppress(FileNotFoundError, ValueError):
            return Probe.from_bytes(entry.read_bytes())
        with open_recording(file, patterns) as recording, file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
            probe = Probe(digest=digest, header=recording.header, vitals=Vitals.of(recording))
        write_atomically(entry, probe.to_bytes(), durable=False)
        return probe

    def _ensure_features(
        self, clip: Clip, content: str, shape: tuple[int, int], opened: Callable[[], Recording]
    ) -> str:
        """Extract a clip's features unless they are there, and return their key."""
        settings = clip.plan.model_dump_json(exclude={"alignment"})
        key = key_of(content, clip.span, clip.positions, clip.gains, settings)
        with suppress(FileNotFoundError):
            if self._entry(key).stat().st_size == len(clip.window_starts()) * window_bytes(shape):
                return key
        recording = opened()
        with atomic_file(self._entry(key), durable=False) as file:
            alive = False
            for features, levels in feature_blocks(clip, recording):
                alive |= bool((levels > SILENCE).any())
                file.write(np.dstack([features, levels.astype(np.float32)]).tobytes())
            if not alive:
                raise InputError(
                    f"{recording.path}: no channel changes, so the sensors were dead or off. "
                    "Delete its row from the manifest."
                )
        return key

    def holds(self, key: str) -> bool:
        return self._entry(key).exists()

    def read(self, key: str, start: int, stop: int, shape: tuple[int, int]) -> Array:
        """Windows [start, stop) as (windows, channels, features then level)."""
        with self._entry(key).open("rb") as file:
            file.seek(start * window_bytes(shape))
            data = file.read((stop - start) * window_bytes(shape))
        return np.frombuffer(data, np.float32).reshape(stop - start, shape[0], shape[1] + 1)

    def _entry(self, key: str) -> Path:
        return self._features / key


def window_bytes(shape: tuple[int, int]) -> int:
    return 4 * shape[0] * (shape[1] + 1)
