"""Delimited rows from a pipe. Its first rows settle the layout, as a file's would."""

import csv
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fedfault.codec import Array
from fedfault.errors import InputError
from fedfault.signals.readers.columns import from_columns
from fedfault.signals.readers.dialect import sniff
from fedfault.signals.readers.fields import entries_in, stated_timing
from fedfault.signals.readers.rows import MAX_LINE, parse
from fedfault.signals.readers.text import columns_of
from fedfault.signals.recording import Recording

_LEAST_HEAD = 100  # lines, so that a preamble is not taken for the data


class RowStream:
    def __init__(self, source: BinaryIO, name: Path, patterns: Sequence[str], rows: int) -> None:
        """Waits for so many `rows`."""
        self._lines, self._name = iter(lambda: source.readline(MAX_LINE), b""), name
        head = b"".join(islice(self._lines, max(rows, _LEAST_HEAD))).decode("utf-8-sig", "replace")
        if not head.strip():
            raise InputError(f"{name}: ended before its first row.")
        lines = head.replace("\r\n", "\n").removesuffix("\n").split("\n")
        try:
            self._dialect = sniff(lines, name)
        except csv.Error:
            raise InputError(f"{name}: not delimited text. Send a line per sample.") from None
        first, self._line = self._dialect.first_row, len(lines) + 1
        self._failure: InputError | None = None
        try:
            self._table = self._rest = self._parsed("\n".join(lines[first:]).encode(), first + 1)
        except InputError as error:  # those rows are lost, and the last few give the layout
            last = max(first, len(lines) - _LEAST_HEAD)
            self._table = self._parsed("\n".join(lines[last:]).encode(), last + 1)
            self._rest, self._failure = self._table[:0], error
        loads = [partial(self._load, position) for position in range(self._table.shape[1])]
        columns = columns_of(self._dialect, len(self._table), loads)
        stated = stated_timing(entries_in(line[:200] for line in lines[:first]))
        self._recording = from_columns(name, columns, patterns, stated)
        self.header = self._recording.header

    def take(self, rows: int) -> Recording | None:
        """The next rows, or None if the stream ends first. A bad line costs them all."""
        table, failure, self._rest, self._failure = self._rest, self._failure, self._rest[:0], None
        if failure:
            raise failure
        while len(table) < rows:
            if not (lines := list(islice(self._lines, rows - len(table)))):
                return None
            first, self._line = self._line, self._line + len(lines)
            block = self._parsed(b"".join(lines), first)
            table = np.concatenate([table, block]) if len(table) else block
        self._table, self._rest = table[:rows], table[rows:]
        header = self.header.model_copy(update={"samples": rows})
        return Recording(self._name, header, self._recording.load)

    def _parsed(self, block: bytes, first_line: int) -> Array:
        try:
            columns = parse(block, self._dialect, self._name, first_line)
            return np.stack([np.concatenate([np.zeros(0), *each]) for each in columns]).T
        except csv.Error as error:
            raise InputError(f"{self._name}, from line {first_line}: {error}.") from None

    def _load(self, position: int, start: int, stop: int) -> Array:
        return self._table[start:stop, position]
