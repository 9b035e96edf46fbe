"""What the monitor says."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from fedfault.codec import Payload
from fedfault.diagnosis.model import Verdict
from fedfault.monitoring.findings import Drift


class Notice(Payload):
    id: int = 0  # counts up over the restarts of a watched folder; 0 on standard input
    time: str = ""
    machine: str


class Diagnosed(Notice, Verdict):
    event: Literal["verdict"] = "verdict"
    start: float  # seconds into the file or the stream
    stop: float
    windows: int
    anomalous: int  # of those


class Alarm(Notice):
    event: Literal["alarm", "clear"]
    path: str
    label: str  # the commonest fault, or "unfamiliar"
    anomalous: int  # among the machine's last windows
    of: int


class Drifted(Notice, Drift):
    event: Literal["drift"] = "drift"
    path: str


class Skipped(Notice):
    event: Literal["error"] = "error"
    path: str
    message: str


Event = Annotated[Diagnosed | Alarm | Drifted | Skipped, Field(discriminator="event")]
EVENTS: TypeAdapter[Event] = TypeAdapter(Event)
