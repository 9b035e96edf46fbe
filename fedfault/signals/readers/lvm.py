"""LabVIEW's text format. Its segments, each under a header of its own, are read as one recording.

The rows go through the text reader. The usual library for it loads pickles that lie beside a file.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TextIO

from fedfault.errors import InputError
from fedfault.signals.readers import reporting_damage, text
from fedfault.signals.readers.columns import SPECTRUM, from_columns
from fedfault.signals.readers.dialect import Dialect, decimal_mark
from fedfault.signals.readers.fields import Timing, stated_timing
from fedfault.signals.readers.rows import MAX_LINE
from fedfault.signals.recording import Recording
from fedfault.signals.units import split_unit
from fedfault.spreadsheet import text_of

_MAX_HEADER_LINES = 10_000
# Lines of a later header begin with a word, where rows begin with a number or an empty cell.
_HEADER_LINE = re.compile(r"^(?!NaN|Inf)[A-Za-z*].*$", re.MULTILINE)


def read(path: Path, patterns: Sequence[str], resources: ExitStack) -> Recording:
    file = resources.enter_context(text_of(path))
    lines = _header(file)
    if not lines:  # LabVIEW can leave all headers out
        return text.read(path, patterns, resources)
    with reporting_damage(path):
        dialect = Dialect("\t" if "\t" in lines[-1] else ",", remarks=True)
        fields = {cells[0]: cells for cells in map(dialect.cells, lines) if cells}
        if any(each.lower().startswith("freq") for each in fields.get("X_Dimension", ())):
            raise InputError(f"{path}: {SPECTRUM}")
        start, names = file.tell(), fields["X_Value"]
        rows = [dialect.cells(line) for line in islice(iter(file.readline, ""), 30)]
        first = next(filter(None, rows))[: len(names) - (names[-1] == "Comment")]
        numeric = tuple(position for position, cell in enumerate(first) if cell)

        def field(name: str, position: int) -> str:
            return "".join(fields.get(name, [])[position : position + 1]) if position else ""

        headings = [
            (split_unit(names[n])[0], field("Y_Unit_Label", n) or split_unit(names[n])[1])
            for n in numeric
        ]
        decimal = decimal_mark([cell for row in rows for cell in row], path)
        dialect = replace(
            dialect,
            decimal=fields.get("Decimal_Separator", [decimal])[-1],
            width=numeric[-1] + 1,
            numeric=numeric,
            headings=tuple(headings),
        )
        file.seek(start)
        columns = text.spooled(_rows(file, lines, path), dialect, path, resources, len(lines) + 1)
    timed = [
        replace(c, timing=_timing(field("Delta_X", n), 0 in numeric))
        for c, n in zip(columns, numeric, strict=True)
    ]
    return from_columns(path, timed, patterns)


def _header(file: TextIO) -> list[str]:
    """Up to the line of the columns' names; empty if there is none."""
    lines = []
    for line in islice(iter(lambda: file.readline(MAX_LINE), ""), _MAX_HEADER_LINES):
        lines.append(line.rstrip("\n"))
        if line.startswith("X_Value"):
            return lines
    return []


def _rows(file: TextIO, header: Sequence[str], path: Path) -> Iterator[bytes]:
    def blank(line: re.Match[str]) -> str:
        if line[0].startswith(("X_Value", "Delta_X")) and line[0] not in header:
            raise InputError(f"{path}: its segments differ in channels or rate. Save each apart.")
        return ""

    while block := file.read(text.BLOCK_BYTES) + file.readline(MAX_LINE):
        if re.search("[a-df-z*]", block):
            block = re.sub(r"(?m)^[\t,]+$", "", _HEADER_LINE.sub(blank, block))
        yield block.encode()


def _timing(step: str, has_times: bool) -> Timing:
    """A step of six decimals may have only two digits, and then the time column knows better."""
    digits = re.sub(r"\D", "", step.upper().partition("E")[0]).lstrip("0")
    if has_times and len(digits) < 4:
        return Timing()
    if "E" not in step.upper() and 0 < len(digits) < 3 and len(step) > 7:
        return Timing(doubt=f"its step of {step} s has too few digits")
    return stated_timing([("dt", step)])
