"""Works out from a text recording's first lines how it is laid out."""

import csv
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedfault.errors import InputError
from fedfault.signals.readers.columns import LONG_TABLE, cycles
from fedfault.signals.readers.headings import counts_up, headings_of

SEPARATORS = ("\t", ";", "|", ",", " ")  # those least likely to occur inside a cell come first
MISSING = ("", "NA", "N/A", "#N/A", "null", "NULL")

NUMBER = re.compile(r"[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)", re.I)
_STAMP = re.compile(
    r"\d{1,4}([-./])(?:\d{1,2}|[A-Za-z]{3})\1\d{2,4}(?:[T _]+[\d:.,+ZUTC APM-]+)?"
    r"|(?:\d+ days? |\d{1,2} [A-Za-z]{3,9} \d{4} |\d{8}[T_ ])?\d+:\d\d[\d:., APM]*"
)
_BEGINS_AS_NUMBER = re.compile(r"[-+]?[.,]?\d")
_ERROR = re.compile(r"#[A-Z/0]+[!?]|[-+.,]\W*$")  # a spreadsheet's, or a number that was cut
_SAMPLE_LINES, _PREAMBLE_LINES = 30, 3000


@dataclass(frozen=True)
class Dialect:
    separator: str
    decimal: str = "."
    width: int = 0  # cells in a row, not counting empty ones at its end
    numeric: tuple[int, ...] = ()  # the columns that hold numbers
    clock: tuple[int, ...] = ()  # the column of timestamps, if there is one
    remarks: bool = False  # whether anything may follow a row's cells
    first_row: int = 0  # lines before the data
    headings: tuple[tuple[str | None, str | None], ...] = ()  # name and unit per numeric column

    def cells(self, line: str) -> list[str]:
        line = line.replace("\u2212", "-")  # a typeset minus
        if self.separator == " ":
            return [cell.strip('"') for cell in line.split()]
        if '"' in line:
            raw = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
        else:
            raw = line.split(self.separator)
        cells = [cell.strip() for cell in raw]
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def line(self, cells: Sequence[str]) -> str:
        quoted = (f'"{cell}"' if self.separator in cell else cell for cell in cells)
        return self.separator.join(quoted) + "\n"

    def is_footer(self, line: str) -> bool:
        """Whether a line at the end is empty, a remark or a summary, and no damaged row."""
        first = next(filter(None, cells := self.cells(line)), None)
        if first is None:
            return True
        worded = not (_BEGINS_AS_NUMBER.match(first) or NUMBER.fullmatch(first) or first in MISSING)
        # Where rows begin with a word anyway, only a line without any number is none of them.
        begins_with_words = 0 not in (*self.numeric, *self.clock)
        return worded and not _ERROR.match(first) and not (begins_with_words and _has_number(cells))


