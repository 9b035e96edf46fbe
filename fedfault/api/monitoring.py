"""`monitor`."""

import logging
import re
import sys
from collections.abc import Generator, Sequence
from contextlib import closing
from io import TextIOBase
from os import PathLike
from pathlib import Path
from typing import BinaryIO

from fedfault.diagnosis.run import Run, require_sound
from fedfault.errors import InputError
from fedfault.models.site_networks import Withheld
from fedfault.monitoring.events import Event
from fedfault.monitoring.folder import Folder
from fedfault.monitoring.journal import Journal
from fedfault.monitoring.queue import Queue
from fedfault.monitoring.stream import follow_stream
from fedfault.monitoring.watcher import Watcher
from fedfault.parallel import one_blas_thread
from fedfault.signals.cache import key_of
from fedfault.signals.manifest import Row, spelling_key
from fedfault.signals.naming import compile_pattern
from fedfault.storage import StrPath, sole_writer, state_home


def monitor(
    run: StrPath,
    source: StrPath | BinaryIO,
    *,
    state: StrPath | None = None,
    machine: str = "",
    pattern: str = "",
    alarm: str = "5/8",
    queue_mb: float = 500,
    once: bool = False,
    renew: bool = False,
    standing: bool = False,
    sample_rate: float | None = None,
    rpm: float | None = None,
    channels: Sequence[str] = (),
    site: str = "",
    condition: str = "",
) -> Generator[Event]:
    """The events of a folder, or of delimited rows from a binary stream or "-", as they happen.

    With `standing`, the alarms that still stand from before a restart come first.
    """
    opened, rule = Run(run), re.fullmatch(r"(\d{1,4})\s*(?:/|of)\s*(\d{1,4})", alarm.strip())
    if not rule or not 1 <= int(rule[1]) <= int(rule[2]):
        raise InputError(f"--alarm {alarm}: write it as K/N with K from 1 to N, such as 5/8.")
    require_sound(sample_rate, rpm)
    if isinstance(withheld := opened.model.classifier, Withheld):
        raise withheld.refusal()
    source = sys.stdin.buffer if source == "-" else source
    if isinstance(source, TextIOBase):
        raise InputError("The stream must give bytes. Open it in binary mode.")
    folder = Path(source).resolve() if isinstance(source, str | PathLike) else None
    if folder and not folder.is_dir():
        raise InputError(f"{source}: no such folder. For a file, use predict; for a pipe, give -.")
    names = compile_pattern(pattern, ["machine"]) if pattern else None
    home = Path(state or state_home() / "monitors" / key_of(str(folder or machine))[:12]).resolve()
    if home == folder:
        raise InputError(f"{state}: the monitor would read its own queue. Choose another --state.")
    row = Row(
        Path("stdin"),
        "-",
        "stdin",
        site=site,
        sample_rate=sample_rate,
        rpm=rpm,
        channels=tuple(channels),
        condition=condition,
    )
    recipe, log = opened.folder.record().recipe, logging.getLogger(__name__)
    classes, healthy = [*map(spelling_key, opened.model.classes)], spelling_key(recipe["healthy"])
    if healthy not in classes:
        log.warning("The model has no class '%s', so every window counts as a fault.", healthy)

    def events() -> Generator[Event]:
        with (
            sole_writer(home, "monitor", "--state"),
            closing(Journal(home / "monitor.sqlite")) as journal,
            one_blas_thread(),
        ):
            queue = Queue(home / "queue", journal.database, 1e6 * queue_mb)
            log.info("Windows to label go to %s.", queue.manifest)
            position = classes.index(healthy) if healthy in classes else None
            watcher = Watcher(
                opened.model,
                position,
                journal,
                queue,
                (int(rule[1]), int(rule[2])),
                recipe.get("drift_threshold"),
            )
            if renew:
                _renew(watcher)
            for old in watcher.standing():
                log.warning("%s is still in alarm: %s.", old.machine, old.label)
            try:
                yield from watcher.standing() if standing else ()
                if isinstance(source, str | PathLike):
                    place = Path(source).resolve()
                    yield from Folder(watcher, place, row, machine, names, home).follow(once)
                else:
                    yield from follow_stream(watcher, source, machine or "machine", row)
            finally:
                journal.database.rollback()  # a stretch that was cut short is read again
                queue.publish(now=True)

    return events()


def _renew(watcher: Watcher) -> None:
    for name, machine in watcher.machines.items():
        if machine.alarm:
            logging.getLogger(__name__).warning("%s keeps its reference, as it is in alarm.", name)
        else:
            machine.reference, machine.recent, machine.drifting = [], [], False
            watcher.journal.note_machine(name, machine.memory())
    watcher.journal.commit()
