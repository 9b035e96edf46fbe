"""Reads a watched file from where its last reading stopped."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil

import numpy as np

from fedfault.errors import InputError, describe
from fedfault.monitoring.events import Skipped
from fedfault.monitoring.journal import Progress
from fedfault.monitoring.watcher import Watcher, now
from fedfault.signals.cache import key_of
from fedfault.signals.clips import Clip
from fedfault.signals.manifest import Row, is_manifest
from fedfault.signals.readers import open_recording
from fedfault.signals.recording import Recording

_STRETCH_VALUES = 2**22  # that one verdict covers at most
_PROBES, _PROBE_SAMPLES = 9, 64


def read_file(
    watcher: Watcher, machine: str, row: Row, key: bytes, versions: tuple[str, str] | None
) -> Iterator[None]:
    """Pauses after each commit to the journal.

    `versions` are what to note of it if it is read, and if it fails; None while it grows.
    """
    journal, failure = watcher.journal, []
    try:
        if not is_manifest(row.file):
            with open_recording(row.file, row.channels or watcher.plan.channels) as recording:
                yield from _stretches(watcher, machine, row, key, recording, bool(versions))
    except (InputError, OSError) as error:
        failure = [_skipped(machine, row, error)]
    if versions:  # else it may be cut short anywhere, and is read again
        journal.note_progress(key, replace(journal.progress(key), version=versions[len(failure)]))
        journal.commit(failure)
        yield


def _stretches(
    watcher: Watcher, machine: str, row: Row, key: bytes, recording: Recording, settled: bool
) -> Iterator[None]:
    journal, header = watcher.journal, recording.header
    Clip.of(row, header, watcher.plan)  # refuses less than one window
    size, progress = watcher.samples_a_window(row, header), journal.progress(key)
    same = 0 < progress.done <= header.samples and progress.digest == _digest(
        recording, progress.done
    )
    done, complained = progress.done if same else 0, False
    most = wanted = max(1, _STRETCH_VALUES // (watcher.plan.window * len(watcher.plan.layout)))
    # The last sample of a file that is being written may lack digits.
    while windows := min(wanted, max(header.samples - (not settled) - done, 0) // size):
        try:
            events, wanted = watcher.diagnose(machine, row, recording, done, windows), most
            watcher.flush()
            journal.note_machine(machine, watcher.machines[machine].memory())
        except InputError as error:
            if windows > 1:  # only the window with the bad sample is to be lost
                wanted = windows // 2
                continue
            events, complained = [] if complained else [_skipped(machine, row, error)], True
        done += ceil(windows * size)
        journal.note_progress(key, Progress(digest=_digest(recording, done), done=done))
        journal.commit(events)
        yield


def _digest(recording: Recording, done: int) -> str:
    """Of samples from all over what has been read, which change if the file is written anew."""
    starts = np.linspace(0, max(done - _PROBE_SAMPLES, 0), _PROBES).astype(int).tolist()
    probes = [recording.load(start, min(start + _PROBE_SAMPLES, done)) for start in starts]
    return key_of(np.concatenate(probes, axis=1, dtype=np.float64).tobytes())


def _skipped(machine: str, row: Row, error: Exception) -> Skipped:
    message = describe(error).encode(errors="replace").decode()
    return Skipped(machine=machine, time=now(), path=row.path, message=message)
