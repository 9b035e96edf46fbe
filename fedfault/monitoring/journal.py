"""The monitor's state in SQLite, where a file's progress and its events are committed together."""

import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from fedfault.errors import InputError
from fedfault.monitoring.events import EVENTS, Event
from fedfault.monitoring.machine import Memory

MONITOR_FORMAT = 1

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS files (name BLOB PRIMARY KEY, version TEXT, digest TEXT, done INTEGER);
CREATE TABLE IF NOT EXISTS machines (name TEXT PRIMARY KEY, memory BLOB);
CREATE TABLE IF NOT EXISTS outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, event TEXT);
CREATE TABLE IF NOT EXISTS clips (path TEXT PRIMARY KEY, cells TEXT);
PRAGMA user_version = {MONITOR_FORMAT};
"""


@dataclass(frozen=True)
class Progress:
    version: str = ""  # the size and time at which it was read to its end
    digest: str = ""  # of what has been read
    done: int = 0  # samples


class Journal:
    def __init__(self, file: Path) -> None:
        self.database = sqlite3.connect(file)
        try:
            if self.database.execute("PRAGMA user_version").fetchone()[0] > MONITOR_FORMAT:
                raise InputError(f"{file}: was written by a later fedfault. Upgrade it.")
            self.database.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{file}: damaged ({error}). Restore it, or use another --state."
            ) from None

    def close(self) -> None:
        self.database.close()

    def progress(self, name: bytes) -> Progress:
        query = "SELECT version, digest, done FROM files WHERE name = ?"
        return Progress(*self.database.execute(query, [name]).fetchone() or ())

    def note_progress(self, name: bytes, progress: Progress) -> None:
        self.database.execute("REPLACE INTO files VALUES (?, ?, ?, ?)", [name, *astuple(progress)])

    def machines(self) -> dict[str, Memory]:
        rows = self.database.execute("SELECT name, memory FROM machines")
        return {name: Memory.from_bytes(memory) for name, memory in rows}

    def note_machine(self, name: str, memory: Memory) -> None:
        self.database.execute("REPLACE INTO machines VALUES (?, ?)", [name, memory.to_bytes()])

    def commit(self, events: Sequence[Event] = ()) -> None:
        rows = [[event.model_dump_json()] for event in events]
        self.database.executemany("INSERT INTO outbox (event) VALUES (?)", rows)
        self.database.commit()

    def unsaid(self) -> Iterator[Event]:
        """An event counts as said once the reader goes on or closes, but not if it throws."""
        for number, text in self.database.execute("SELECT * FROM outbox ORDER BY id").fetchall():
            try:
                yield EVENTS.validate_json(text).model_copy(update={"id": number})
            except GeneratorExit:
                self._said(number)
                raise
            self._said(number)

    def _said(self, number: int) -> None:
        self.database.execute("DELETE FROM outbox WHERE id = ?", [number])
        self.database.commit()
