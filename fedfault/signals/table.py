"""A site's windows, streamed from its cache in chunks of bounded size."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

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

    def class_counts(self, roles: Collection[Role]) -> Array:
        counts = np.zeros(len(self.classes), np.int64)
        for run, label in self._labelled(roles):
            counts[label] += run.stop - run.start
        return counts

    def chunks(
        self, roles: Collection[Role], shuffle: np.random.Generator | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """Scaled features (windows, channels, values) and class numbers."""
        for stored, labels in self.stored_chunks(roles, shuffle):
            yield self.scaler(stored[..., :-1]) if self.scaler else stored[..., :-1], labels

    def stored_chunks(
        self, roles: Collection[Role], shuffle: np.random.Generator | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """As the cache holds them: unscaled, with each channel's level last."""
        chunk_windows = max(1, CHUNK_BYTES // window_bytes(self.shape))
        step = max(1, chunk_windows // _PIECES_PER_CHUNK)
        pieces = [
            (run.key, start, min(start + step, run.stop), label)
            for run, label in self._labelled(roles)
            for start in range(run.start, run.stop, step)
        ]
        if shuffle:
            pieces = [pieces[number] for number in shuffle.permutation(len(pieces))]
        blocks: list[Array] = []
        labels: list[int] = []
        for number, (key, start, stop, label) in enumerate(pieces, 1):
            blocks.append(self.cache.read(key, start, stop, self.shape))
            labels += [label] * (stop - start)
            if len(labels) >= chunk_windows or number == len(pieces):
                order = shuffle.permutation(len(labels)) if shuffle else slice(None)
                yield np.concatenate(blocks)[order], np.array(labels)[order]
                blocks, labels = [], []

    def _labelled(self, roles: Collection[Role]) -> list[tuple[Run, int]]:
        numbers = {spelling_key(name): number for number, name in enumerate(self.classes)}
        return [(run, numbers[run.label]) for run in self.runs if run.role in roles]
