"""Text files that people and spreadsheets exchange."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

import charset_normalizer

from fedfault.errors import InputError

_FORMULA = re.compile(r"'*(?:[=@\t\r]|[+-](?![\d.]*$))")


def text_of(path: Path) -> TextIO:
    """Open a text file in the encoding that its first bytes suggest."""
    with path.open("rb") as file:
        # Among all code pages, the guess for a short Western file is often an exotic one.
        guess = charset_normalizer.from_bytes(
            file.read(2**18), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0
        ).best()
    if guess is None:
        raise InputError(f"{path}: this is not text in a usual encoding. Save it as UTF-8.")
    return path.open(encoding=guess.encoding.replace("utf_8", "utf_8_sig"), errors="replace")


def to_csv(rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no cell is a formula: a spreadsheet shows users' text as text."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def plain_cell(cell: str) -> str:
    """Undo the guard that `to_csv` puts before a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
