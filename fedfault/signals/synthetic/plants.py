"""Synthetic plants on disk: each runs the machine its own way and has seen only some faults."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedfault import progress
from fedfault.codec import Array
from fedfault.signals.synthetic.physics import Conditions, Machine
from fedfault.spreadsheet import to_csv
from fedfault.storage import atomic_file, write_atomically


@dataclass(frozen=True)
class Manifests:
    history: Path  # what the plants have recorded so far
    later: Path  # other machines at the same plants, with every fault


def write_plants(
    folder: Path,
    machine: Machine,
    *,
    plants: int = 8,
    recordings: int = 6,
    seconds: float = 2.0,
    seed: int = 0,
) -> Manifests:
    """Per plant, `recordings` of healthy machines and of each of two faults."""
    random = np.random.default_rng(seed)
    tables: dict[str, list[list[object]]] = {"history": [], "later": []}
    for number in progress.track(range(plants), "Making synthetic recordings"):
        site = f"plant-{number + 1:0{len(str(plants))}}"
        draws = random.random(4)
        seen = [machine.faults[(2 * number + step) % len(machine.faults)] for step in (0, 1)]
        wanted = [("history", label, recordings) for label in ("normal", *seen)]
        wanted += [("later", label, 2) for label in ("normal", *machine.faults)]
        for table, label, count in wanted:
            for take in range(count):
                path = f"{table}/{site}/{label}_{take + 1}.npz"
                rpm = write_recording(folder / path, machine, label, draws, seconds, random)
                tables[table].append([path, label, site, rpm])
    for name, rows in tables.items():
        write_atomically(folder / f"{name}.csv", to_csv([["path", "label", "site", "rpm"], *rows]))
    return Manifests(folder / "history.csv", folder / "later.csv")


def write_recording(
    path: Path,
    machine: Machine,
    label: str,
    plant: Array,
    seconds: float,
    random: np.random.Generator,
) -> float | None:
    """Gives the speed, if the machine has a shaft."""
    conditions = _conditions(machine, plant, random)
    samples = machine.record(label, conditions, seconds, random).astype(np.float32)
    with atomic_file(path, durable=False) as file:
        arrays = dict(zip(machine.channels, samples, strict=True))
        np.savez(file, sample_rate=machine.sample_rate, **arrays)
    return conditions.rpm if machine.speed else None


def _conditions(machine: Machine, plant: Array, random: np.random.Generator) -> Conditions:
    """A plant's own speed, load, noise and mounting, varied a little from machine to machine."""
    speed, load, noise, mounting = np.clip(plant + random.normal(0, 0.08, 4), 0, 1)
    load = 0.4 + 0.6 * load
    return Conditions(
        rpm=round(machine.speed(speed, load)) if machine.speed else 0,
        load=load,
        noise=0.7 * 2**noise,
        mounting=0.9 + 0.2 * mounting,
        severity=random.uniform(0.5, 1.4),
    )
