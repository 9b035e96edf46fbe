"""Delimited text with a row per channel, each perhaps after its name."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedfault.errors import InputError
from fedfault.signals.readers.columns import from_columns
from fedfault.signals.readers.dialect import NUMBER, SEPARATORS, Dialect, decimal_mark
from fedfault.signals.readers.fields import entries_in, stated_timing
from fedfault.signals.readers.limits import MAX_CHANNELS
from fedfault.signals.readers.rows import MAX_LINE, parse
from fedfault.signals.readers.spool import Series, Spool
from fedfault.signals.readers.time_axis import Column
from fedfault.signals.recording import Recording
from fedfault.signals.units import split_unit

_LEAST_SAMPLES = 32
_PIECE = 2**22  # characters


def applies(lines: Sequence[str], whole: bool) -> bool:
    """Time is the longer axis. `lines` are the file's first, or the `whole` of it."""
    filled = [line for line in lines if line.strip()]
    width = max((len(_layout(line)[1]) for line in filled[-2:]), default=0)
    return width > MAX_CHANNELS + 8 or (whole and width >= max(_LEAST_SAMPLES, len(filled) + 1))


def from_lines(
    lines: Iterable[str], path: Path, patterns: Sequence[str], spool: Spool
) -> Recording:
    preamble, columns, numbered = [], list[Column](), False
    for number, line in enumerate(lines, 1):
        separator, cells = _layout(line)
        if len(cells) < _LEAST_SAMPLES and not (columns and cells):
            # A data frame's header has an empty cell above the names or numbers of its rows.
            numbered |= line.startswith(tuple(SEPARATORS[:4])) and len(line) > 2 * _LEAST_SAMPLES
            preamble.append(line[:200])
            continue
        words = next(n for n, cell in enumerate([*cells, "0"]) if NUMBER.fullmatch(cell))
        numbered |= not columns and cells[0] == ""
        labels = cells[: max(words, numbered)]
        if len(columns) > MAX_CHANNELS + 1 or any(re.search(r"\d:\d\d", each) for each in labels):
            raise InputError(
                f"{path}: its rows are long, but too many or timed, and so no channels. Save one "
                f"recording per file, with at most {MAX_CHANNELS} channels."
            )
        values = line.split(separator.strip(" ") or None, len(labels))[-1]
        dialect = Dialect(separator, decimal_mark(cells[len(labels) :], path))
        series = _series(values, dialect, spool, f"{path}, line {number}")
        name, unit = split_unit(labels[0]) if words else ("", None)
        columns.append(
            Column(name or None, unit or "".join(labels[1:2]) or None, len(series), series.load)
        )
    if (
        len(columns) > 1
        and all(each.head()[0] == n for n, each in enumerate(columns))
        and _fractional(columns)
    ):
        raise InputError(
            f"{path}: its rows begin with 0, 1, ..., which may be their numbers. Name them."
        )
    return from_columns(path, columns, patterns, stated_timing(entries_in(preamble)))


def _fractional(columns: Sequence[Column]) -> bool:
    return all((each.head() % 1).any() for each in columns)


def _layout(line: str) -> tuple[str, list[str]]:
    """The separator and the first cells of a line that is mostly numbers; else no cells."""
    head = line[:MAX_LINE]
    separator = next((each for each in SEPARATORS if head.strip(" \t;|,\n").count(each) > 2), "\0")
    cells = Dialect(separator).cells(head)[: -1 if len(line) > MAX_LINE else None]
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells[:1000])
    return separator, cells if 2 * numbers > len(cells[:1000]) else []


def _series(values: str, dialect: Dialect, spool: Spool, place: str) -> Series:
    series, separator = Series(spool), dialect.separator
    column = replace(dialect, separator="\0", width=1, numeric=(0,))
    values, start = values.rstrip(f"{separator} \n"), 0
    while start < len(values):
        stop = values.find(separator, start + _PIECE) % (len(values) + 1)
        piece = f"\n{values[start:stop].replace(separator, chr(10))}\n"
        while separator != " " and "\n\n" in piece:  # an empty cell must not pass for an empty line
            piece = piece.replace("\n\n", "\nNA\n")
        try:
            [parts] = parse(piece[1:].encode(), column, Path(), len(series) + 1)
        except InputError as error:
            raise InputError(str(error).replace("., line", f"{place}, sample", 1)) from None
        series.append(np.concatenate(parts))
        start = stop + 1
    return series
