"""Follows delimited rows as they come, with a verdict for each window."""

import time
from collections.abc import Iterator
from math import ceil
from typing import BinaryIO

from fedfault.errors import InputError
from fedfault.monitoring.events import Event, Skipped
from fedfault.monitoring.watcher import Watcher, now
from fedfault.signals.manifest import Row
from fedfault.signals.readers.stream import RowStream

_SAVE_SECONDS = 60  # a stream cannot be read again, so its machine need not be saved each window


def follow_stream(watcher: Watcher, source: BinaryIO, machine: str, row: Row) -> Iterator[Event]:
    stream = RowStream(source, row.file, row.channels or watcher.plan.channels, watcher.plan.window)
    size, offset, saved = ceil(watcher.samples_a_window(row, stream.header)), 0, time.monotonic()

    def save() -> None:
        if machine in watcher.machines:
            watcher.journal.note_machine(machine, watcher.machines[machine].memory())
        watcher.journal.commit()

    try:
        while True:
            try:
                if (recording := stream.take(size)) is None:
                    break
                events = watcher.diagnose(machine, row, recording, 0, 1, offset)
            except InputError as error:
                watcher.flush()
                events = [Skipped(machine=machine, time=now(), path=row.path, message=str(error))]
            offset += size
            if len(events) > 1 or time.monotonic() - saved > _SAVE_SECONDS:
                save()
                saved = time.monotonic()
            watcher.queue.publish()
            yield from events
        if not offset:
            raise InputError(f"{row.file}: ended before one window of {size} rows was whole.")
    finally:
        watcher.flush()
        save()
