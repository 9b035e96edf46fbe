"""Lines of delimited text as numbers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv

from fedfault.codec import Array
from fedfault.errors import InputError
from fedfault.signals.readers.dialect import MISSING, Dialect

MAX_LINE = 2**16
_CLOCK = r"(?P<a>\d+):(?P<b>\d\d)(?::(?P<c>\d\d))?(?:[.,:](?P<fraction>\d+))?"


def parse(block: bytes, dialect: Dialect, path: Path, first_line: int) -> list[list[Array]]:
    """For each of the dialect's numeric columns, and then its clock, the values in pieces."""
    columns = _parse_quickly(block, dialect)
    return _parse_by_line(block, dialect, path, first_line) if columns is None else columns


def _parse_quickly(block: bytes, dialect: Dialect) -> list[list[Array]] | None:
    """Parse a regular block with Arrow; None if any line needs a closer look."""
    separator, head = dialect.separator.replace("\0", "\x1f"), b"\n" + block[:MAX_LINE]
    if separator == " " and any(each in head for each in (b"\t", b"  ", b"\n ", b" \n", b" \r")):
        block = b"\n".join(b" ".join(line.split()) for line in block.splitlines())
    types = {f"f{position}": pyarrow.float64() for position in dialect.numeric}
    try:
        table = pyarrow.csv.read_csv(
            pyarrow.py_buffer(block),
            pyarrow.csv.ReadOptions(autogenerate_column_names=True),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(
                column_types=types
                | {f"f{position}": pyarrow.string() for position in dialect.clock},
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
    # Through DLPack, as `to_numpy` would import pandas wherever that is installed.
    numbers = [[*map(np.from_dlpack, table.column(n).chunks)] for n in dialect.numeric]
    return numbers + [[_seconds(table.column(position))] for position in dialect.clock]


def _parse_by_line(
    block: bytes, dialect: Dialect, path: Path, first_line: int
) -> list[list[Array]]:
    lines = enumerate(block.decode(errors="replace").split("\n"), first_line)
    rows = [(cells, f"{path}, line {n}") for n, line in lines if (cells := dialect.cells(line))]
    table = np.array([_numbers(cells, dialect, place) for cells, place in rows], np.float64)
    clocks = [["".join(cells[n : n + 1]) for cells, _ in rows] for n in dialect.clock]
    return [[each] for each in table.reshape(-1, len(dialect.numeric)).T] + [
        [_seconds(pyarrow.array(each, pyarrow.string()))] for each in clocks
    ]


def _numbers(cells: Sequence[str], dialect: Dialect, place: str) -> list[float]:
    beyond = () if dialect.remarks else cells[dialect.width :]
    if len(cells) <= dialect.numeric[-1] or any(map(_is_number, beyond)):
        raise InputError(
            f"{place}: has {len(cells)} value(s) where other lines have {dialect.width}. "
            "The file is truncated or damaged: repair or delete that line."
        )
    numbers = []
    for position in dialect.numeric:
        cell = cells[position]
        spelt = cell.translate({44: ".", 46: ","}) if dialect.decimal == "," else cell
        try:
            numbers.append(np.nan if cell in MISSING else float(spelt.replace("_", " ")))
        except ValueError:
            raise InputError(
                f"{place}: '{cell[:40]}' is not a number with the decimal mark "
                f"'{dialect.decimal}'. Repair or delete that line."
            ) from None
    return numbers


def _is_number(cell: str) -> bool:
    return cell.lstrip("+-.")[:1].isdigit()


def _seconds(stamps: pyarrow.Array | pyarrow.ChunkedArray) -> Array:
    """Of the day. The date is passed over, so its spelling does not matter."""
    from pyarrow import compute

    parts = compute.extract_regex(stamps, _CLOCK)

    def part(name: str, prefix: str = "0") -> Array:
        digits = compute.binary_join_element_wise(prefix, compute.struct_field(parts, name), "")
        return np.asarray(digits.cast(pyarrow.float64()).fill_null(0))  # midnight may be left out

    def given(name: str) -> Array:
        return np.asarray(compute.not_equal(compute.struct_field(parts, name), "").fill_null(False))

    hours_first = given("c") | ~given("fraction")  # spreadsheets also write mm:ss.0
    whole = 60 * part("a") + part("b")
    return np.asarray(np.where(hours_first, 60 * whole + part("c"), whole) + part("fraction", "0."))
