"""Columns of a file that can only be read from its start: in memory at first, then on disk."""

import os
from bisect import bisect_right
from contextlib import ExitStack
from functools import cached_property
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import numpy as np

from fedfault.codec import Array

_IN_MEMORY = 96 * 2**20  # bytes


class Stored(NamedTuple):
    place: int
    kind: np.dtype  # the file's own, which may be a quarter as wide as a double


class Spool:
    def __init__(self, resources: ExitStack) -> None:
        self._resources, self._room = resources, _IN_MEMORY

    @cached_property
    def _file(self) -> IO[bytes]:
        return self._resources.enter_context(TemporaryFile(buffering=0))

    def keep(self, values: Array) -> Array | Stored:
        self._room -= values.nbytes
        if self._room >= 0:
            return values
        place = self._file.tell()
        values.tofile(self._file)
        return Stored(place, values.dtype)

    def read(self, piece: Array | Stored, start: int, stop: int) -> Array:
        if isinstance(piece, Stored):
            self._file.seek(piece.place + piece.kind.itemsize * start)
            values = np.fromfile(self._file, piece.kind, stop - start)
            self._file.seek(0, os.SEEK_END)
        else:
            values = piece[start:stop]
        return values.astype(np.float64, copy=False)


class Series:
    """One column, which grows piece by piece."""

    def __init__(self, spool: Spool) -> None:
        self._spool, self._starts = spool, [0]
        self._pieces: list[Array | Stored] = []

    def __len__(self) -> int:
        return self._starts[-1]

    def append(self, values: Array) -> None:
        self._pieces.append(self._spool.keep(np.ascontiguousarray(values)))
        self._starts.append(len(self) + len(values))

    def load(self, start: int, stop: int) -> list[Array]:
        number, parts = bisect_right(self._starts, start) - 1, []
        while number < len(self._pieces) and (first := self._starts[number]) < stop:
            last = min(stop, self._starts[number + 1])
            parts.append(
                self._spool.read(self._pieces[number], max(start - first, 0), last - first)
            )
            number += 1
        return parts
