"""The files behind a manifest: its own text, and the recordings that its paths mean."""

import os
import re
from functools import lru_cache
from pathlib import Path

from fedfault.signals.readers import READERS, require_file
from fedfault.spreadsheet import text_of

_OF_WINDOWS = re.compile(r"[A-Za-z]:/|//")  # a drive or a share


def texts_of(path: Path, characters: int = -1) -> list[str]:
    """Of a text file, or of each sheet of a spreadsheet."""
    require_file(path)
    if READERS.get(path.suffix.lower()) == "excel":
        from fedfault.signals.readers.workbook import sheets_of

        return [
            text[: characters if characters > 0 else None]
            for _, text in sheets_of(path, unmerged=characters < 0)
        ]
    with text_of(path) as file:
        return [file.read(characters)]


def located(folder: Path, written: str) -> Path:
    """The file that a path means, even if it was written on Windows and the folder has moved."""
    text = written.strip('"').replace("\\", "/")
    if _exists(plain := folder / text):
        return plain
    parts = [part for part in text.split("/") if part]
    if not _OF_WINDOWS.match(text):
        return _in_any_case(Path("/") if text.startswith("/") else folder, parts) or plain
    for start in range(1, len(parts)):
        # A bare name is taken only where its folder is the manifest's: another may share it.
        bare = 1 < start == len(parts) - 1
        if bare and parts[-2].casefold() != folder.absolute().name.casefold():
            break
        if found := _in_any_case(folder, parts[start:]):
            return found
    return plain


def _in_any_case(place: Path, parts: list[str]) -> Path | None:
    for part in parts:
        if not _exists(place / part):
            found = _names_in(place).get(part.casefold(), []) if place.is_dir() else []
            if len(found) != 1:
                return None
            part = found[0]
        place /= part
    return place


def _names_in(folder: Path) -> dict[str, list[str]]:
    return _listed(folder.absolute(), folder.stat().st_mtime_ns)


@lru_cache(maxsize=64)  # or each of a folder's rows would list it again
def _listed(folder: Path, version: int) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for each in folder.iterdir():
        names.setdefault(each.name.casefold(), []).append(each.name)
    return names


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110  # unlike Path's, it never raises
