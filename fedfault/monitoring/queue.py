"""Anomalous windows, kept at the site for an engineer to label."""

import json
import logging
import sqlite3
import time
from collections import Counter
from pathlib import Path

import numpy as np

from fedfault.codec import Array
from fedfault.errors import InputError
from fedfault.signals.manifest import QUEUE_MANIFEST, read_manifest
from fedfault.spreadsheet import to_csv
from fedfault.storage import atomic_file, write_atomically

MOST_CLIPS = 1000  # without a label; more than anyone will look at
_EDITABLE = ("label", "site", "rpm", "condition", "group")
_COLUMNS = (
    "path",
    *_EDITABLE,
    "sample_rate",
    "suggested",
    "nearest_anchor",
    "machine",
    "source",
    "time",
)


class Queue:
    """The journal knows the clips, and the manifest their labels.

    So an engineer who saves an older copy of the manifest loses no clip.
    """

    def __init__(self, folder: Path, database: sqlite3.Connection, most_bytes: float) -> None:
        self.folder, self.database, self.most_bytes = folder, database, most_bytes
        self.manifest = folder / QUEUE_MANIFEST
        self._changed, self._due = False, 0.0

    def add(self, name: str, samples: Array, cells: dict[str, object]) -> None:
        """`samples` are (time, channels). Adding one name twice keeps one clip."""
        if samples.size * 4 > self.most_bytes:
            return
        with atomic_file(self.folder / name, durable=False) as file:
            np.save(file, samples.astype(np.float32))
        size, row = (self.folder / name).stat().st_size, json.dumps(cells)
        self.database.execute(
            "REPLACE INTO clips VALUES (?, ?, ?, ?)", [name, cells["machine"], size, row]
        )
        self._changed = True

    def publish(self, now: bool = False) -> None:
        """Make room, and write the manifest. Between commits only; at most once a second."""
        if not self._changed or (time.monotonic() < self._due and not now):
            return
        try:
            listed = (
                {row.path: row for row in read_manifest(self.manifest)}
                if self.manifest.exists()
                else {}
            )
        except InputError as error:  # it may be half saved, and its labels must not be lost
            logging.getLogger(__name__).warning("The queue's manifest is left as it is. %s", error)
            self._due = time.monotonic() + 60
            return
        labelled = {path for path, row in listed.items() if row.label}
        rows = []
        for path, cells in self._make_room(labelled).items():
            edited = (
                {key: getattr(listed[path], key) for key in _EDITABLE} if path in listed else {}
            )
            rows.append(
                [({"path": path} | json.loads(cells) | edited).get(key) for key in _COLUMNS]
            )
        if rows:
            write_atomically(self.manifest, to_csv([_COLUMNS, *rows]))
        else:
            self.manifest.unlink(missing_ok=True)
        self._changed, self._due = False, time.monotonic() + 1

    def _make_room(self, labelled: set[str]) -> dict[str, str]:
        """The machine with most clips gives up its oldest. A labelled clip is never deleted."""
        clips = self.database.execute("SELECT * FROM clips ORDER BY rowid").fetchall()
        kept = {path: cells for path, _, _, cells in clips if (self.folder / path).exists()}
        total = sum(size for path, _, size, _ in clips if path in kept)
        spare = [clip for clip in clips if clip[0] in kept and clip[0] not in labelled]
        counts = Counter(clip[1] for clip in spare)
        while spare and (total > self.most_bytes or len(spare) > MOST_CLIPS):
            fullest = counts.most_common(1)[0][0]
            spare.remove(clip := next(clip for clip in spare if clip[1] == fullest))
            (self.folder / clip[0]).unlink()
            counts[fullest], total = counts[fullest] - 1, total - clip[2]
            del kept[clip[0]]
        gone = [clip[:1] for clip in clips if clip[0] not in kept]
        self.database.executemany("DELETE FROM clips WHERE path = ?", gone)
        self.database.commit()
        return kept
