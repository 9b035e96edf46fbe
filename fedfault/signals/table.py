"""A site's windows, streamed from its cache in chunks of bounded size."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedfault.codec import Array, Payload
from fedfault.signals.cache import Cache, window_bytes
from fedfault.signals.manifest import spelling_key
from fedfault.signals.scaling import Scaler
from fedfault.signals.splits import Role

TRAIN, HELD_OUT, ALL = (Role.TRAIN,), (Role.HELD_OUT,), tuple(Role)
CHUNK_BYTES = 2**25
_PIECES_PER_CHUNK = 256  # so that a shuffled chunk mixes many recordings


class Run(Payload):
    """Consecutive windows of one cache entry that share a role."""

    key: str
    label: str  # its spelling key
    condition: str
    domain: str  # what it is aligned by
    role: Role
    start: int
    stop: int


@dataclass(frozen=True)
class WindowTable:
    cache: Cache
    runs: Sequence[Run]
    shape: tuple[int, int]
    classes: Sequence[str]
    scaler: Scaler | None
    columns: Array | None = None  # of the features, where the model reads only some

    def class_counts(self, roles: Collection[Role]) -> Array:
        counts = np.zeros(len(self.classes), np.int64)
        for run, label in self._labelled(roles):
            counts[label] += run.stop - run.start
        return counts

    def by_condition(self) -> dict[str, WindowTable]:
        groups: dict[str, list[Run]] = {}
        for run in self.runs:
            groups.setdefault(run.condition, []).append(run)
        return {condition: replace(self, runs=runs) for condition, runs in groups.items()}

    def epochs(
        self, roles: Collection[Role], shuffle: np.random.Generator
    ) -> Iterator[Iterable[tuple[Array, Array]]]:
        """Endless passes in new orders. A table that fits one chunk is read only once."""
        if not 0 < self.class_counts(roles).sum() * window_bytes(self.shape) < CHUNK_BYTES // 2:
            while True:
                yield self.chunks(roles, shuffle)
        features, labels = map(np.concatenate, zip(*self.chunks(roles), strict=True))
        while True:
            order = shuffle.permutation(len(labels))
            yield [(features[order], labels[order])]

    def chunks(
        self, roles: Collection[Role], shuffle: np.random.Generator | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """Scaled features (windows, channels, values) and class numbers."""
        assert self.scaler
        for stored, labels, domains in self._read(roles, shuffle):
            features = self.scaler(stored[..., :-1])
            for domain in self.scaler.offsets.keys() & set(domains):
                features[domains == domain] = self.scaler(stored[domains == domain, :, :-1], domain)
            yield features if self.columns is None else features[..., self.columns], labels

    def stored_chunks(self, roles: Collection[Role]) -> Iterator[tuple[Array, Array]]:
        """As the cache holds them: unscaled, with each channel's level last."""
        return ((stored, labels) for stored, labels, _ in self._read(roles, None))

    def _read(
        self, roles: Collection[Role], shuffle: np.random.Generator | None
    ) -> Iterator[tuple[Array, Array, Array]]:
        chunk_windows = max(1, CHUNK_BYTES // window_bytes(self.shape))
        step = max(1, chunk_windows // _PIECES_PER_CHUNK)
        pieces = [
            (run, start, min(start + step, run.stop), label)
            for run, label in self._labelled(roles)
            for start in range(run.start, run.stop, step)
        ]
        if shuffle:
            pieces = [pieces[number] for number in shuffle.permutation(len(pieces))]
        blocks: list[Array] = []
        labels: list[int] = []
        domains: list[str] = []
        for number, (run, start, stop, label) in enumerate(pieces, 1):
            blocks.append(self.cache.read(run.key, start, stop, self.shape))
            labels += [label] * (stop - start)
            domains += [run.domain] * (stop - start)
            if len(labels) >= chunk_windows or number == len(pieces):
                order = shuffle.permutation(len(labels)) if shuffle else slice(None)
                yield (
                    np.concatenate(blocks)[order],
                    np.array(labels)[order],
                    np.array(domains)[order],
                )
                blocks, labels, domains = [], [], []

    def _labelled(self, roles: Collection[Role]) -> list[tuple[Run, int]]:
        numbers = {spelling_key(name): number for number, name in enumerate(self.classes)}
        return [(run, numbers[run.label]) for run in self.runs if run.role in roles]
