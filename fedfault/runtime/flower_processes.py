"""Starts Flower's own programs on loopback, with their calls to outside addresses turned off."""

import json
import os
import socket
import subprocess
import sysconfig
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import tomli_w

from fedfault.errors import RunError

_QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback
}
_CONNECTION = "fedfault"
_START_SECONDS = 120


def quiet_environment() -> dict[str, str]:
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return {
        **os.environ,
        **_QUIET,
        "no_proxy": ",".join(filter(None, ["127.0.0.1,localhost", direct])),
        # Flower starts its helpers by name, and the virtual environment may not be active.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
    }


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class FlowerHost:
    """A private home from which Flower's programs run."""

    def __init__(self, home: Path, port: int, variables: Mapping[str, str]) -> None:
        self.home, self.port = home, port
        (home / "flwr").mkdir(parents=True)
        # Without this file Ray asks cloud metadata addresses where it is, statistics on or off.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        connection = {"address": f"127.0.0.1:{port}", "insecure": True}
        (home / "flwr" / "config.toml").write_text(
            tomli_w.dumps({"superlink": {"default": _CONNECTION, _CONNECTION: connection}})
        )
        self.environment = {
            **quiet_environment(),
            **variables,
            "HOME": str(home),
            "FLWR_HOME": str(home / "flwr"),
            "PYTHONUSERBASE": sysconfig.get_config_var("userbase") or "",
            "RAY_ADDRESS": "local",  # never a cluster that happens to be running
        }

    @contextmanager
    def program(self, *command: str) -> Iterator[subprocess.Popen[bytes]]:
        """Run a program for the length of the block, then end it and all that it started."""
        with (self.home / f"{command[0]}.log").open("ab") as log:
            process = subprocess.Popen(
                command, env=self.environment, stdout=log, stderr=log, start_new_session=True
            )
        try:
            yield process
        finally:
            if process.poll() is None:
                end_family(process.pid)
            process.wait()

    @contextmanager
    def superlink(self, *options: str) -> Iterator[subprocess.Popen[bytes]]:
        address = ("--host", "127.0.0.1", "--port", str(self.port))
        with self.program("flower-superlink", "--insecure", *address, *options) as process:
            deadline = time.monotonic() + _START_SECONDS
            while not listens(self.port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RunError(f"The SuperLink did not start:\n{self.tail('flower-superlink')}")
                time.sleep(0.1)
            yield process

    def submit(
        self,
        app: Path,
        run_config: Mapping[str, Any],
        options: Sequence[str] = (),
        while_waiting: Callable[[], None] = lambda: None,
    ) -> str | None:
        """Run an app to its end. Returns why it failed, or None if it completed."""
        config_file = self.home / "run-config.toml"
        config_file.write_text(tomli_w.dumps(dict(run_config)), encoding="utf-8")
        command = ["flwr", "run", str(app), _CONNECTION, "--stream", "-c", str(config_file)]
        with self.program(*command, *options) as process:
            while process.poll() is None:
                while_waiting()
                time.sleep(0.1)
        # `flwr run` exits with 0 when the ServerApp fails, so the SuperLink is asked.
        listing = subprocess.run(
            ["flwr", "ls", _CONNECTION, "--format", "json"],
            env=self.environment,
            capture_output=True,
            timeout=_START_SECONDS,
        )
        runs = json.loads(listing.stdout or "{}").get("runs")
        if process.returncode or not runs:
            return f"flwr run failed:\n{self.tail('flwr')}"
        run = max(runs, key=lambda run: run["pending-at"])
        if run["status"] == "finished:completed":
            return None
        return f"{run['status']}: {run['status-details']}\n{self.tail('flwr')}"

    def log(self, program: str) -> str:
        return (self.home / f"{program}.log").read_text(errors="replace")

    def tail(self, program: str) -> str:
        return "\n".join(self.log(program).splitlines()[-25:])


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def end_family(pid: int) -> None:
    """Ray's helpers leave the process group, so the whole tree is looked up first."""
    with suppress(psutil.NoSuchProcess):
        head = psutil.Process(pid)
        for member in [head, *head.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        deadline = time.monotonic() + 10  # its ports are free only once it has ended
        while (
            head.is_running()
            and head.status() != psutil.STATUS_ZOMBIE
            and time.monotonic() < deadline
        ):
            time.sleep(0.01)
