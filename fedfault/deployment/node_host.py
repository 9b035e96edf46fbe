"""What a site or an anchor runs: a stock SuperNode, whose messages this process answers.

Flower would start a process for each message, and run whatever bundle came with it.
"""

import logging
import os
import time
from contextlib import suppress
from secrets import token_bytes
from threading import Event

from flwr.app import Context, Error, Message

from fedfault.clients import ledger
from fedfault.clients.app import app
from fedfault.clients.keepsake import LATEST
from fedfault.clients.policy import Policy
from fedfault.deployment.approvals import REFUSED, approved, installed_bundle
from fedfault.deployment.kit import Kit
from fedfault.deployment.supervision import Supervisor
from fedfault.diagnosis.run import Run
from fedfault.errors import InputError, describe
from fedfault.reports.page import render
from fedfault.runtime import internals
from fedfault.runtime.flower_processes import free_port, quiet_environment
from fedfault.runtime.internals import Task, Tasks, Unreachable
from fedfault.settings import read_toml
from fedfault.storage import write_atomically
from fedfault.strategies.payloads import SiteError

_log = logging.getLogger(__name__)


class NodeHost:
    def __init__(self, kit: Kit) -> None:
        if not kit.pinned_roster.exists():
            raise InputError(
                f"{kit.path}: has pinned no roster. Run `fedfault join {kit.path}`, and follow "
                "what it says."
            )
        Policy.read(kit.path / "policy.toml")
        read_toml(kit.path / "node-config.toml")
        self.kit, self.supervisor, self.news = kit, Supervisor(kit), Event()
        self.environment = quiet_environment() | {
            "FLWR_HOME": str(kit.state / "flower"),
            "FLWR_LOG_LEVEL": "INFO",  # its lines say when a message has come
        }

    def serve(self) -> None:
        os.chdir(self.kit.path)  # the node's configuration is relative to its kit
        os.environ["no_proxy"] = self.environment["no_proxy"]
        self.supervisor.forever(self._turn)

    def _turn(self) -> None:
        kit, port, secret = self.kit, free_port(), token_bytes(32)
        if node := self.supervisor.serving.node:
            internals.sign_off(kit.gateway, kit.authority, kit.node_key, node)
        # So that no other user of this host can take the SuperNode's messages.
        write_atomically(kit.state / "executor.secret", secret, private=True)
        command = ["flower-supernode", "--superlink", kit.gateway, "--root-certificates", "ca.crt"]
        command += ["--auth-supernode-private-key", str(kit.node_key)]
        command += [
            "--node-config",
            "node-config.toml",
            "--port",
            str(port),
            "--isolation",
            "process",
        ]
        command += ["--superexec-auth-secret-file", "state/executor.secret"]
        tasks = Tasks(port, secret)
        with self.supervisor.program(command, self.environment, self._hear) as supernode:
            while supernode.poll() is None:
                self.news.wait(1)
                self.news.clear()
                with suppress(Unreachable):
                    while task := tasks.next():
                        self._do(task)
        _log.warning("The SuperNode ended. Is %s in the cloud's roster?", kit.settings.name)

    def _hear(self, line: str) -> None:
        self.news.set()
        if found := internals.CONNECTED.search(line):
            if not self.supervisor.serving.ready:
                _log.info("%s is connected to %s.", self.kit.settings.name, self.kit.gateway)
            self.supervisor.note(
                ready=True, node=int(found[1] or 0) or self.supervisor.serving.node
            )
        elif internals.DISCONNECTED in line:
            self.supervisor.note(ready=False)
        if line and not internals.CHATTER.match(line):
            _log.warning("%s", line)

    def _do(self, task: Task) -> None:
        if task.agent or task.bundle not in approved(self.kit):
            task.answer(lambda message, _, bundle: self._refusal(task, message, bundle))
        elif task.bundle == installed_bundle().hash:
            task.answer(self._reply)
        else:
            task.run_bundle(self.environment)
        self._draw_report()

    def _reply(self, message: Message, context: Context, bundle: bytes) -> Message:
        began = time.monotonic()
        reply = app(message, context)
        _log.info("Answered %s in %.1f s.", message.metadata.message_type, time.monotonic() - began)
        return reply

    def _refusal(self, task: Task, message: Message, bundle: bytes) -> Message:
        reason = "it runs no AgentApp"
        if not task.agent:
            reason = f"its operator has not approved the app bundle {task.bundle}"
            write_atomically(self.kit.state / REFUSED, bundle, durable=False)
        _log.warning("Refused a request: %s.", reason)
        reply = Message(Error(SiteError.REFUSED, reason), reply_to=message)
        ledger.record(self.kit.state, reply)
        return reply

    def _draw_report(self) -> None:
        """Of a model that has just come. A ClientApp cannot, as bundles carry no templates."""
        folder = self.kit.state / LATEST
        report, metrics = folder / "report.html", folder / "metrics.json"
        if metrics.exists() and not (
            report.exists() and report.stat().st_mtime >= metrics.stat().st_mtime
        ):
            try:
                write_atomically(report, render(Run(folder)))
            except (InputError, OSError) as error:
                _log.error("%s", describe(error))
