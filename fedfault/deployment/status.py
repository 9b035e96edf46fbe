"""How a host is doing, and on the cloud host its nodes and runs."""

from contextlib import suppress
from pathlib import Path

from fedfault.clients.keepsake import LATEST
from fedfault.codec import Payload
from fedfault.deployment import certificates
from fedfault.deployment.cloud_host import control_of
from fedfault.deployment.kit import Kit
from fedfault.deployment.supervision import Serving, alive
from fedfault.diagnosis.run_folder import RunFolder
from fedfault.errors import InputError
from fedfault.runtime.internals import Submitted, Unreachable
from fedfault.servers.rounds import Checkpoint
from fedfault.settings import read_toml
from fedfault.strategies.payloads import to_record
from fedfault.strategies.roster import Roster
from fedfault.strategies.tiers.anchor_models import Tiers

_RUNS_SHOWN = 10


class NodeStatus(Payload):
    name: str
    role: str
    online: bool


class RunStatus(Payload):
    folder: str
    status: str
    details: str
    rounds_done: int = 0
    rounds: int | None = None  # not known until the sites have agreed
    macro_f1: float | None = None  # of the last round that was scored
    anchors: dict[str, list[str]] = {}  # each one's edges
    notes: list[str] = []  # who was left out, and what befell nodes

    @classmethod
    def of(cls, run: Submitted) -> RunStatus:
        found = cls(folder=run.out, status=run.status, details=run.details)
        folder = RunFolder(Path(run.out))
        with suppress(InputError, OSError, IndexError):  # it may not have come so far
            found = found.model_copy(
                update={"rounds": read_toml(folder.path / "recipe.toml")["rounds"]}
            )
            last = folder.read_checkpoint(folder.checkpoints()[-1], Checkpoint.from_bytes)
            scores = [each.macro_f1 for each in last.history if each.macro_f1 is not None]
            tiered = last.opening.briefing.recipe.strategy == "anchors"
            anchors = Tiers.of(to_record(last.arrays)).anchors if tiered else {}
            notes = [(each.round, each.text) for each in last.events]
            notes += [(n.round or 0, f"{n.site} was left out: {n.reason}.") for n in last.left_out]
            progress = {
                "rounds_done": len(last.history),
                "macro_f1": scores[-1] if scores else None,
                "anchors": {name: each.edges for name, each in anchors.items()},
                "notes": [f"Round {n}: {text}" for n, text in sorted(notes, key=lambda n: n[0])],
            }
            found = found.model_copy(update=progress)
        return found


class Status(Payload):
    name: str
    problem: str  # empty if the host is healthy
    roster: str | None  # its fingerprint; at a node, of the pinned one
    notes: list[str] = []
    nodes: list[NodeStatus] = []
    runs: list[RunStatus] = []  # the latest, oldest first
    model: str | None = None  # at a site: the folder of the last that it was given


def status_of(kit: Kit) -> Status:
    serving = Serving.of(kit)
    running = bool(alive(serving.supervisor))
    problem = "" if running else f"It is not running. Start it: {kit.path / 'start'}"
    if running and not serving.ready:
        problem = "It is starting." if kit.is_cloud else f"It is not connected to {kit.gateway}."
    return _of_cloud(kit, problem) if kit.is_cloud else _of_node(kit, problem)


def _of_cloud(kit: Kit, problem: str) -> Status:
    roster, control, notes = Roster.read(kit.roster), control_of(kit), []
    try:
        online, runs = control.online(), control.runs()[-_RUNS_SHOWN:]
    except Unreachable:
        online, runs, problem = {}, [], problem or "Its SuperLink does not answer."
    if (left := certificates.time_left(kit.path)) < certificates.RENEWAL:
        notes.append(f"Its certificate ends in {left.days} days. Provision again, and restart.")
    return Status(
        name=kit.settings.name,
        problem=problem,
        roster=roster.fingerprint(),
        notes=notes,
        nodes=[
            NodeStatus(name=each.name, role=each.role, online=online.get(each.name, False))
            for each in roster.members
        ],
        runs=[*map(RunStatus.of, runs)],
    )


def _of_node(kit: Kit, problem: str) -> Status:
    pinned = Roster.read(kit.pinned_roster) if kit.pinned_roster.exists() else None
    stale = pinned != Roster.read(kit.roster)
    return Status(
        name=kit.settings.name,
        problem=problem,
        roster=pinned.fingerprint() if pinned else None,
        notes=["Its roster.json is not pinned. Run `fedfault join` with --roster."] * stale,
        model=str(kit.state / LATEST) if (kit.state / LATEST).exists() else None,
    )
