"""Works out from a text recording's first lines how it is laid out."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedfault.errors import InputError
from fedfault.signals import units

SEPARATORS = ("\t", ";", "|", ",", " ")  # those least likely to occur inside a cell come first
MISSING = ("", "NA", "N/A", "#N/A", "null", "NULL")

NUMBER = re.compile(r"[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)", re.I)
_STAMP = re.compile(
    r"\d{1,4}([-./])(?:\d{1,2}|[A-Za-z]{3})\1\d{2,4}(?:[T _]+[\d:.,+ZUTC APM-]+)?"
    r"|\d+:\d\d[\d:., APM]*"
)
_BEGINS_AS_NUMBER = re.compile(r"[-+]?[.,]?\d")
_ERROR = re.compile(r"#[A-Z/0]+[!?]|[-+.,]\W*$")  # a spreadsheet's, or a number that was cut
_SAMPLE_LINES = 30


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
        begins_with_words = 0 not in self.numeric and not self.clock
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
            if strict:
                return ()
            numeric.append(position)  # parsing then names the first cell that is no number
    return tuple(numeric)


def _locate_data(dialect: Dialect, lines: Sequence[str]) -> Dialect:
    above: list[list[str]] = []
    first_row = 0
    for number, line in enumerate(lines):
        cells = dialect.cells(line)
        if _is_data(dialect, cells):
            first_row = number
            break
        if cells:
            above.append(cells)
    else:  # no line is sound, so parsing is pointed at one that looks like data, to name its fault
        first_row = next(n for n, line in enumerate(lines) if _has_number(dialect.cells(line)))
        above = []
    if not above and _numbers_the_columns(dialect, lines[first_row : first_row + _SAMPLE_LINES]):
        first_row += 1
    if above and _is_damaged_data(dialect, above[-1]):
        first_row = max(i for i in range(first_row) if dialect.cells(lines[i]))
        above.pop()
    headings = _headings(dialect, above)
    # A named column that is empty further down is a channel with holes, not padding.
    start = dialect.cells(lines[first_row])[: dialect.width]
    numeric = sorted({*dialect.numeric, *(i for i, c in enumerate(start) if NUMBER.fullmatch(c))})
    return replace(
        dialect,
        first_row=first_row,
        numeric=tuple(numeric),
        headings=tuple(headings[position] for position in numeric),
    )


def _is_data(dialect: Dialect, cells: Sequence[str]) -> bool:
    values = [cells[i] for i in dialect.numeric if i < len(cells) and cells[i] not in MISSING]
    return len(cells) >= dialect.width and bool(values) and all(map(NUMBER.fullmatch, values))


def _numbers_the_columns(dialect: Dialect, lines: Sequence[str]) -> bool:
    """Whether these lines begin with the 0,1,2 that data frames write above unnamed columns."""
    first, *below = map(dialect.cells, lines)
    names = first[1:] if first[:1] == [""] else first
    if dialect.width < 2 or names != [str(position) for position in range(len(names))]:
        return False
    # Above whole numbers, it is as likely a row of samples.
    return bool(below) and bool(below[0]) and not any(row[-1].isdigit() for row in below if row)


def _has_number(cells: Sequence[str]) -> bool:
    return any(map(_BEGINS_AS_NUMBER.match, cells))


def _is_damaged_data(dialect: Dialect, cells: Sequence[str]) -> bool:
    """Whether the line above the first sound row is a row too, and no header."""
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    mostly = len(cells) == dialect.width and 2 * len(numbers) >= len(cells)
    return mostly and not all(map(str.isdigit, numbers))


def _headings(dialect: Dialect, above: list[list[str]]) -> list[tuple[str | None, str | None]]:
    """Name and unit of every column, from the one or two lines above the data."""
    rows = [_as_header(dialect, cells) for cells in above[-2:]]
    stated: list[str | None] = [None] * dialect.width
    if len(rows) == 2 and len(rows[0]) >= dialect.width and _is_unit_row(rows[1]):
        for position, cell in enumerate(rows.pop()[: dialect.width]):
            stated[position] = cell.strip("[]()- ") or None
    if not rows or len(rows[-1]) < dialect.width:
        return [(None, unit) for unit in stated]
    named = [units.split_unit(cell) for cell in rows[-1][: dialect.width]]
    distinct = len({name for name, _ in named}) == len(named)
    return [
        (name if name and distinct else None, unit or below)
        for (name, unit), below in zip(named, stated, strict=True)
    ]


def _as_header(dialect: Dialect, cells: list[str]) -> list[str]:
    cells = [cells[0].lstrip("#% ") or cells[0], *cells[1:]]
    if dialect.separator != " ":
        return cells
    if any(map(NUMBER.fullmatch, cells)):  # words and a number are a title, such as "Pump 3"
        return []
    # Between spaces, a comment mark is no column and a bracketed unit belongs to its name.
    return re.findall(r"\S+(?: [\[(][^\])]*[\])])?", " ".join(cells).lstrip("#% "))


def _is_unit_row(cells: Sequence[str]) -> bool:
    stated = [cell for cell in cells if cell not in ("", "-")]
    known = [cell for cell in stated if units.quantity(cell.strip("[]() ")) or cell[0] in "[("]
    return 2 * len(known) >= len(stated)


def _could_be_decimal_commas(dialect: Dialect, rows: list[list[str]], path: Path) -> bool:
    """Tell one column of 0,25 from two columns of whole numbers."""
    pairs = [row for row in rows if len(row) == 2]
    shaped = all(re.fullmatch(r"[-+]?\d+,\d+(?:e[-+]?\d+)?", ",".join(row), re.I) for row in pairs)
    if dialect.width != 2 or not shaped or dialect.headings[-1][0] is not None:
        return False
    if any(row[0] == "-0" or re.match(r"0\d", row[1]) for row in pairs):
        return True
    raise InputError(
        f"{path}, line {dialect.first_row + 1}: '{','.join(rows[0])}' may be one number with a "
        "decimal comma or two whole numbers. Name both columns in a header, or use decimal points."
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
