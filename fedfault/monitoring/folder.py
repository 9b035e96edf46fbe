"""Follows a folder. It is polled, as network shares send no notice of change."""

import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path

from fedfault.errors import InputError, describe
from fedfault.monitoring.events import Event, Skipped
from fedfault.monitoring.journal import Progress
from fedfault.monitoring.watcher import Watcher, now
from fedfault.signals.cache import key_of
from fedfault.signals.clips import Clip
from fedfault.signals.manifest import Row, is_manifest
from fedfault.signals.readers import READERS, open_recording
from fedfault.signals.recording import Recording

SETTLE_SECONDS = 2.0  # without a change, after which a file counts as written
_GROWING_SECONDS = 10.0  # between looks at a file that keeps growing
_POLL_SECONDS = 0.5
_STRETCH_VALUES = 2**22  # that one verdict covers at most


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
    pattern: re.Pattern[str] | None
    state: Path  # which may lie inside the folder
    _open: dict[Path, Sighting] = field(default_factory=dict)

    def follow(self, once: bool) -> Iterator[Event]:
        """With `once`, it ends when every file has been read."""
        journal = self.watcher.journal
        yield from journal.unsaid()
        while True:
            start, changed = time.monotonic(), list(self._changed())
            pause = max(_POLL_SECONDS, 5 * (time.monotonic() - start))
            self._open = {file: self._sighted(file, version, at) for at, file, version in changed}
            waiting = False
            for _, file, _ in sorted(changed):
                sighting, start = self._open[file], time.monotonic()
                settled = start - sighting.changed >= SETTLE_SECONDS
                waiting |= not settled
                if settled or start >= sighting.due:
                    yield from self._read(file, sighting.version, settled)
                    # Some formats are read from their beginning each time.
                    sighting.due = time.monotonic() + max(
                        _GROWING_SECONDS, 10 * (time.monotonic() - start)
                    )
            self.watcher.queue.publish()
            if once and not waiting:
                return
            time.sleep(pause)

    def _changed(self) -> Iterator[tuple[float, Path, str]]:
        for folder, below, names in os.walk(self.path):
            below[:] = [
                name for name in below if name[0] != "." and Path(folder, name) != self.state
            ]
            for file in (Path(folder, name) for name in names if name[0] not in ".~"):
                if file.suffix.lower() in READERS and self._fields(file) is not None:
                    try:
                        stat = file.stat()
                    except OSError:  # moved away just now, or a broken link
                        continue
                    version = f"{stat.st_size} {stat.st_mtime_ns}"
                    if self.watcher.journal.progress(self._key(file)).version != version:
                        yield stat.st_mtime, file, version

    def _sighted(self, file: Path, version: str, modified: float) -> Sighting:
        """By our own clock, as a share's may differ. Only a plainly old file need not wait."""
        moment, before = time.monotonic(), self._open.get(file)
        if before:
            return before if before.version == version else Sighting(version, moment, before.due)
        old = not self._open and time.time() - modified > 86_400
        return Sighting(version, moment - SETTLE_SECONDS * old, moment + _GROWING_SECONDS)

    def _read(self, file: Path, version: str, settled: bool) -> Iterator[Event]:
        journal, key, fields = self.watcher.journal, self._key(file), self._fields(file) or {}
        name = key.decode(errors="replace")
        machine = fields.pop("machine", None) or name.rpartition("/")[0] or self.path.name
        numbers = {each: float(fields.pop(each)) for each in fields.keys() & {"rpm", "sample_rate"}}
        words = {each: fields[each] for each in fields.keys() & {"site", "condition"}}
        row = replace(self.given, file=file, path=name, place=name, **numbers, **words)  # type: ignore[arg-type]
        failure: list[Event] = []
        try:
            if not is_manifest(file):
                with open_recording(file, row.channels or self.watcher.plan.channels) as recording:
                    yield from self._stretches(machine, row, key, recording, settled)
        except (InputError, OSError) as error:
            message = describe(error).encode(errors="replace").decode()
            failure = [Skipped(machine=machine, time=now(), path=name, message=message)]
        if settled:  # else it may be cut short anywhere, and is read again
            journal.note_progress(key, replace(journal.progress(key), version=version))
            journal.commit(failure)
            yield from journal.unsaid()

    def _stretches(
        self, machine: str, row: Row, key: bytes, recording: Recording, settled: bool
    ) -> Iterator[Event]:
        watcher, journal, header = self.watcher, self.watcher.journal, recording.header
        Clip.of(row, header, watcher.plan)  # refuses less than one window
        size, progress = watcher.samples_a_window(row, header), journal.progress(key)
        head = key_of(recording.load(0, min(int(size) - 1, 1024)).astype("f8").tobytes())
        done = progress.done if progress.head == head and progress.done <= header.samples else 0
        most = max(1, _STRETCH_VALUES // (watcher.plan.window * len(watcher.plan.layout)))
        # The last sample of a file that is being written may lack digits.
        while windows := min(most, max(header.samples - (not settled) - done, 0) // size):
            events = watcher.diagnose(machine, row, recording, done, windows)
            watcher.flush()
            done += ceil(windows * size)
            journal.note_progress(key, Progress(head=head, done=done))
            journal.note_machine(machine, watcher.machines[machine].memory())
            journal.commit(events)
            yield from journal.unsaid()
            watcher.queue.publish()

    def _fields(self, file: Path) -> dict[str, str] | None:
        """What its name says of it; None if it does not fit the pattern."""
        match = self.pattern and self.pattern.fullmatch(self._key(file).decode(errors="replace"))
        return match.groupdict() if match else None if self.pattern else {}

    def _key(self, file: Path) -> bytes:
        return os.fsencode(file.relative_to(self.path).as_posix())
