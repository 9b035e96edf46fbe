"""Delimited rows from a pipe. Its first rows settle the layout, as a file's would."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fedfault.codec import Array
from fedfault.signals.readers.columns import from_columns
from fedfault.signals.readers.dialect import sniff
from fedfault.signals.readers.text import MAX_LINE, columns_of, parse
from fedfault.signals.recording import Recording

_LEAST_HEAD = 100  # lines, so that a preamble is not taken for the data


class RowStream:
    def __init__(self, source: BinaryIO, name: Path, patterns: Sequence[str], rows: int) -> None:
        """Waits for so many `rows`."""
        self._lines = iter(lambda: source.readline(MAX_LINE), b"")
        head = b"".join(islice(self._lines, max(rows, _LEAST_HEAD))).decode("utf-8-sig", "replace")
        lines, self._name = head.replace("\r\n", "\n").removesuffix("\n").split("\n"), name
        self._dialect = sniff(lines, name)
        first = self._dialect.first_row
        self._table = parse("\n".join(lines[first:]), self._dialect, name, first + 1)
        self._rest, self._line = self._table, len(lines) + 1
        columns = columns_of(self._dialect, len(self._table), self._load)
        self._recording = from_columns(name, columns, patterns)
        self.header = self._recording.header

    def take(self, rows: int) -> Recording | None:
        """The next rows, or None if the stream ends first. A bad line costs them all."""
        table, self._rest = self._rest, self._rest[:0]
        while len(table) < rows:
            if not (lines := list(islice(self._lines, rows - len(table)))):
                return None
            first, self._line = self._line, self._line + len(lines)
            text = b"".join(lines).decode(errors="replace")
            table = np.concatenate([table, parse(text, self._dialect, self._name, first)])
        self._table, self._rest = table[:rows], table[rows:]
        header = self.header.model_copy(update={"samples": rows})
        return Recording(self._name, header, self._recording.load)

    def _load(self, position: int, start: int, stop: int) -> Array:
        return self._table[start:stop, position]
