"""From a stretch of a recording to its verdict, its machine's alarm and drift, and the queue."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from fractions import Fraction
from math import ceil

import numpy as np

from fedfault.codec import Array
from fedfault.diagnosis.model import Model, Reading
from fedfault.monitoring.events import Alarm, Diagnosed, Drifted, Event
from fedfault.monitoring.findings import Drift
from fedfault.monitoring.journal import Journal
from fedfault.monitoring.machine import Machine, Memory
from fedfault.monitoring.queue import Queue
from fedfault.signals.cache import features_of, key_of
from fedfault.signals.clips import Clip, Span
from fedfault.signals.manifest import Row
from fedfault.signals.recording import Header, Recording

UNFAMILIAR = "unfamiliar"
_CLIP_WINDOWS = 8


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass
class Watcher:
    model: Model
    healthy: int | None
    journal: Journal
    queue: Queue
    rule: tuple[int, int]
    drift_threshold: float | None
    machines: dict[str, Machine] = field(default_factory=dict)
    _unqueued: list[tuple[Array, str, dict[str, object]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.plan = self.model.plan.model_copy(update={"overlap": 0})  # or k of n would count twice
        self._digest = key_of(self.plan.model_dump_json())
        for name, memory in self.journal.machines().items():
            self.machines[name] = Machine(memory, self._digest, self.rule)

    def samples_a_window(self, row: Row, header: Header) -> Fraction:
        """In the file's own samples. Raises InputError if such a recording cannot fit the model."""
        endless = header.model_copy(update={"samples": 2**40})
        return self.plan.window / Clip.of(row, endless, self.plan).ratio

    def diagnose(
        self,
        machine: str,
        row: Row,
        recording: Recording,
        start: int,
        windows: int,
        offset: int = 0,
    ) -> list[Event]:
        """So many windows from the sample `start`. A stream's recording begins at `offset`."""
        whole = Clip.of(row, recording.header, self.plan)
        rate, stop = whole.span.sample_rate, start + ceil(windows * self.plan.window / whole.ratio)
        clip = replace(whole, span=Span(rate, whole.span.rpm, start, stop))
        # All is read before anything is counted, so that a bad sample leaves no trace.
        blocks = [(each, *features_of(each, clip, recording)) for each in clip.windows(recording)]
        readings = [self.model.read(row, features, levels) for _, features, levels in blocks]
        verdict = self.model.verdict(row, clip, recording, readings)
        names = [recording.header.channels[position].name for position in clip.positions]
        state = self.machines.get(machine) or Machine(Memory(), self._digest, self.rule)
        self.machines[machine] = state
        about = {"machine": machine, "time": now(), "path": row.path}
        events: list[Event] = []
        position, anomalous = offset + start, 0
        for (samples, features, _), reading in zip(blocks, readings, strict=True):
            for n, (fault, suggested, anchor) in enumerate(self._findings(row, features, reading)):
                if fault is not None:
                    events += self._count(state, fault, reading, n, about, names)
                if suggested:
                    place = f"{row.path} at {position / rate:.2f} s"
                    cells: dict[str, object] = {
                        "suggested": suggested,
                        "nearest_anchor": anchor,
                        "source": place,
                    }
                    cells |= {"machine": machine, "time": about["time"]}
                    self._keep(samples[n], row, clip, cells)
                else:
                    self.flush()
                position += (stop - start) // windows
                anomalous += bool(suggested)
        span = {"start": (offset + start) / rate, "stop": (offset + stop) / rate}
        found = dict(verdict) | about | span | {"windows": windows, "anomalous": anomalous}
        return [Diagnosed(**found), *events]

    def standing(self) -> list[Alarm]:
        """The alarms that an earlier monitor raised."""
        return [
            Alarm(
                event="alarm",
                machine=name,
                time=now(),
                path="",
                label=each.alarm,
                anomalous=sum(map(bool, each.faults)),
                of=self.rule[1],
            )
            for name, each in self.machines.items()
            if each.alarm
        ]

    def flush(self) -> None:
        """Queue the run of anomalous windows that has just ended."""
        if self._unqueued:
            windows, names, cells = zip(*self._unqueued, strict=True)
            self.queue.add(names[0], np.concatenate(windows, axis=1).T, cells[0])
            self._unqueued = []

    def _findings(
        self, row: Row, features: Array, reading: Reading
    ) -> Iterator[tuple[str | None, str, str]]:
        """Per window: its fault (None at a standstill), what it is queued as, and its anchor."""
        model, prototypes = self.model, self.model.prototypes
        nearest, anchors = reading.guesses, [""] * len(features)
        if prototypes:
            nearest, positions = model.nearest_prototypes(row, features)
            anchors = [prototypes.anchors[position] for position in positions]
        running = model.levels.running(reading.levels) & (row.rpm != 0)
        for n, guess in enumerate(reading.guesses):
            fault = "" if guess == self.healthy else model.classes[guess]
            fault = UNFAMILIAR if reading.unfamiliar[n] else fault
            # The encoder's doubt alone raises no alarm, but is worth an engineer's look.
            doubt = "" if nearest[n] == self.healthy else model.classes[nearest[n]]
            yield (fault, fault or doubt, anchors[n]) if running[n] else (None, "", "")

    def _count(
        self,
        state: Machine,
        fault: str,
        reading: Reading,
        n: int,
        about: dict[str, str],
        names: list[str],
    ) -> Iterator[Event]:
        if change := state.count(fault):
            kind = "alarm" if change.label else "clear"
            counts = {"label": change.label, "anomalous": change.anomalous, "of": self.rule[1]}
            yield Alarm.model_validate(about | counts | {"event": kind})
        healthy = reading.guesses[n] == self.healthy
        if healthy and (shift := state.compare(reading.values[n], not fault, self.drift_threshold)):
            yield Drifted.model_validate(about | dict(Drift.of(shift, self.plan, names)))

    def _keep(self, window: Array, row: Row, clip: Clip, cells: dict[str, object]) -> None:
        name = f"{key_of(cells['source'], window[:, :16].tobytes())[:16]}.npy"
        known = {"site": row.site, "rpm": clip.span.rpm, "condition": row.condition}
        self._unqueued.append(
            (window.copy(), name, cells | known | {"sample_rate": self.plan.sample_rate})
        )
        if len(self._unqueued) >= _CLIP_WINDOWS:
            self.flush()
