"""Delimited text with a row per sample, parsed block by block."""

import csv
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, TextIO

from fedfault.codec import Array
from fedfault.errors import InputError
from fedfault.signals.readers import transposed
from fedfault.signals.readers.columns import from_columns
from fedfault.signals.readers.dialect import Dialect, sniff
from fedfault.signals.readers.fields import entries_in, stated_timing
from fedfault.signals.readers.rows import MAX_LINE, parse
from fedfault.signals.readers.spool import Series, Spool
from fedfault.signals.readers.time_axis import Column
from fedfault.signals.recording import Recording
from fedfault.spreadsheet import text_of

BLOCK_BYTES = 2**23
_HEAD_CHARACTERS = 4 * MAX_LINE
_FOOTER_LINES = 20


def read(path: Path, patterns: Sequence[str], resources: ExitStack) -> Recording:
    return from_text(resources.enter_context(text_of(path)), path, patterns, resources)


def from_text(file: TextIO, path: Path, patterns: Sequence[str], resources: ExitStack) -> Recording:
    """`path` names the text in messages."""
    head = file.read(_HEAD_CHARACTERS)
    lines, whole = head.split("\n"), len(head) < _HEAD_CHARACTERS
    try:
        if transposed.applies(lines, whole):
            file.seek(0)
            return transposed.from_lines(file, path, patterns, Spool(resources))
        lines = lines if whole else lines[:-1]
        if not lines or max(map(len, lines)) > MAX_LINE:
            raise InputError(
                f"{path}: a line is longer than {MAX_LINE} characters. "
                "Save one row per sample and one column per channel."
            )
        dialect = sniff(lines, path)
        try:
            columns = spooled(_blocks(file, dialect), dialect, path, resources, None)
        except InputError:  # counting lines takes time, so it is done only to name one
            columns = spooled(
                _blocks(file, dialect), dialect, path, resources, dialect.first_row + 1
            )
    except csv.Error as error:
        raise InputError(f"{path}: not delimited text ({error}). Export it again.") from error
    stated = stated_timing(entries_in(line[:200] for line in lines[: dialect.first_row]))
    return from_columns(path, columns, patterns, stated)


def spooled(
    blocks: Iterable[bytes], dialect: Dialect, path: Path, resources: ExitStack, line: int | None
) -> list[Column]:
    """`line` is the number of the first, if lines are to be counted."""
    spool = Spool(resources)
    table = [Series(spool) for _ in (*dialect.numeric, *dialect.clock)]
    for block in blocks:
        for series, pieces in zip(table, parse(block, dialect, path, line or 1), strict=True):
            for piece in pieces:
                series.append(piece)
        line = line and line + block.count(b"\n")
    return columns_of(dialect, len(table[0]), [series.load for series in table])


def columns_of(
    dialect: Dialect, rows: int, loads: Sequence[Callable[[int, int], Array | list[Array]]]
) -> list[Column]:
    numbers = zip(dialect.headings, loads, strict=False)
    clocks = [Column("time", "s", rows, loads[-1], clock=True) for _ in dialect.clock]
    return [*(Column(name, unit, rows, load) for (name, unit), load in numbers), *clocks]


def _blocks(file: TextIO, dialect: Dialect) -> Iterator[bytes]:
    file.seek(0)
    for _ in range(dialect.first_row):
        file.readline()
    # Loggers append summary values to the first row, and to no other.
    yield dialect.line(dialect.cells(file.readline())[: dialect.width]).encode()
    for block, following in pairwise(_rest(file, dialect.first_row + 1)):
        yield block if following else _without_footer(block, dialect)


def _rest(file: TextIO, skipped: int) -> Iterator[bytes]:
    """Whole lines, and at last nothing. Digits need no decoding where a byte is a character."""
    if not file.encoding.startswith("utf_16") and file.newlines in ("\n", "\r\n"):
        raw = file.buffer
        raw.seek(0)
        for _ in range(skipped):
            raw.readline()
        while length := _block_length(raw):
            yield raw.read(length)
    else:
        while text := file.read(BLOCK_BYTES) + file.readline(MAX_LINE):
            yield text.encode()
    yield b""


def _block_length(raw: BinaryIO) -> int:
    """Up to the end of a line."""
    start = raw.tell()
    raw.seek(BLOCK_BYTES, os.SEEK_CUR)
    raw.readline(MAX_LINE)
    end = min(raw.tell(), raw.seek(0, os.SEEK_END))
    return end - raw.seek(start)


def _without_footer(block: bytes, dialect: Dialect) -> bytes:
    end = len(block)
    for _ in range(_FOOTER_LINES):
        start = block.rfind(b"\n", 0, max(end - 1, 0)) + 1
        if not dialect.is_footer(block[start:end].decode(errors="replace")):
            break
        end = start
    return block[:end]
