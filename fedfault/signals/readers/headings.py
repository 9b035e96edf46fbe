"""Each column's name and unit, from the lines above a table."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, zip_longest

from fedfault.signals import units

Heading = tuple[str | None, str | None]

_FIGURE = re.compile(r"[-+]?[\d.,]+(?:e[-+]?\d+)?", re.I)
_LINES = 4  # a header may have rows for names, units, types and the like


def headings_of(above: Sequence[list[str]], needed: int, spaced: bool) -> list[Heading]:
    """For the first `needed` columns. `spaced` says that cells are separated by spaces."""
    rows = [row for cells in above[-_LINES:] if not _is_setting(row := _tidied(cells, spaced))]
    names, stated = rows[-1] if rows else [], list[str]()
    for upper, lower in reversed([*pairwise(rows)]):
        if len(upper) >= needed and _is_unit_row(lower):
            names, stated = upper, [cell.strip("[]()- ") for cell in lower]
            break
    else:
        if len(rows) > 1 and len(names) >= needed and not names[0]:  # under merged cells
            names = [below or over for below, over in zip_longest(names, rows[-2], fillvalue="")]
    names, stated = (
        names[:needed] if len(names) >= needed else [""] * needed,
        stated + [""] * needed,
    )
    names = [""] * needed if counts_up([*filter(None, names)]) else names
    split = [units.split_unit(cell) for cell in names]
    stems, wholes = Counter(name for name, _ in split), Counter(names)
    headings: list[Heading] = []
    for cell, (name, unit), below in zip(names, split, stated, strict=False):
        if stems[name] > 1 and wholes[cell] == 1:  # the brackets tell them apart, as in Acc[X]
            name, unit = cell, unit if units.quantity(unit) else None
        headings.append((name or None, unit or below or None))
    return headings


def _tidied(cells: list[str], spaced: bool) -> list[str]:
    cells = [cells[0].lstrip("#% ") or cells[0], *cells[1:]]
    if not spaced:
        return cells
    if any(map(_FIGURE.fullmatch, cells)):  # words and a number are a title, such as "Pump 3"
        return []
    # Between spaces, a comment mark is no column and a bracketed unit belongs to its name.
    return re.findall(r"\S+(?: [\[(][^\])]*[\])])?", " ".join(cells).lstrip("#% "))


def _is_setting(cells: Sequence[str]) -> bool:
    """Such as `RPM,1797`, but not the numbered channels of `time,1,2`."""
    values = [cell for cell in cells[1:] if cell]
    if not (values and all(map(_FIGURE.fullmatch, values))):
        return False
    return not (counts_up(values) and (len(values) > 1 or values[0] in ("0", "1")))


def counts_up(cells: Sequence[str]) -> bool:
    first = int(cells[0]) if cells and cells[0].isdecimal() and len(cells[0]) < 9 else None
    return first is not None and list(cells) == [str(first + n) for n in range(len(cells))]


def _is_unit_row(cells: Sequence[str]) -> bool:
    stated = [cell for cell in cells if cell not in ("", "-")]
    kinds = [units.quantity(cell.strip("[]() ")) for cell in stated]
    known = sum(bool(kind) or cell[0] in "[(" for kind, cell in zip(kinds, stated, strict=True))
    # Under a row of names, `ms` is a unit even beside units that we do not know.
    timed = kinds[:1] == ["time"] and not stated[0].lower().startswith("second")
    if not cells or cells[0].lower() in ("t", "time"):
        return False
    return timed or 2 * known >= len(stated)
