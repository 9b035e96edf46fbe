"""What the cloud host runs: the SuperLink on loopback, behind a gateway for the sites.

The SuperLink keeps no database. The roster says who is registered, and run folders hold the rest.
"""

import logging
import os
import shutil
import time
from contextlib import suppress

import psutil

from fedfault.deployment.kit import Kit
from fedfault.deployment.supervision import Supervisor
from fedfault.errors import InputError
from fedfault.runtime.flower_processes import listens, quiet_environment
from fedfault.runtime.internals import CHATTER, Control, Unreachable
from fedfault.strategies.roster import Roster

_log = logging.getLogger(__name__)


def control_of(kit: Kit) -> Control:
    os.environ["no_proxy"] = quiet_environment()["no_proxy"]
    return Control(kit.require(cloud=True).settings.cloud.private_port, kit.authority)


def serve_cloud(kit: Kit) -> None:
    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not nginx:
        raise InputError("The cloud's gateway needs nginx. Install it: apt install nginx-light.")
    Roster.read(kit.roster)
    kit.write_flower_config()
    supervisor, control, cloud = Supervisor(kit), control_of(kit), kit.settings.cloud
    environment = quiet_environment() | {
        "FLWR_HOME": str(kit.state.absolute() / "flower"),
        "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.3",
    }
    link = ["flower-superlink", "--host", "127.0.0.1", "--port", str(cloud.private_port)]
    link += ["--ssl-ca-certfile", "ca.crt", "--ssl-certfile", "server.crt"]
    link += ["--ssl-keyfile", "server.key", "--enable-supernode-auth"]
    gateway = [nginx, "-p", f"{kit.path.absolute()}/", "-c", "gateway.conf", "-e", "stderr"]

    def turn() -> None:
        if listens(cloud.private_port):
            raise InputError(
                f"Another program has port {cloud.private_port}. Set another private_port in the "
                "federation's file, and provision again."
            )
        with supervisor.program(link, environment, _hear) as superlink:
            registered = None
            while superlink.poll() is None and not (registered := _register(kit, control, None)):
                time.sleep(0.2)
            # Only now, or a site would be told that it is not registered.
            with supervisor.program(gateway, environment, _hear) as proxy:
                supervisor.note(ready=True)
                _log.info("The cloud of %s serves on %s.", kit.settings.federation, kit.gateway)
                while (
                    superlink.poll() is None and proxy.poll() is None and _executes(superlink.pid)
                ):
                    registered = _register(kit, control, registered)
                    time.sleep(0.5)

    supervisor.forever(turn)


def _executes(superlink: int) -> bool:
    """The SuperLink outlives its SuperExec, and runs would then wait for ever."""
    with suppress(psutil.NoSuchProcess):
        return any(each.status() != "zombie" for each in psutil.Process(superlink).children())
    return False


def _register(kit: Kit, control: Control, registered: Roster | None) -> Roster | None:
    """Follow the roster's file. While it is being replaced, the last one stands."""
    with suppress(InputError, OSError, Unreachable):
        if (roster := Roster.read(kit.roster)) != registered:
            control.register_only({each.node_key: each.name for each in roster.members})
            _log.info(
                "Registered: %s.", ", ".join(each.name for each in roster.members) or "nobody"
            )
        return roster
    return registered


def _hear(line: str) -> None:
    if line and not CHATTER.match(line):
        _log.warning("%s", line)
