"""The monitor's events and a drift's findings, as the terminal shows them."""

import json
import signal
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live
from rich.text import Text

from fedfault.cli.tables import say, show_table, table_of
from fedfault.errors import printable
from fedfault.monitoring.events import Alarm, Diagnosed, Drifted, Event
from fedfault.monitoring.findings import Drift

_LAST_NOTICES = 8


def print_lines(events: Generator[Event]) -> None:
    for event in events:
        line = json.dumps({"event": event.event} | event.model_dump(exclude_none=True))
        try:
            with _undisturbed():
                print(line, flush=True)
        except OSError as error:  # so that the event is said again after a restart
            events.throw(error)


def show_live(events: Iterable[Event]) -> None:
    """A row per machine, above the last alarms, drifts and errors."""
    verdicts: dict[str, Diagnosed] = {}
    alarms: dict[str, str] = {}
    notices: deque[Text] = deque(maxlen=_LAST_NOTICES)

    def screen() -> Group:
        rows = [(name, *last) for name, last in sorted(_states(verdicts, alarms).items())]
        headings = ["Machine", "UTC", "Label", "Confidence", "Alarm", "Review"]
        return Group(table_of(headings, rows), *notices.copy())

    with Live(get_renderable=screen):
        for event in events:
            if isinstance(event, Diagnosed):
                verdicts = verdicts | {event.machine: event}  # a new one, as another thread draws
                continue
            if isinstance(event, Alarm):
                alarms = alarms | {event.machine: event.label}
                text = f"alarm, {event.label}" if event.label else "the alarm has cleared"
            else:
                text = _headline(event) if isinstance(event, Drifted) else event.message
            style = "bold red" if event.event == "alarm" else "yellow"
            notices.append(Text(printable(f"{event.time[11:19]} {event.machine}: {text}"), style))


def _states(verdicts: dict[str, Diagnosed], alarms: dict[str, str]) -> dict[str, list[str]]:
    return {name: ["", "", "", alarm, ""] for name, alarm in alarms.items()} | {
        name: [v.time[11:19], v.label, f"{v.confidence:.2f}", alarms.get(name, ""), v.reason]
        for name, v in verdicts.items()
    }


def show_drift(drift: Drift) -> None:
    say(_headline(drift), "bold")
    if drift.uncompared:
        say(f"Not compared, for want of a reference: {', '.join(drift.uncompared)}.", "yellow")
    if drift.bands:
        rows = [
            (
                b.channel,
                f"{b.low_hz:g} to {b.high_hz:g}",
                f"{b.change_db:+.1f}",
                f"{b.distance:.2f}",
            )
            for b in drift.bands
        ]
        show_table(["Channel", "Hz", "dB", "Distance"], rows)


def _headline(drift: Drift) -> str:
    verdict = f"Drift in {', '.join(drift.channels)}" if drift.drifted else "No drift"
    return f"{verdict}: distance {drift.distance:.2f}, threshold {drift.threshold:.2f}."


@contextmanager
def _undisturbed() -> Iterator[None]:
    """A stop waits for the line, which would otherwise be cut short or counted as printed."""
    stops = {signal.SIGINT, signal.SIGTERM}
    caught: list[int] = []
    before = {
        each: signal.signal(each, lambda number, frame: caught.append(number)) for each in stops
    }
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
        for number in caught[:1]:
            signal.raise_signal(number)
