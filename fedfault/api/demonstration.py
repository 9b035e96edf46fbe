"""`demo`."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

from fedfault import progress
from fedfault.api.training import train
from fedfault.diagnosis.evaluation import Evaluation
from fedfault.diagnosis.run import Run
from fedfault.errors import InputError, suggest
from fedfault.servers.federation import events_unlogged
from fedfault.signals.synthetic import MACHINES
from fedfault.signals.synthetic.moving import write_move
from fedfault.signals.synthetic.plants import Manifests, write_plants
from fedfault.storage import StrPath, require_empty


@dataclass(frozen=True)
class Demo:
    manifests: Manifests
    run: Run
    evaluation: Evaluation  # on the later recordings, which no site trained on
    migration: Run  # of other plants, under two anchors


def demo(out: StrPath | None = None, *, machine: str = "bearing", seed: int = 0) -> Demo:
    """Make synthetic plants, federate them, diagnose later recordings, and move a plant."""
    if machine not in MACHINES:
        raise InputError(f"There is no machine '{machine}'. {suggest(machine, MACHINES)}")
    folder = _unused_name() if out is None else Path(out)
    require_empty(folder)
    with progress.shown(), events_unlogged():
        manifests = write_plants(folder / "synthetic", MACHINES[machine], seed=seed)
        settings = {**MACHINES[machine].settings, "title": f"Demo: a synthetic {machine}"}
        run = train(manifests.history, folder / "run", settings=settings, seed=seed)
        moving = write_move(folder / "synthetic-move", MACHINES[machine], seed)
        settings |= {
            "model": "mlp",
            "rounds": 5,
            "stacker": "none",
            "title": "Demo: a synthetic move",
        }
        migration = train(
            moving, folder / "migration", strategy="anchors", settings=settings, seed=seed
        )
        return Demo(manifests, run, run.evaluate(manifests.later), migration)


def _unused_name() -> Path:
    names = (Path(f"fedfault-demo-{number}".removesuffix("-1")) for number in count(1))
    return next(name for name in names if not name.exists())
