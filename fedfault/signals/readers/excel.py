"""Spreadsheets. Each sheet of samples is a recording of its own."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from io import BytesIO, TextIOWrapper
from pathlib import Path

from fedfault.errors import InputError
from fedfault.signals.channels import matches
from fedfault.signals.readers.text import from_text
from fedfault.signals.readers.workbook import sheets_of
from fedfault.signals.recording import Recording

_CELL_OF_DIGITS = re.compile(r"(?<![^\t\n])-?\d")
_OF_A_SPECTRUM = re.compile(r"^freq[^\t\d]*\t\D", re.IGNORECASE | re.MULTILINE)
_LEAST = 32


def read(path: Path, patterns: Sequence[str], resources: ExitStack) -> Recording:
    """A pattern such as `Sheet2!*` chooses a sheet, and its channels."""
    wanted = {pattern.partition("!")[0] for pattern in patterns if "!" in pattern}
    patterns = [pattern.split("!", 1)[-1] for pattern in patterns]
    sheets = {name: text for name, text in sheets_of(path) if all(matches(name, w) for w in wanted)}
    numbers = {name: len(_CELL_OF_DIGITS.findall(text, 0, 2**20)) for name, text in sheets.items()}
    if len(waveforms := {n for n in sheets if not _OF_A_SPECTRUM.search(sheets[n], 0, 200)}) and (
        max(numbers[name] for name in waveforms) >= _LEAST
    ):
        numbers = {name: count * (name in waveforms) for name, count in numbers.items()}
    most = max(numbers.values(), default=0)
    # Beside a sheet of samples, one with few numbers holds settings or a summary.
    names = [name for name in sheets if most and numbers[name] >= min(most, max(most / 10, _LEAST))]
    if len(names) != 1:
        found = (
            f"has samples on the sheets {', '.join(names)}"
            if names
            else "has no such sheet"
            if wanted
            else "has no sheet of numbers"
        )
        raise InputError(
            f"{path}: {found}. Choose one with a pattern such as '{[*names, 'Sheet1'][0]}!*', "
            "in the manifest's channels column or with --channels."
        )
    file = TextIOWrapper(BytesIO(sheets[names[0]].encode()), "utf-8")
    return from_text(file, path, patterns, resources)
