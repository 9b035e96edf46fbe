"""Anomalous windows, kept at the site for an engineer to label."""

import json
import logging
import sqlite3
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from fedfault.codec import Array
from fedfault.errors import InputError
from fedfault.signals.manifest import QUEUE_MANIFEST, read_cells
from fedfault.spreadsheet import to_csv
from fedfault.storage import atomic_file, write_atomically

MOST_CLIPS = 1000  # without a label; more than anyone will look at
_COLUMNS = ("path", "label", "site", "suggested", "machine", "source", "time", "nearest_anchor")

Rows = dict[str, dict[str, Any]]  # by path


class Queue:
    """A clip is listed if the journal or the manifest knows it, and the manifest's cells win.

    So neither saving an older copy of the manifest nor a lost journal loses a clip or a label.
    """

    def __init__(self, folder: Path, database: sqlite3.Connection, most_bytes: float) -> None:
        self.folder, self.database, self.most_bytes = folder, database, most_bytes
        self.manifest = folder / QUEUE_MANIFEST
        folder.mkdir(mode=0o700, exist_ok=True)  # it holds the site's data
        self._changed, self._due, self._trouble = True, 0.0, ""
        self.publish()

    def add(self, name: str, samples: Array, cells: dict[str, object]) -> None:
        """`samples` are (time, channels). Adding one name twice keeps one clip."""
        self._changed = True
        if samples.size * 4 <= self.most_bytes and not self._trouble:
            with atomic_file(self.folder / name, durable=False) as file:
                np.save(file, samples.astype(np.float32))
            self.database.execute("REPLACE INTO clips VALUES (?, ?)", [name, json.dumps(cells)])

    def publish(self, now: bool = False) -> None:
        """Make room, and write the manifest. Between commits only; at most once a second."""
        if not self._changed or (time.monotonic() < self._due and not now):
            return
        self._due, saved = time.monotonic() + 1, self._saved()
        try:
            listed = read_cells(self.manifest, ["label"]) if saved else []
        except InputError as error:  # it may be half saved, and its labels must not be lost
            self._complain(f"The queue takes no clips until its manifest is mended. {error}")
            return
        clips = self.database.execute("SELECT * FROM clips ORDER BY rowid").fetchall()
        rows: Rows = {path: {"path": path} | json.loads(cells) for path, cells in clips}
        for row in listed:
            rows[row.get("path", "")] = rows.get(row.get("path", ""), {}) | row
        sizes = {p: (self.folder / p).stat().st_size for p in rows if (self.folder / p).is_file()}
        kept = self._within_the_cap({path: rows[path] for path in sizes}, sizes)
        if saved != self._saved():  # an engineer has just saved it
            return
        columns = list(dict.fromkeys([*_COLUMNS, *(key for row in kept.values() for key in row)]))
        table = [[row.get(key) for key in columns] for row in kept.values()]
        write_atomically(self.manifest, to_csv([columns, *table]))
        for path in sizes.keys() - kept.keys():
            if Path(path).name == path:  # a row that someone added may point anywhere
                (self.folder / path).unlink()
        gone = [[path] for path in rows.keys() - kept.keys()]
        self.database.executemany("DELETE FROM clips WHERE path = ?", gone)
        self.database.commit()
        full = len(kept) < len(sizes) and all(row.get("label") for row in kept.values())
        self._complain("The queue is full of labelled clips. Raise --queue-mb." if full else "")
        self._changed = False

    def _within_the_cap(self, rows: Rows, sizes: dict[str, int]) -> Rows:
        """The machine with most clips gives up its oldest. A labelled clip is never deleted."""
        spare = {path: row.get("machine") for path, row in rows.items() if not row.get("label")}
        counts, total = Counter(spare.values()), sum(sizes.values())
        while spare and (total > self.most_bytes or len(spare) > MOST_CLIPS):
            fullest = counts.most_common(1)[0][0]
            path = next(path for path, machine in spare.items() if machine == fullest)
            counts[fullest], total = counts[fullest] - 1, total - sizes[path]
            del spare[path], rows[path]
        return rows

    def _complain(self, trouble: str) -> None:
        if trouble and trouble != self._trouble:
            logging.getLogger(__name__).warning("%s", trouble)
        self._trouble = trouble

    def _saved(self) -> int:
        return self.manifest.stat().st_mtime_ns if self.manifest.exists() else 0
