"""The manifest: a table with one row per recording, or part of one."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from fedfault.errors import InputError, suggest
from fedfault.signals import units
from fedfault.signals.readers import READERS, require_file
from fedfault.signals.table_files import located, texts_of
from fedfault.spreadsheet import plain_cell, to_csv
from fedfault.storage import write_atomically

QUEUE_MANIFEST = "manifest.csv"
_HEAD_CHARACTERS = 2**14
_UNITS = {"sample_rate": "Hz", "rpm": "rpm", "start": "s", "stop": "s"}
_NUMERIC = (*_UNITS, "scale", "arrives")
_ALIASES = {"samplerate": "sample_rate", "sampling_rate": "sample_rate"}
_LIKE_A_HEADER = re.compile(r"^\W*(?:path|file(?: ?name)?)\W*[,;\t|]\W*label\b[^\d]*$", re.I)
_SPLITS = {
    "train": "train", "training": "train",
    "val": "validation", "valid": "validation", "validation": "validation",
    "test": "test", "testing": "test",
}  # fmt: skip


@dataclass(frozen=True)
class Row:
    file: Path  # where the recording is
    path: str  # as the user wrote it
    place: str  # for messages: the manifest and its line
    label: str = ""
    site: str = ""
    sample_rate: float | None = None
    rpm: float | None = None
    start: float | None = None
    stop: float | None = None
    scale: float = 1.0
    channels: tuple[str, ...] = ()
    condition: str = ""
    group: str = ""
    anchor: str = ""
    split: str = ""
    # Out of the repr, which stored studies have in their fingerprint.
    arrives: float | None = field(default=None, repr=False)  # in a simulation: in which round
    queued: bool = field(default=False, repr=False)  # a few windows that `monitor` kept

    @classmethod
    def of_file(cls, file: Path) -> Row:
        return cls(file, str(file), str(file))


COLUMNS = tuple(each.name for each in fields(Row) if each.name not in ("file", "place", "queued"))


def spelling_key(name: str) -> str:
    """Labels, sites and groups that differ only by case or spaces are the same."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def first_spellings(names: Iterable[str]) -> dict[str, str]:
    """Each distinct name as it first occurs, by its spelling key."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(spelling_key(name), name)
    return spellings


def is_manifest(path: Path) -> bool:
    """Whether a file is a table of paths, as opposed to a recording."""
    require_file(path)
    kind = READERS.get(path.suffix.lower())
    return kind in ("text", "excel") and any(map(_lists_files, texts_of(path, _HEAD_CHARACTERS)))


def _lists_files(text: str) -> bool:
    lines = text.split("\n")
    if any(_LIKE_A_HEADER.search(line) for line in lines[:20]):
        return True
    if not (found := _find_header(lines)):
        return False
    # A recording's preamble may have a Path entry too, with the file's name beside it.
    header, below = lines[found[0]].lower(), "\n".join(lines[found[0] + 1 :]).lower()
    return not re.search(r"[\\/]\w", header.replace("1/min", "")) and (
        not below.strip() or any(suffix in below for suffix in READERS)
    )


def ignored_columns(path: Path) -> list[str]:
    columns = next(_lines(path, ()))[0]
    return [name for name in columns if name and name not in COLUMNS]


def read_manifest(path: Path, required: Sequence[str] = ()) -> list[Row]:
    """The manifest's rows; each must have a value in the `required` columns."""
    if not (rows := _rows(path, required)):
        raise InputError(f"{path}: lists no recordings. Add a row for each.")
    return rows


def read_cells(path: Path, required: Sequence[str]) -> list[dict[str, str]]:
    """As text, of every column, and unchecked."""
    return [
        {name: plain_cell(cell) for name, cell in zip(columns, cells, strict=False) if name}
        for columns, cells, _, _ in _lines(path, required)
    ]


def _rows(path: Path, required: Sequence[str]) -> list[Row]:
    return [
        _row(columns, cells, required, path.parent, place, separator)
        for columns, cells, place, separator in _lines(path, required)
    ]


def _lines(path: Path, required: Sequence[str]) -> Iterator[tuple[list[str], list[str], str, str]]:
    """For each filled line: the columns, its cells, its place and the separator."""
    sheets = [text.split("\n") for text in texts_of(path)]
    sheets = [lines for lines in sheets if _find_header(lines[:100])] or [[]]
    if len(sheets) > 1:
        raise InputError(f"{path}: several sheets have a 'path' column. Put all rows on one.")
    found = _find_header((lines := sheets[0])[:100])
    if found is None:
        raise InputError(
            f"{path}: found no 'path' column, so this is not a manifest. "
            "Add a header such as path,label,site, or write one with `fedfault manifest`."
        )
    skipped, separator = found
    table = csv.reader(
        io.StringIO("\n".join(lines[skipped:])),
        delimiter=separator,
        skipinitialspace=separator != "\t",
    )
    try:
        columns = _columns(next(table), required, path)
        for cells in table:
            if any(suffix in c.partition("\n")[2].lower() for c in cells for suffix in READERS):
                raise csv.Error("a quote that opens above has swallowed rows up to here")
            if any(cell.strip() for cell in cells):
                yield columns, cells, f"{path}, line {skipped + table.line_num}", separator
    except csv.Error as error:
        place = f"{path}, line {skipped + table.line_num}"
        raise InputError(f"{place}: {error}. Check the quotes.") from error


