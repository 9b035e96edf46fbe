"""Every command and recipe from the command line, on three sizes of synthetic input.

    python benchmarks/scaling.py FOLDER [NAME...]

Recipes with rounds run two, and find the features of `exact` in the cache.
"""

import sys
from pathlib import Path

from memory import apart, measured

from fedfault.signals.synthetic import MACHINES
from fedfault.signals.synthetic.plants import write_plants
from fedfault.strategies.recipe import read_recipe, resolve, shipped_recipes

SIZES = {"small": (8, 2), "ten times": (8, 20), "100 sites": (100, 2)}  # sites, seconds a file


def write(folder: Path, sites: int, seconds: float) -> None:
    write_plants(folder, MACHINES["bearing"], plants=sites, seconds=seconds)


def commands(data: Path, out: Path) -> dict[str, list[object]]:
    history, later, run = data / "history.csv", data / "later.csv", out / "default"
    first, second = sorted(data.glob("history/*/normal_1.npz"))[:2]
    pattern = ["--pattern", "{site}/{label}_?.npz"]
    lines: dict[str, list[object]] = {
        "default": ["train", history, "--out", run],
        "manifest": ["manifest", data / "history", *pattern, "--out", out / "m.csv"],
        "inspect": ["inspect", history],
        "predict": ["predict", run, later],
        "evaluate": ["evaluate", run, later],
        "monitor": ["monitor", run, data / "later", "--once", "--state", out / "state"],
        "drift": ["drift", first, second],
        "report": ["report", run],
        "export": ["export", run],
    }
    for name in sorted(set(shipped_recipes()) - {"default", "blend"}):
        rounds = ["--set", "rounds=2"] * (resolve(read_recipe(name), [], name).rounds > 2)
        lines[name] = ["train", history, "--out", out / name, "--strategy", name, *rounds]
    lines["paper-b"] += ["--set", "local_epochs=2"]  # of 100, with no cap on its steps
    return lines


def main(folder: Path, names: list[str]) -> None:
    for size, (sites, seconds) in SIZES.items():
        if not (folder / size).exists():
            apart(write, folder / size, sites, seconds)
    out = folder / f"try-{len(list(folder.iterdir()))}"
    lines = {size: commands(folder / size, out / size) for size in SIZES}
    print(f"{'':14}", *(f"{size:>17}" for size in SIZES))
    for name in names or lines["small"]:
        results = (measured(lines[size][name], out / "cache") for size in SIZES)
        print(f"{name:14}", *(f"{s:7.1f} s {mb:4.0f} MB" for s, mb in results), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
