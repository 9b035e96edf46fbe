"""`provision`, `join`, `approve`, `serve`, `status`, `submit`, `watch`, `stop` and `ledger`."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fedfault import progress
from fedfault.api.reporting import report
from fedfault.clients.ledger import LEDGER, Entry, entries
from fedfault.deployment import approvals, joining, provisioning, submission
from fedfault.deployment.approvals import Bundle, installed_bundle
from fedfault.deployment.cloud_host import serve_cloud
from fedfault.deployment.kit import Kit
from fedfault.deployment.node_host import NodeHost
from fedfault.deployment.provisioning import Provision
from fedfault.deployment.status import Status, status_of
from fedfault.diagnosis.run import Run
from fedfault.diagnosis.run_folder import RunFolder
from fedfault.errors import InputError
from fedfault.runtime.installed_app import config_of
from fedfault.storage import StrPath
from fedfault.strategies.recipe import Settings, as_assignments
from fedfault.strategies.roster import Member, Roster


def provision(federation: StrPath, out: StrPath, *, central_keys: bool = False) -> Provision:
    """Write or update a kit per host. With `central_keys`, make the nodes' keys here too."""
    return provisioning.provision(Path(federation), Path(out), central_keys)


def join(kit: StrPath, *, roster: str = "") -> Member | Roster:
    """Make a node's keys, and give their public halves. With a fingerprint, pin that roster."""
    return joining.pin(Kit(Path(kit)), roster) if roster else joining.make_keys(Kit(Path(kit)))


def approve(
    kit: StrPath,
    bundle: StrPath | None = None,
    *,
    confirm: Callable[[Bundle], bool] = lambda bundle: True,
) -> bool:
    """Let a node run an app bundle; without one, that of the fedfault which it has installed."""
    node = Kit(Path(kit)).require(cloud=False)
    found = installed_bundle() if bundle is None else Bundle.read(Path(bundle))
    if confirmed := confirm(found):
        approvals.approve(node, found)
    return confirmed


def serve(kit: StrPath) -> None:
    """Run a host from its kit, until the process is ended."""
    host = Kit(Path(kit).absolute())
    if host.is_cloud:
        serve_cloud(host)
    else:
        NodeHost(host).serve()


def status(kit: StrPath) -> Status:
    return status_of(Kit(Path(kit)))


def submit(
    kit: StrPath,
    out: StrPath,
    *,
    strategy: StrPath | None = None,
    settings: Settings = (),
    seed: int | None = None,
    resume: bool = False,
    extend: StrPath | None = None,
    without: Sequence[str] = (),
    wait: float = 120,
    detach: bool = False,
) -> Run | None:
    """As `train`, but on the cloud host and with the roster's nodes. None if `detach`ed."""
    cloud, earlier = Kit(Path(kit)), None if extend is None else Path(extend)
    assignments = as_assignments(settings)
    config = config_of(Path(out), str(strategy or ""), assignments, seed, resume, earlier)
    with progress.shown():
        run = submission.start(cloud, config, without, wait)
        return None if detach else _finished(cloud, run)


def watch(kit: StrPath, run: StrPath | None = None) -> Run:
    """Follow the latest run, or the one in this folder, to its end and its report."""
    cloud = Kit(Path(kit)).require(cloud=True)
    try:
        found = submission.find(cloud, Path(run) if run else None)
    except InputError:  # the cloud has restarted since
        if not (run and RunFolder(Path(run)).is_run()):
            raise
        report(run)
        return Run(run)
    with progress.shown():
        return _finished(cloud, found.id)


def stop(kit: StrPath, run: StrPath | None = None) -> Path:
    """End the latest run, or the one in this folder. It can be resumed."""
    cloud = Kit(Path(kit))
    found = submission.find(cloud, Path(run) if run else None)
    submission.stop(cloud, found)
    return Path(found.out)


def ledger(place: StrPath) -> Iterator[Entry]:
    """All that has left a node, oldest first. `place` is its kit or its state folder."""
    path = Path(place)
    if (path / "kit.toml").exists():
        return entries(Kit(path).require(cloud=False).state)
    if not (path / LEDGER).exists():
        raise InputError(f"{path}: has no {LEDGER}. Give a node's kit, or its state folder.")
    return entries(path)


def _finished(cloud: Kit, run: int) -> Run:
    folder = submission.follow(cloud, run)
    report(folder)
    return Run(folder)
