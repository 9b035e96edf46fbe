"""All that a deployment takes from Flower beyond its documented interface.

tests/deployment/test_contract.py pins each assumption. Flower itself is never changed.
"""

import re
import subprocess
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_private_key, load_ssh_public_key
from flwr.app import Context, Message, UserConfig
from flwr.cli.build import build_fab_from_files
from flwr.common.serde import user_config_to_proto
from flwr.proto import control_pb2 as control
from flwr.proto import runtime_pb2 as runtime
from flwr.proto.fab_pb2 import Fab
from flwr.proto.fleet_pb2 import DeactivateNodeRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

Unreachable = httpx.HTTPError

# What Flower's programs log.
CHATTER = re.compile(r"(\S+ )?INFO\b|.*EXPERIMENTAL: SuperExec")
CONNECTED = re.compile(r"SuperNode ID: (\d+)|Connection successful")
DISCONNECTED = "Connection attempt failed"


def bundle_of(pyproject: str) -> bytes:
    """A bundle with no code. Uncompressed, so that its hash is the same with every zlib."""
    stored = BytesIO()
    with (
        zipfile.ZipFile(
            BytesIO(build_fab_from_files({"pyproject.toml": pyproject.encode()})[0])
        ) as built,
        zipfile.ZipFile(stored, "w") as plain,
    ):
        for name in built.namelist():
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3
            plain.writestr(entry, built.read(name))
    return stored.getvalue()


@dataclass(frozen=True)
class Submitted:
    """A run, as the SuperLink knows it."""

    id: int
    out: str
    status: str  # pending, starting, running, completed, failed or stopped
    details: str

    @property
    def ended(self) -> bool:
        return self.status not in ("pending", "starting", "running")


class Control:
    """The SuperLink's Control API. Each `flwr` command would take seconds to start."""

    def __init__(self, port: int, authority: Path) -> None:
        address = f"127.0.0.1:{port}"
        self.client = ControlHttpClient.from_server_address(
            address, False, authority.read_bytes(), []
        )

    def online(self) -> dict[str, bool]:
        """Of each registered node, by name."""
        nodes = self.client.ListNodes(control.ListNodesRequest()).nodes_info
        return {n.name: n.status == "online" for n in nodes if n.status != "unregistered"}

    def register_only(self, names: Mapping[str, str]) -> None:
        """`names` are by public key, in OpenSSH's format. Every other node is shut out."""
        wanted = {}
        for text, name in names.items():
            key = load_ssh_public_key(text.encode())
            assert isinstance(key, ec.EllipticCurvePublicKey)
            wanted[public_key_to_bytes(key)] = name
        for node in self.client.ListNodes(control.ListNodesRequest()).nodes_info:
            if node.status != "unregistered" and not wanted.pop(node.public_key, None):
                self.client.UnregisterNode(control.UnregisterNodeRequest(node_id=node.node_id))
        for public, name in wanted.items():
            self.client.RegisterNode(control.RegisterNodeRequest(public_key=public, name=name))

    def start(self, bundle: bytes, config: UserConfig) -> int:
        fab = Fab(hash_str=sha256(bundle).hexdigest(), content=bundle)
        request = control.StartRunRequest(fab=fab, override_config=user_config_to_proto(config))
        return int(self.client.StartRun(request).run_id)

    def stop(self, run: int) -> None:
        self.client.StopRun(control.StopRunRequest(run_id=run))

    def runs(self) -> list[Submitted]:
        """Oldest first."""
        runs = self.client.ListRuns(control.ListRunsRequest()).run_dict.values()
        return [
            Submitted(
                id=run.run_id,
                out=run.override_config["out"].string,
                status=run.status.sub_status or run.status.status,
                details=run.status.details.removeprefix("ServerApp failed with exception: "),
            )
            for run in sorted(runs, key=lambda run: run.pending_at)
        ]


@dataclass(frozen=True)
class Task:
    """One message that waits at a SuperNode."""

    address: str
    token: str
    bundle: str  # its hash, which the SuperNode has checked against its content
    agent: bool

    def answer(self, handle: Callable[[Message, Context, bytes], Message]) -> None:
        """In this process. `handle` also gets the bundle, which is not installed."""
        interceptors = [RuntimeTokenHttpInterceptor(self.token)]
        with (
            RuntimeHttpClient.from_server_address(self.address, True, None, interceptors) as client,
            _heartbeat(client),
        ):
            message, context, _, fab = pull_task_input(client)
            push_message(client, handle(message, context, fab.content), context)
            push_task_output(client, context, "completed", "")

    def run_bundle(self, environment: Mapping[str, str]) -> None:
        """As Flower would, in a new process."""
        command = ["flwr-clientapp", "--insecure", "--runtime-api-address", self.address]
        with NamedTemporaryFile(buffering=0) as token:  # other users can read a command line
            token.write(self.token.encode())
            subprocess.run([*command, "--token-file", token.name], env=environment)


class Tasks:
    """Takes the place of `flower-superexec` beside a SuperNode with `--isolation process`."""

    def __init__(self, port: int, secret: bytes) -> None:
        self.address = f"127.0.0.1:{port}"
        signer = SuperExecAuthHttpInterceptor(
            master_secret=secret, protected_methods={"/flwr.proto.Runtime/AcquireTask"}
        )
        self.client = RuntimeHttpClient.from_server_address(self.address, True, None, [signer])

    def next(self) -> Task | None:
        kinds = [TaskType.CLIENT_APP, TaskType.AGENT_APP]
        found = self.client.AcquireTask(runtime.AcquireTaskRequest(supported_task_types=kinds))
        if not found.token:
            return None
        agent = found.task.type != TaskType.CLIENT_APP
        return Task(self.address, found.token, found.task.fab_hash, agent)


def sign_off(address: str, authority: Path, key_file: Path, node: int) -> None:
    """For a SuperNode that was killed. The SuperLink would refuse its next self for a minute."""
    key = load_ssh_private_key(key_file.read_bytes(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    signer = NodeAuthHttpInterceptor(key, key.public_key())
    with (
        suppress(Unreachable),
        FleetHttpClient.from_server_address(
            address, False, authority.read_bytes(), [signer]
        ) as client,
    ):
        client.DeactivateNode(DeactivateNodeRequest(node_id=node))


@contextmanager
def _heartbeat(client: RuntimeHttpClient) -> Iterator[None]:
    def beat() -> bool:  # Flower's own would interrupt this process when the SuperNode is gone
        with suppress(Unreachable):
            client.SendTaskHeartbeat(runtime.SendTaskHeartbeatRequest())
        return True

    sender = HeartbeatSender(beat)
    sender.start()
    try:
        yield
    finally:
        sender.stop()