def sniff(lines: Sequence[str], path: Path) -> Dialect:
    """Go by the last lines, which are data whatever the preamble holds."""
    filled = [line for line in lines if line.strip("\t;|, \r\n")]
    tail = filled[-max(1, min(_SAMPLE_LINES, len(filled) // 2)) :]
    for dialect in [*map(Dialect, SEPARATORS), Dialect("\0")]:
        rows = [dialect.cells(line) for line in tail]
        width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
        rows = [row for row in rows if len(row) == width]
        numeric = _numeric_columns(rows)
        if numeric and (width > 1 or any(dialect.separator in line for line in tail)):
            break
    if not numeric and not (numeric := _numeric_columns(rows, strict=False)):
        raise InputError(
            f"{path}: found no columns of numbers. Save one row per sample and one column per "
            "channel, with no units or thousands separators in the cells."
        )
    stamps = [n for n, cell in enumerate(rows[0]) if ":" in cell and _STAMP.fullmatch(cell)]
    dialect = replace(dialect, width=width, numeric=numeric, clock=tuple(stamps[:1]))
    dialect = _locate_data(dialect, lines)
    _require_a_row_per_sample(dialect, rows, path)
    sample = [dialect.cells(line) for line in lines[dialect.first_row :][:500]] + rows
    if dialect.separator == "," and _could_be_decimal_commas(dialect, sample, path):
        return _locate_data(Dialect("\0", ",", width=1, numeric=(0,)), lines)
    numbers = [row[i] for row in sample for i in dialect.numeric if i < len(row)]
    return replace(dialect, decimal=decimal_mark(numbers, path))


def _numeric_columns(rows: Sequence[Sequence[str]], strict: bool = True) -> tuple[int, ...]:
    """Columns that are mostly numbers; none if a column is numbers split at the wrong mark."""
    numeric = []
    for position, column in enumerate(zip(*rows, strict=True)):
        cells = [cell for cell in column if cell not in MISSING and not _STAMP.fullmatch(cell)]
        if 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) > len(cells):
            numeric.append(position)
        elif 2 * sum(bool(_BEGINS_AS_NUMBER.match(cell)) for cell in cells) > len(cells):
            if all(map(str.isalnum, cells)) and len(set(cells)) < len(cells) / 4:
                continue  # labels such as 2hp
            if strict:
                return ()
            numeric.append(position)  # parsing then names the first cell that is no number
    return tuple(numeric)


def _locate_data(dialect: Dialect, lines: Sequence[str]) -> Dialect:
    filled = [
        (n, cells)
        for n, line in enumerate(lines[:_PREAMBLE_LINES])
        if (cells := dialect.cells(line))
    ]
    sound = [_is_data(dialect, cells) for _, cells in filled]
    # Lines of a preamble can look like rows, but a header then follows them.
    headers = [
        k for k, (_, cells) in enumerate(filled[:-_SAMPLE_LINES][:200])
        if len(cells) >= dialect.width > 1 and not _has_number(cells) and not _ERROR.match(cells[0])
        and sum(sound[:k]) < _SAMPLE_LINES and not set(cells) & set(MISSING[1:])
    ]  # fmt: skip
    after = headers[-1] if headers else 0
    if any(sound[after:]):
        first = sound.index(True, after)
        first += _is_numeric_preamble(
            dialect, [cells for _, cells in filled[first:][:_SAMPLE_LINES]]
        )
        while first and _is_damaged_data(
            dialect, filled[first - 1][1], lines[filled[first - 1][0]]
        ):
            first -= 1
        above = [
            cells for _, cells in filled[:first] if not (len(cells) == 1 and cells[0].isdecimal())
        ]
    else:  # parsing is pointed at a line that looks like data, to name its fault
        first, above = next((k for k, (_, cells) in enumerate(filled) if _has_number(cells)), 0), []
    # A column that is empty at the end of the head may be a channel with holes, and no padding.
    spread = [cells[: dialect.width] for _, cells in filled[first :: max(1, len(filled) // 20)]]
    found = Counter(n for cells in spread for n, cell in enumerate(cells) if NUMBER.fullmatch(cell))
    # Instruments write their settings beside the first rows.
    numeric = sorted({*dialect.numeric, *(n for n in found if found[n] > 1 or len(spread) == 1)})
    if (
        dialect.separator == " "
        and dialect.clock == (1,)
        and above
        and len(above[-1]) < dialect.width
    ):
        above[-1] = ["date", *above[-1]]  # a timestamp has one name, and a space within it
    headings = headings_of(above, numeric[-1] + 1, dialect.separator == " ")
    return replace(
        dialect,
        first_row=filled[first][0],
        numeric=tuple(numeric),
        headings=tuple(headings[position] for position in numeric),
    )


def _is_data(dialect: Dialect, cells: Sequence[str]) -> bool:
    values = [cells[i] for i in dialect.numeric if i < len(cells) and cells[i] not in MISSING]
    return (
        len(cells) >= dialect.width
        and bool(values)
        and all(map(NUMBER.fullmatch, values))
        and all(_has_number([cells[position]]) for position in dialect.clock)
    )


def _is_numeric_preamble(dialect: Dialect, rows: Sequence[list[str]]) -> int:
    """How many of the first rows are the numbers of the columns, or a count and a rate."""
    for count in (1, 2):
        head, below = [cell for row in rows[:count] for cell in row if cell], rows[count:]
        if count == 1 and rows[0][0] == "" and len(head) > 1 and counts_up(head):
            return 1
        # Above whole numbers, they are as likely samples.
        if not below or any(row[-1].lstrip("-").isdecimal() for row in below):
            continue
        if count == 1 and dialect.width > 1 and counts_up(head):
            return 1
        if dialect.width == 1 and all(map(str.isdecimal, head)):
            sizes = (r[0].replace(",", ".") for r in below if NUMBER.fullmatch(r[0]))
            largest = max((abs(float(each)) for each in sizes), default=math.inf)
            return count if min(map(float, head)) > max(100 * largest, 99) else 0
    return 0


def _has_number(cells: Sequence[str]) -> bool:
    return any(map(_BEGINS_AS_NUMBER.match, cells))


def _is_damaged_data(dialect: Dialect, cells: Sequence[str], line: str) -> bool:
    """Whether a line above the first sound row is a row too, and no header."""
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    as_wide = (
        len(cells) == dialect.width
        or len(cells) < dialect.width <= line.count(dialect.separator) + 1
    )
    labelled = (
        cells[0][:1].isalpha() and not NUMBER.fullmatch(cells[0]) and len(numbers) == len(cells) - 1
    )
    mostly = as_wide and 2 * len(numbers) >= len(cells) and not labelled
    return mostly and not all(map(str.isdigit, numbers))


def _could_be_decimal_commas(dialect: Dialect, rows: list[list[str]], path: Path) -> bool:
    """Tell one column of 0,25 from two columns of whole numbers."""
    rows = [row for row in rows if len(row) == dialect.width]
    pairs = [f"{a},{b}" for row in rows for a, b in zip(row[::2], row[1::2], strict=False)]
    if dialect.width % 2 or not all(
        re.fullmatch(r"[-+]?\d+,\d+(?:e[-+]?\d+)?", p, re.I) for p in pairs
    ):
        return False
    # No whole number is written -0, and a column that is padded with zeros has no sign.
    evident = any(each.startswith("-0,") for each in pairs) or (
        any(",0" in each and not each.endswith(",0") for each in pairs)
        and not any(re.match(r"0\d", each) for each in pairs)
    )
    if evident and dialect.width == 2:
        return True
    if evident or (dialect.width == 2 and dialect.headings[-1][0] is None):
        raise InputError(
            f"{path}, line {dialect.first_row + 1}: '{pairs[0]}' may be one number with a decimal "
            "comma or two whole numbers. Name both columns in a header, or use decimal points."
        )
    return False


def _require_a_row_per_sample(dialect: Dialect, rows: list[list[str]], path: Path) -> None:
    if any(cycles(column) for column in zip(*rows, strict=True) if not NUMBER.fullmatch(column[0])):
        raise InputError(f"{path}: {LONG_TABLE}")
    if (
        dialect.separator == " "
        and all(re.fullmatch(r"-?[1-9]\d{0,2} \d{3}[.,]\d+", " ".join(row)) for row in rows)
        and len({row[0] for row in rows}) < len(rows)
    ):
        raise InputError(
            f"{path}: '{' '.join(rows[0])}' may be one number. Save it without spaces."
        )


def decimal_mark(numbers: Sequence[str], path: Path) -> str:
    commas = [cell for cell in numbers if "," in cell and NUMBER.fullmatch(cell)]
    grouped = all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    if commas and grouped and any(re.fullmatch(r"[-+]?\d{3}", cell) for cell in numbers):
        raise InputError(
            f"{path}: the comma in '{commas[0]}' may mark decimals or thousands. "
            "Save the file without thousands separators."
        )
    return "," if len(commas) > sum("." in cell for cell in numbers) else "."
