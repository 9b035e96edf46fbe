"""Whole runs on the CPU and on a GPU, on synthetic bearings at 8 sites.

    python benchmarks/devices.py FOLDER [NAME...]

Features are in the cache, and CUDA has started, before a run is timed.
"""

import os
import sys
from functools import partial
from pathlib import Path

from timing import timed

import fedfault
from fedfault.signals.synthetic import MACHINES
from fedfault.signals.synthetic.plants import write_plants

RUNS = {
    "fedavg": ("fedavg", {"rounds": 10}),
    "specialists": ("specialists", {"rounds": 10}),
    "transformer": ("fedavg", {"rounds": 5, "model": "transformer"}),
    "waveform": ("fedavg", {"rounds": 2, "features": "raw", "window": 8192}),
    "ring": ("ring", {}),
    "ring-waveform": ("ring", {"rounds": 1, "local_epochs": 5, "features": "raw", "window": 8192}),
}


def main(folder: Path, names: list[str]) -> None:
    os.environ["FEDFAULT_CACHE"] = str(folder / "cache")
    plants = write_plants(folder, MACHINES["bearing"], seconds=10)
    for name in names or RUNS:
        (strategy, settings), results = RUNS[name], []
        for device in ("cpu", "cuda"):
            train = partial(fedfault.train, plants.history, strategy=strategy)
            chosen = settings | {"device": device}
            train(folder / f"{name}-{device}-first", settings=chosen | {"rounds": 1})
            seconds, run = timed(partial(train, folder / f"{name}-{device}", settings=chosen), 1)
            score = run.evaluate(plants.later).macro_f1
            results.append(f"{device} {seconds:6.1f} s, macro-F1 {score:.3f}")
        print(f"{name:14}", *results, sep="   ", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
