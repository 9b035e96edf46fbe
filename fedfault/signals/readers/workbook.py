"""A spreadsheet's sheets as tab-separated text, which is then read like any other."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from zipfile import ZipFile, is_zipfile

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from fedfault.signals.readers import reporting_damage
from fedfault.signals.readers.limits import require, require_unpackable, unzipped_size

MAX_CELLS = 50_000_000  # of a sheet, the empty ones between the others included


def sheets_of(path: Path, unmerged: bool = False) -> Iterator[tuple[str, str]]:
    """The name and the text of each visible sheet. A line is a row of the same number.

    If `unmerged`, a cell that is merged downwards gives its value to every row.
    """
    with reporting_damage(path):
        if is_zipfile(path):
            _require_fit(path)
        with CalamineWorkbook.from_path(path) as book:
            for each in book.sheets_metadata:
                if (each.typ, each.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible):
                    sheet = book.get_sheet_by_name(each.name, load_merged_cells=unmerged)
                    top, left = sheet.start or (0, 0)
                    rows = sheet.to_python(skip_empty_area=True)
                    for (first, column), (last, _) in (unmerged and sheet.merged_cell_ranges) or ():
                        if first >= top and 0 <= column - left < sheet.width:
                            for row in rows[first - top : last - top + 1]:
                                row[column - left] = rows[first - top][column - left]
                    yield (
                        each.name,
                        "\n" * top + "".join("\t".join(map(_text, row)) + "\n" for row in rows),
                    )


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, timedelta):
        return (datetime.min + cell % timedelta(days=1)).time().isoformat()
    text = " ".join(str(cell).splitlines()).replace("\t", " ")
    return '"' + text.replace('"', '""') + '"' if '"' in text else text


def _require_fit(path: Path) -> None:
    """The library lays out every cell up to the farthest, and aborts if memory runs out."""
    with ZipFile(path) as archive:
        require_unpackable(path, unzipped_size(archive), loaded=True)
        for name in (
            name for name in archive.namelist() if re.search(r"worksheets/[^/]*\.xml$", name)
        ):
            width = height = 0
            with archive.open(name) as sheet:
                while chunk := sheet.read(2**22):
                    columns = set(re.findall(rb' r="([A-Z]+)\d', chunk))
                    width = max(width, *map(_column_number, columns), 0)
                    height = max(height, *map(int, re.findall(rb'<row r="(\d+)', chunk)[-1:]), 0)
            require(width * height <= MAX_CELLS, path, f"has a sheet of over {MAX_CELLS:,} cells")


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
