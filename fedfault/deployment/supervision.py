"""A host's programs: started, started again when they end, and never left behind."""

import ctypes
import logging
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from threading import Lock, Thread

import psutil

from fedfault.codec import Payload
from fedfault.deployment.kit import Kit
from fedfault.runtime.flower_processes import end_family
from fedfault.storage import sole_writer, write_atomically

_PAUSE_SECONDS = 1, 15  # before a restart: at first, and at most
_GRACE_SECONDS = 5
_END_WITH_PARENT = 1  # Linux's PR_SET_PDEATHSIG
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


class Serving(Payload):
    """What a host's last start left on record, for `status` and for its next start."""

    programs: dict[int, float] = {}  # when each process began, as its id may be used again
    supervisor: dict[int, float] = {}  # likewise
    node: int | None = None  # a SuperNode's id
    ready: bool = False

    @classmethod
    def of(cls, kit: Kit) -> Serving:
        with suppress(FileNotFoundError, ValueError):
            return cls.model_validate_json((kit.state / "serving.json").read_bytes())
        return cls()


def alive(processes: Mapping[int, float]) -> list[int]:
    found = []
    for pid, began in processes.items():
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            if abs(process.create_time() - began) < 2 and process.status() != "zombie":
                found.append(pid)
    return found


class Supervisor:
    def __init__(self, kit: Kit) -> None:
        self.kit, self.serving, self._writing = kit, Serving.of(kit), Lock()

    def forever(self, turn: Callable[[], None]) -> None:
        """`turn` returns when one of its programs has ended."""
        self.kit.make_state()
        with sole_writer(self.kit.state / "serving", "fedfault serve", "kit"):
            for pid in alive(self.serving.programs):  # this process's former self was killed
                end_family(pid)
            self.note(supervisor={os.getpid(): psutil.Process().create_time()})
            pause = 0
            while True:
                began = time.monotonic()
                self.note(programs={}, ready=False)
                try:
                    turn()
                finally:
                    self.note(ready=False)
                pause = 2 * pause if time.monotonic() - began < 60 else 0
                pause = min(max(pause, _PAUSE_SECONDS[0]), _PAUSE_SECONDS[1])
                logging.getLogger(__name__).warning("Starting again in %d s.", pause)
                time.sleep(pause)

    def note(self, **changes: object) -> None:
        with self._writing:
            self.serving = self.serving.model_copy(update=changes)
            text = self.serving.model_dump_json()
            write_atomically(self.kit.state / "serving.json", text, durable=False)

    @contextmanager
    def program(
        self, command: Sequence[str], environment: Mapping[str, str], hear: Callable[[str], None]
    ) -> Iterator[subprocess.Popen[str]]:
        """`hear` gets each line that it writes."""
        process = subprocess.Popen(
            command,
            cwd=self.kit.path,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
            preexec_fn=partial(ctypes.CDLL(None).prctl, _END_WITH_PARENT, signal.SIGTERM),
        )
        began = psutil.Process(process.pid).create_time()
        self.note(programs=self.serving.programs | {process.pid: began})

        def listen() -> None:
            for line in process.stdout or ():
                hear(_COLOURS.sub("", line).rstrip())

        Thread(target=listen, daemon=True).start()
        try:
            yield process
        finally:
            _stop(process)


def _stop(process: subprocess.Popen[str]) -> None:
    family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    with suppress(ProcessLookupError):  # nginx's workers outlive a master that was killed
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
