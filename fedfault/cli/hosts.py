"""The commands of a deployment."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import fedfault
from fedfault.cli.options import AsJson, Extend, Out, Resume, Seed, Settings, Strategy

if TYPE_CHECKING:
    from fedfault.deployment.approvals import Bundle

CloudKit = Annotated[Path, Argument(metavar="KIT", help="The cloud's kit, on the cloud host.")]
NodeKit = Annotated[Path, Argument(metavar="KIT", help="A site's or an anchor's kit.")]
AnyKit = Annotated[Path, Argument(metavar="KIT", help="This host's kit.")]
WhichRun = Annotated[Path | None, Argument(metavar="[RUN]", show_default="the latest")]


def provision(
    federation: Annotated[Path, Argument(metavar="FEDERATION.toml", help="Names the hosts.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder, or one to update.")],
    central_keys: Annotated[
        bool, Option("--central-keys", help="Make every node's keys here. For demos only.")
    ] = False,
) -> None:
    """Write a kit for each host: the cloud, the sites and the anchors."""
    from fedfault.cli import host_tables

    done = fedfault.provision(federation, out, central_keys=central_keys)
    host_tables.show_provision(done, central_keys)


def join(
    kit: NodeKit,
    roster: Annotated[str, Option(metavar="FINGERPRINT", help="Pin the kit's roster.")] = "",
) -> None:
    """Make this node's keys; later, pin the roster."""
    from fedfault.cli import host_tables

    host_tables.show_joining(kit, fedfault.join(kit, roster=roster))


def approve(
    kit: NodeKit,
    bundle: Annotated[
        Path | None, Argument(help="A .fab file.", show_default="the installed fedfault's")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Show an app bundle's hash, and let this node run it."""
    from fedfault.cli import host_tables

    def confirm(found: Bundle) -> bool:
        host_tables.show_bundle(found)
        return yes or typer.confirm("Approve it?", abort=True)

    fedfault.approve(kit, bundle, confirm=confirm)
    print("Approved.")


def serve(kit: AnyKit) -> None:
    """Run this host from its kit."""
    fedfault.serve(kit)


def status(kit: AnyKit, as_json: AsJson = False) -> None:
    """Show this host; for the cloud also nodes, anchors and rounds. Exits with 1 if it is down."""
    from fedfault.cli import host_tables

    found = fedfault.status(kit)
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        host_tables.show_status(found)
    sys.exit(bool(found.problem))


def submit(
    kit: CloudKit,
    out: Out,
    strategy: Strategy = None,
    settings: Settings = None,
    seed: Seed = None,
    resume: Resume = False,
    extend: Extend = None,
    without: Annotated[
        list[str] | None, Option(metavar="NAME", help="Leave this node out. Repeatable.")
    ] = None,
    wait: Annotated[float, Option(min=0, help="Seconds for the nodes to connect.")] = 120,
    detach: Annotated[bool, Option("--detach", help="Return once the run has started.")] = False,
) -> None:
    """Train on the federation's sites. The run goes on if this command is ended."""
    from fedfault.cli import tables

    run = fedfault.submit(
        kit, out, strategy=strategy, settings=settings or (), seed=seed, resume=resume,
        extend=extend, without=without or (), wait=wait, detach=detach,
    )  # fmt: skip
    if run:
        tables.show_run(run)
    else:
        tables.say(f"Started. Follow it with: fedfault watch {kit} {out}")


def watch(kit: CloudKit, run: WhichRun = None) -> None:
    """Follow a submitted run to its end, and draw its report."""
    from fedfault.cli import tables

    tables.show_run(fedfault.watch(kit, run))


def stop(kit: CloudKit, run: WhichRun = None) -> None:
    """End a submitted run, and print its folder. It can be resumed."""
    print(fedfault.stop(kit, run))


def ledger(
    place: Annotated[Path, Argument(metavar="KIT|STATE", help="A node's kit or state folder.")],
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each.")] = False,
) -> None:
    """Print every message that has left this node."""
    from fedfault.cli import host_tables

    if as_json:
        for entry in fedfault.ledger(place):
            print(entry.model_dump_json())
    else:
        host_tables.show_ledger(fedfault.ledger(place))


COMMANDS = (provision, join, approve, serve, status, submit, watch, stop, ledger)
