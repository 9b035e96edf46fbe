"""Follows a folder. It is polled, as network shares send no notice of change."""

import logging
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fedfault.monitoring.events import Event, Skipped
from fedfault.monitoring.files import read_file
from fedfault.monitoring.watcher import Watcher, now
from fedfault.signals.cache import key_of
from fedfault.signals.manifest import Row
from fedfault.signals.readers import READERS

SETTLE_SECONDS = 2.0  # without a change, after which a file counts as written
_GROWING_SECONDS = 10.0  # between looks at a file that keeps growing
_POLL_SECONDS = 0.5
_FROM_NAMES = {"rpm": float, "sample_rate": float, "site": str, "condition": str}


@dataclass
class Sighting:
    version: str
    changed: float
    due: float  # when to read it even if it has not settled


@dataclass
class Folder:
    watcher: Watcher
    path: Path
    given: Row  # what the user says of every file
    machine: str  # of every file, if the user says so
    pattern: re.Pattern[str] | None
    state: Path  # which may lie inside the folder
    _open: dict[Path, Sighting] = field(default_factory=dict)
    _misfit: bool = False

    def __post_init__(self) -> None:
        # A file that failed is tried again under other settings, which may be the mend.
        self._settings = key_of(self.given, self.pattern, self.watcher.plan.model_dump_json())

    def follow(self, once: bool) -> Iterator[Event]:
        """With `once`, it ends when every file has been read."""
        journal, there = self.watcher.journal, True
        while True:
            if there > (there := os.access(self.path, os.R_OK | os.X_OK)):
                message = f"{self.path}: is gone or unreadable. The monitor waits for it."
                journal.commit([Skipped(machine="", time=now(), path=".", message=message)])
            yield from journal.unsaid()
            start, changed = time.monotonic(), sorted(self._changed())
            pause, waiting = max(_POLL_SECONDS, 5 * (time.monotonic() - start)), False
            self._open = {file: self._sighted(file, version, at) for at, file, version in changed}
            for file, sighting in self._open.items():
                start = time.monotonic()
                settled = start - sighting.changed >= SETTLE_SECONDS
                waiting |= not settled
                if settled or start >= sighting.due:
                    versions = self._versions(sighting.version) if settled else None
                    for _ in read_file(self.watcher, *self._row(file), self._key(file), versions):
                        yield from journal.unsaid()
                        self.watcher.queue.publish()
                    spent = time.monotonic() - start  # some formats are read from their beginning
                    sighting.due = time.monotonic() + max(_GROWING_SECONDS, 10 * spent)
            self.watcher.queue.publish()
            if once and not waiting:
                return
            time.sleep(pause)

    def _recordings(self) -> Iterator[Path]:
        walked = {self.state, self.path}
        for folder, below, names in os.walk(self.path, followlinks=True):
            real = {Path(folder, name).resolve(): name for name in below if name[0] != "."}
            below[:] = [name for place, name in real.items() if place not in walked]
            walked |= real.keys()
            files = (Path(folder, name) for name in names if name[0] not in ".~")
            yield from (file for file in files if file.suffix.lower() in READERS)

    def _changed(self) -> Iterator[tuple[float, Path, str]]:
        for file in self._recordings():
            key = self._key(file)
            if self.pattern and not self.pattern.fullmatch(name := key.decode(errors="replace")):
                if not self._misfit:
                    log = logging.getLogger(__name__)
                    log.warning("Files that do not fit the pattern are ignored, such as %s.", name)
                self._misfit = True
                continue
            try:
                stat = file.stat()
            except OSError:  # moved away just now, or a broken link
                continue
            version = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_mode}"
            if self.watcher.journal.progress(key).version not in self._versions(version):
                yield stat.st_mtime, file, version

    def _versions(self, version: str) -> tuple[str, str]:
        return version, f"{version} failed under {self._settings}"

    def _sighted(self, file: Path, version: str, modified: float) -> Sighting:
        """By our own clock, as a share's may differ. Only a plainly old file need not wait."""
        moment, before = time.monotonic(), self._open.get(file)
        if before:
            return before if before.version == version else Sighting(version, moment, before.due)
        old = not self._open and time.time() - modified > 86_400
        return Sighting(version, moment - SETTLE_SECONDS * old, moment + _GROWING_SECONDS)

    def _row(self, file: Path) -> tuple[str, Row]:
        """Its machine, and all else that is known of it."""
        name = self._key(file).decode(errors="replace")
        fields = (
            match.groupdict() if self.pattern and (match := self.pattern.fullmatch(name)) else {}
        )
        machine = fields.get("machine") or self.machine or name.rpartition("/")[0] or self.path.name
        stated: dict[str, Any] = {
            k: kind(fields[k]) for k, kind in _FROM_NAMES.items() if k in fields
        }
        return machine, replace(self.given, file=file, path=name, place=name, **stated)

    def _key(self, file: Path) -> bytes:
        return os.fsencode(file.relative_to(self.path).as_posix())
