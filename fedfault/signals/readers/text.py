"""Delimited text, parsed block by block into a temporary file of numbers."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pyarrow
import pyarrow.csv

from fedfault.codec import Array
from fedfault.errors import InputError
from fedfault.signals.readers.columns import Column, from_columns, require_few_channels
from fedfault.signals.readers.dialect import MISSING, Dialect, sniff
from fedfault.signals.recording import Recording
from fedfault.spreadsheet import text_of

_BLOCK_CHARACTERS = 2**22
MAX_LINE = 2**16


def read(path: Path, patterns: Sequence[str], resources: ExitStack) -> Recording:
    spool = resources.enter_context(TemporaryFile())  # noqa: SIM115
    try:
        dialect = _sniff_head(path)
        require_few_channels(len(dialect.numeric), path)
        rows = 0
        for block in _blocks(path, dialect):
            spool.write(block.tobytes())
            rows += len(block)
    except csv.Error as error:
        raise InputError(f"{path}: not delimited text ({error}). Export it again.") from error
    spool.flush()

    def load(position: int, start: int, stop: int) -> Array:
        table = np.memmap(spool, np.float64, "r", shape=(rows, len(dialect.numeric)))
        return np.asarray(table[start:stop, position])

    return from_columns(path, columns_of(dialect, rows, load), patterns)


def columns_of(dialect: Dialect, rows: int, load: Callable[[int, int, int], Array]) -> list[Column]:
    return [
        Column(name, unit, rows, partial(load, position))
        for position, (name, unit) in enumerate(dialect.headings)
    ]


def parse(text: str, dialect: Dialect, path: Path, first_line: int) -> Array:
    block = _parse_quickly(text, dialect)
    return _parse_by_line(text, dialect, path, first_line) if block is None else block


def _sniff_head(path: Path) -> Dialect:
    with text_of(path) as file:
        lines = file.read(4 * MAX_LINE).split("\n")
        if file.read(1):
            lines.pop()  # cut short
    if not lines or max(map(len, lines)) > MAX_LINE:
        raise InputError(
            f"{path}: a line is longer than {MAX_LINE} characters. "
            "Save one row per sample and one column per channel."
        )
    return sniff(lines, path)


def _blocks(path: Path, dialect: Dialect) -> Iterator[Array]:
    with text_of(path) as file:
        for _ in range(dialect.first_row):
            file.readline()
        # Loggers append summary values to the first row, and to no other.
        first = dialect.cells(file.readline())[: dialect.width]
        yield np.array([_numbers(first, dialect, f"{path}, line {dialect.first_row + 1}")])
        line_number = dialect.first_row + 2
        while text := file.read(_BLOCK_CHARACTERS) + file.readline(MAX_LINE):
            yield parse(text, dialect, path, line_number)
            line_number += text.count("\n")


def _parse_quickly(text: str, dialect: Dialect) -> Array | None:
    """Parse a regular block with Arrow; None if any line needs a closer look."""
    separator = dialect.separator.replace("\0", "\x1f")
    if separator == " " and re.search(r"\t|  |^ | $", text[:MAX_LINE], re.MULTILINE):
        text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
    try:
        table = pyarrow.csv.read_csv(
            pyarrow.py_buffer(text.encode()),
            pyarrow.csv.ReadOptions(autogenerate_column_names=True),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(
                column_types={f"f{position}": pyarrow.float64() for position in dialect.numeric},
                decimal_point=dialect.decimal,
                null_values=[""],
            ),
        )
    except pyarrow.ArrowInvalid:
        return None
    if (
        table.num_columns < dialect.width
        or any(column.null_count < len(column) for column in table.columns[dialect.width :])
        or any(table.column(position).null_count for position in dialect.numeric)
    ):
        return None
    return np.asarray(table.select(dialect.numeric).combine_chunks().to_batches()[0].to_tensor())


def _parse_by_line(text: str, dialect: Dialect, path: Path, first_line: int) -> Array:
    rows = [
        _numbers(cells, dialect, f"{path}, line {number}")
        for number, line in enumerate(text.split("\n"), first_line)
        if (cells := dialect.cells(line))
    ]
    return np.array(rows, np.float64).reshape(-1, len(dialect.numeric))


def _numbers(cells: Sequence[str], dialect: Dialect, place: str) -> list[float]:
    if len(cells) <= dialect.numeric[-1] or any(map(_is_number, cells[dialect.width :])):
        raise InputError(
            f"{place}: has {len(cells)} value(s) where other lines have {dialect.width}. "
            "The file is truncated or damaged: repair or delete that line."
        )
    numbers = []
    for position in dialect.numeric:
        cell = cells[position]
        spelt = cell.translate({44: ".", 46: ","}) if dialect.decimal == "," else cell
        try:
            numbers.append(np.nan if cell in MISSING else float(spelt))
        except ValueError:
            raise InputError(
                f"{place}: '{cell[:40]}' is not a number with the decimal mark "
                f"'{dialect.decimal}'. Repair or delete that line."
            ) from None
    return numbers


def _is_number(cell: str) -> bool:
    return cell.lstrip("+-.")[:1].isdigit()
