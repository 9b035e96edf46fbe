"""Synthetic plants under two anchors, one of which is moved to the other's condition."""

from pathlib import Path

import numpy as np

from fedfault.signals.synthetic.physics import Machine
from fedfault.signals.synthetic.plants import write_recording
from fedfault.spreadsheet import to_csv
from fedfault.storage import write_atomically

MOVED, ROUND_OF_THE_MOVE = "plant-1", 3
_DRAWS = {"light-duty": 0.1, "heavy-duty": 0.9}  # speed, load, noise and mounting, from 0 to 1


def write_move(folder: Path, machine: Machine, seed: int = 0) -> Path:
    random = np.random.default_rng(seed)
    light, heavy = _DRAWS
    plants = [(f"plant-{n}", light if n < 4 else heavy, "") for n in range(1, 6)]
    rows: list[list[object]] = [["path", "label", "site", "rpm", "anchor", "arrives"]]
    for site, duty, arrives in [*plants, (MOVED, heavy, ROUND_OF_THE_MOVE)]:
        for label in ("normal", *machine.faults[:2]):
            for take in range(4):
                path = f"{site}/{label}_{duty}_{take + 1}.npz"
                rpm = write_recording(
                    folder / path, machine, label, np.full(4, _DRAWS[duty]), 1.5, random
                )
                rows.append([path, label, site, rpm, light if arrives else duty, arrives])
    write_atomically(folder / "manifest.csv", to_csv(rows))
    return folder / "manifest.csv"
