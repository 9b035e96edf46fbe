"""Starting a run from the cloud host, and following it to its end."""

import logging
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from flwr.app import UserConfig

from fedfault import progress
from fedfault.deployment.approvals import installed_bundle
from fedfault.deployment.cloud_host import control_of
from fedfault.deployment.kit import Kit
from fedfault.deployment.status import RunStatus
from fedfault.diagnosis.run_folder import RunFolder
from fedfault.errors import InputError, RunError, suggest
from fedfault.runtime.internals import Control, Submitted, Unreachable
from fedfault.servers.job import Job
from fedfault.servers.offers import anchors_wanted
from fedfault.signals.manifest import spelling_key
from fedfault.strategies.roster import Member, Roster

_POLL_SECONDS = 0.2


def start(kit: Kit, config: UserConfig, without: Sequence[str], wait: float) -> int:
    """With every site of the roster, and its anchors if the recipe has a use for them."""
    control, members = control_of(kit), Roster.read(kit.roster).members
    known = {spelling_key(each.name): each for each in members}
    for name in without:
        if spelling_key(name) not in known:
            raise InputError(f"The roster has no {name}. {suggest(name, known)}")
    if Path(str(config["strategy"])).is_file():  # the SuperLink runs in another folder
        config = config | {"strategy": str(Path(str(config["strategy"])).absolute())}
    job = Job.of(config)
    if config["resume"] and not (job.resume or config["strategy"]):
        raise InputError(f"{job.folder.path}: holds no run to resume. Submit it as at first.")
    recipe = job.recipe
    tiered = anchors_wanted(recipe, False) or recipe.stack_from == "anchor"
    excluded = set(map(spelling_key, without))
    wanted = [m for key, m in known.items() if key not in excluded and (tiered or m.role == "edge")]
    sites = sum(each.role == "edge" for each in wanted)
    anchors, assignments = len(wanted) - sites, shlex.split(str(config["set"]))
    if not sites or (tiered and not anchors):
        raise InputError(
            f"This run has no {'anchor' if sites else 'site'}. Add one to the federation's file, "
            "and provision again once its keys have come back."
        )
    if tiered:  # so that the run waits for them all
        assignments.append(f"anchors={anchors}")
    config = config | {
        "set": shlex.join(assignments),
        "sites": sites,
        "without": shlex.join(each.name for each in members if each not in wanted),
    }
    _await(control, wanted, wait)
    with _reaching():
        if any(not run.ended and run.out == config["out"] for run in control.runs()):
            raise InputError(f"{config['out']}: a run is writing here. Follow it: fedfault watch.")
        return control.start(installed_bundle().content, config)


def find(kit: Kit, out: Path | None) -> Submitted:
    """The latest run, or the latest in this folder."""
    with _reaching():
        runs = [
            r for r in control_of(kit).runs() if not out or Path(r.out).resolve() == out.resolve()
        ]
    if not runs:
        raise InputError(
            f"No run{f' in {out}' if out else ''} was submitted since the cloud started."
        )
    return runs[-1]


def follow(kit: Kit, run_id: int) -> Path:
    """The run's folder, once it has completed."""
    control, log, told = (
        control_of(kit),
        logging.getLogger(__name__),
        RunStatus(folder="", status="", details=""),
    )
    with progress.stage("Waiting for the run"):
        while True:
            with _reaching():
                found = [run for run in control.runs() if run.id == run_id]
            if not found:
                raise RunError("The SuperLink was restarted. Submit again with --resume.")
            [run] = found
            if len(RunFolder(Path(run.out)).checkpoints()) != told.rounds_done:
                now = RunStatus.of(run)
                for note in (note for note in now.notes if note not in told.notes):
                    log.info("%s", note)
                log.info("Round %d of %s is done.", now.rounds_done, now.rounds)
                told = now
            if run.status == "completed":
                return Path(run.out)
            if run.ended:
                stopped = "The run was stopped. Submit it again with --resume to go on."
                raise RunError(stopped if run.status == "stopped" else run.details or "It failed.")
            time.sleep(_POLL_SECONDS)


def stop(kit: Kit, run: Submitted) -> None:
    if not run.ended:
        with _reaching():
            control_of(kit).stop(run.id)


def _await(control: Control, wanted: Sequence[Member], seconds: float) -> None:
    deadline, late = time.monotonic() + seconds, None
    with progress.stage("Waiting for the nodes"):
        while True:
            with suppress(Unreachable):
                online = control.online()
                if not (late := [each.name for each in wanted if not online.get(each.name)]):
                    return
            if time.monotonic() > deadline:
                break
            time.sleep(_POLL_SECONDS)
    if late is None:
        raise RunError("The SuperLink does not answer. Start the cloud's kit on this host.")
    raise RunError(
        f"Not connected after {seconds:g} s: {', '.join(late)}. Start them, or use --without."
    )


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except Unreachable as error:
        raise RunError(
            f"The SuperLink does not answer ({type(error).__name__}). Start the cloud's kit, and "
            "submit an unfinished run again with --resume."
        ) from None