def read_queue(path: Path) -> list[Row]:
    """The rows of a monitor's queue that have a label, and whose clips are still there."""
    return [replace(row, queued=True) for row in _rows(path, ()) if row.label and row.file.exists()]


def write_manifest(path: Path, rows: Sequence[Row]) -> None:
    """Write rows that are to be read on this machine, so with absolute paths."""

    def cell(row: Row, name: str) -> object:
        special = {"path": str(row.file.absolute()), "channels": ";".join(row.channels)}
        return special.get(name, getattr(row, name))

    write_atomically(path, to_csv([COLUMNS, *([cell(r, name) for name in COLUMNS] for r in rows)]))


def by_site(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Each site's rows, under the first spelling of its name, in the order of the names."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(spelling_key(row.site), []).append(row)
    return {groups[key][0].site: groups[key] for key in sorted(groups)}


def _column_name(heading: str) -> str:
    name = re.sub(r"[\s-]+", "_", units.split_unit(heading.strip(' "'))[0].lower())
    return _ALIASES.get(name, name)


def _find_header(lines: Sequence[str]) -> tuple[int, str] | None:
    """The number of lines above the header, and the separator."""
    for number, line in enumerate(lines):
        if "path" in line[:_HEAD_CHARACTERS].lower():
            for separator in sorted(",;\t|", key=line.count, reverse=True):
                if "path" in map(_column_name, line.split(separator)):
                    return number, separator
    return None


def _columns(headings: Sequence[str], required: Sequence[str], path: Path) -> list[str]:
    names = [_column_name(heading) for heading in headings]
    for name, heading in zip(names, headings, strict=True):
        if name in COLUMNS and names.count(name) > 1:
            raise InputError(f"{path}: has two '{name}' columns. Remove one.")
        unit = units.split_unit(heading.strip())[1]
        if name in _UNITS and unit and units.factor(unit, _UNITS[name]) != 1:
            raise InputError(f"{path}: the column '{heading}' must be in {_UNITS[name]}.")
    for name in required:
        if name not in names:
            raise InputError(
                f"{path}: has no '{name}' column, only {', '.join(filter(None, names))}. "
                f"Add one that gives each recording's {name}."
            )
    return names


def _row(
    columns: Sequence[str],
    cells: Sequence[str],
    required: Sequence[str],
    folder: Path,
    place: str,
    separator: str,
) -> Row:
    if any(cell.strip() for cell in cells[len(columns) :]):
        raise InputError(
            f"{place}: has more cells than the header. Quote values that hold '{separator}'."
        )
    values: dict[str, Any] = {
        name: text
        for name, cell in zip(columns, cells, strict=False)
        if name in COLUMNS and (text := plain_cell(cell.strip()))
    }
    for name in ("path", *required):
        # A row with an anchor and no site is that anchor's own recording.
        if name not in values and not (name == "site" and "anchor" in values):
            raise InputError(f"{place}: the {name} is empty. Fill it in, or delete the row.")
    for name in values.keys() & _NUMERIC:
        values[name] = _number(name, values[name], place, separator)
    for name in values.keys() & {"label", "site", "group", "anchor"}:
        values[name] = " ".join(values[name].split())
    if "channels" in values:
        values["channels"] = tuple(re.split(r"\s*[;,]\s*", values["channels"].strip(";, ")))
    if split := values.get("split"):
        if split.lower() not in _SPLITS:
            raise InputError(f"{place}: unknown split '{split}'. {suggest(split, _SPLITS)}")
        values["split"] = _SPLITS[split.lower()]
    if values.get("stop", math.inf) <= values.get("start", 0):
        raise InputError(f"{place}: stop is not after start. Both are seconds from the beginning.")
    return Row(located(folder, values["path"]), place=place, **values)


def _number(name: str, text: str, place: str, separator: str) -> float:
    grouping = "," if separator == "," else "[,.]"
    number, _, unit = text.partition(" ")  # such as 1797 rpm
    text = number if name in _UNITS and unit and units.factor(unit, _UNITS[name]) == 1 else text
    if name in ("sample_rate", "rpm") and re.fullmatch(rf"[1-9]\d{{0,2}}{grouping}\d{{3}}", text):
        raise InputError(
            f"{place}: the {name} '{text}' may have decimals or thousands. "
            "Write it without a thousands separator."
        )
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    too_low = {"sample_rate": value <= 0, "scale": value == 0}.get(name, value < 0)
    if not math.isfinite(value) or too_low:
        example = {"sample_rate": "12000", "rpm": "1797", "arrives": "5"}.get(name, "1.5")
        raise InputError(f"{place}: '{text}' is no valid {name}. Write a number such as {example}.")
    return value
