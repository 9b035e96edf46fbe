"""A deployment as the terminal shows it."""

from collections.abc import Iterable
from pathlib import Path

from fedfault.cli.tables import say, show_table
from fedfault.clients.ledger import Entry
from fedfault.deployment.approvals import Bundle, installed_bundle
from fedfault.deployment.blueprint import AUTHORITY, folder_name
from fedfault.deployment.provisioning import Provision
from fedfault.deployment.status import Status
from fedfault.reports.findings import figure
from fedfault.strategies.roster import Member, Roster

_SHAPES_SHOWN = 4


def show_provision(done: Provision, central_keys: bool) -> None:
    say(f"The kits of {done.roster.federation} are in {done.folder}.", "bold")
    say(f"Keep {done.folder / AUTHORITY} to yourself. Each other folder goes to its host.")
    _show_members(done.roster)
    if done.revoked:
        say(f"Revoked, once the cloud host has the new roster.json: {', '.join(done.revoked)}.")
    for name in done.waiting:
        say(
            f"{name} has no keys yet. Have it run `fedfault join` on its kit, put its public.json "
            f"in {done.folder / folder_name(name)}, and provision again.",
            "yellow",
        )
    if done.roster.members and not (central_keys or done.waiting):
        say("Copy roster.json into the kit on every host. Then each site and anchor runs:")
        say(f"fedfault join KIT --roster {done.roster.fingerprint()}")


def show_joining(kit: Path, result: Member | Roster) -> None:
    if isinstance(result, Roster):
        _show_members(result)
        say(
            f"The roster is pinned. Read {kit / 'policy.toml'}, and run {kit.absolute() / 'start'}."
        )
        return
    say(f"The private keys of {result.name} are in {kit / 'state'}, and stay there.")
    say(f"Send {kit / 'public.json'} to whoever runs `fedfault provision`.")
    say(f"Its fingerprint is {result.fingerprint()}.")
    say("When the roster comes back, run this again with --roster and the roster's fingerprint.")


def _show_members(roster: Roster) -> None:
    if roster.members:
        rows = [(each.name, each.role, each.fingerprint()) for each in roster.members]
        show_table(["Node", "Role", "Fingerprint of its keys"], rows)
        say(f"The roster's fingerprint: {roster.fingerprint()}")


def show_bundle(bundle: Bundle) -> None:
    say(f"SHA-256: {bundle.hash}", "bold")
    if bundle == installed_bundle():
        say("It has no code, and runs the fedfault that is installed here.")
        return
    for name in bundle.files:
        say(f"  {name}")
    say("Its code will run with this node's rights, and can bypass policy and ledger.", "yellow")


def show_status(status: Status) -> None:
    say(f"{status.name}: {status.problem or 'running.'}", "bold")
    for note in status.notes:
        say(note, "yellow")
    say(f"Roster: {status.roster or 'none'}")
    if status.model:
        say(f"Model and report: {status.model}")
    if status.nodes:
        rows = [(n.name, n.role, "online" if n.online else "offline") for n in status.nodes]
        say()
        show_table(["Node", "Role", "Status"], rows)
    for run in status.runs:
        say(f"\n{run.folder}: {run.status}. {run.details}", "bold")
        if run.rounds:
            say(f"Round {run.rounds_done} of {run.rounds}, macro-F1 {figure(run.macro_f1)}.")
        for anchor, edges in run.anchors.items():
            say(f"Anchor {anchor}: {', '.join(edges) or 'no edge'}")
        for note in run.notes[-5:]:
            say(note, "dim")


def show_ledger(entries: Iterable[Entry]) -> None:
    show_table(
        ["Time", "Run", "To", "Purpose", "Content", "Bytes", "Hash"],
        (
            (
                e.time,
                e.run,
                ", ".join(e.recipients),
                e.purpose,
                e.error or _content(e),
                e.bytes,
                e.hash[:16],
            )
            for e in entries
        ),
    )


def _content(entry: Entry) -> str:
    parts = []
    for name, shapes in entry.shapes.items():
        sizes = ["x".join(map(str, shape)) for shape in shapes if shape]
        shown = sizes[:_SHAPES_SHOWN] + ["..."] * (len(sizes) > _SHAPES_SHOWN)
        parts.append(f"{name} ({' '.join(shown)})" if shown else name)
    return ", ".join(parts)
