"""`manifest`."""

import logging
import os
from collections import Counter
from pathlib import Path

from fedfault.errors import InputError
from fedfault.signals.naming import match_files
from fedfault.spreadsheet import to_csv
from fedfault.storage import StrPath, write_atomically


def manifest(
    folder: StrPath,
    pattern: str,
    *,
    out: StrPath | None = None,
    sample_rate: float | None = None,
    site: str | None = None,
) -> Path:
    """Write a manifest from file names, by default as manifest.csv in the folder.

    `sample_rate` and `site` fill those columns where the pattern does not.
    """
    target = Path(folder, "manifest.csv") if out is None else Path(out)
    if target.exists():
        raise InputError(f"{target}: already exists. Delete it, or choose another file with --out.")
    matched, unmatched = match_files(Path(folder), pattern)
    if unmatched := [file for file in unmatched if file.stem.lower() != "manifest"]:
        logging.getLogger(__name__).warning(
            "Left out %d file(s) whose names do not fit the pattern, such as %s.",
            len(unmatched),
            unmatched[0],
        )
    fixed = {"site": site, "sample_rate": sample_rate and f"{sample_rate:.12g}"}
    filled = {name: value for name, value in fixed.items() if value}
    # Both ends are resolved, as ".." leads elsewhere from behind a link.
    way = Path(os.path.relpath(Path(folder).resolve(), target.parent.resolve()))
    rows = [
        {"path": (way / file.relative_to(folder)).as_posix(), **filled, **fields}
        for file, fields in matched.items()
    ]
    write_atomically(target, to_csv([list(rows[0]), *(list(row.values()) for row in rows)]))
    if labels := Counter(row["label"] for row in rows if "label" in row):
        found = ", ".join(f"{label} ({count})" for label, count in labels.most_common(20))
        logging.getLogger(__name__).info("%d labels, with their files: %s.", len(labels), found)
    return target
