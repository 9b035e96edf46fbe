"""Peak memory of `fedfault train` on one large site of synthetic noise.

    python benchmarks/memory.py FOLDER [GIGABYTES] [-- TRAIN OPTIONS]

Two fifths of the site are one NPY file, two fifths WAV files, and one fifth one CSV file.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pyarrow
import pyarrow.csv
import soundfile

RATE, CHANNELS, BLOCK = 25_600, 4, 2**20


def write_site(folder: Path, size: float) -> None:
    random = np.random.default_rng(0)

    def block(gain: float) -> np.ndarray:
        return gain * random.standard_normal((BLOCK, CHANNELS), np.float32)

    folder.mkdir(parents=True)
    blocks = round(0.4 * size / block(1).nbytes)
    with (folder / "long.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (blocks * BLOCK, CHANNELS)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(blocks):
            file.write(block(1).tobytes())
    for number in range(blocks):
        soundfile.write(folder / f"{number}.wav", block(2), RATE, "FLOAT")
    with (folder / "long.csv").open("wb") as file:
        while file.tell() < 0.2 * size:
            table = pyarrow.table(dict(zip("abcd", block(3).T, strict=True)))
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))
    rows = [f"{file.name},{file.suffix[1:]},site,{RATE}" for file in sorted(folder.iterdir())]
    (folder / "manifest.csv").write_text("\n".join(["path,label,site,sample_rate", *rows]))


def apart(work: Callable[..., object], *arguments: object) -> None:
    """In another process, as the peak of a command that we start begins at our own."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(work, *arguments).result()


def measured(command: list[object], cache: Path) -> tuple[float, float]:
    """A fedfault command's seconds, and its peak in megabytes."""
    line = [Path(sys.executable).with_name("fedfault"), *map(str, command)]
    environment, start = {**os.environ, "FEDFAULT_CACHE": str(cache)}, time.perf_counter()
    with TemporaryFile() as log:
        process = subprocess.Popen(line, env=environment, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        assert not status, (log.seek(0), log.read())
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    cut = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    folder, gigabytes = Path(sys.argv[1]), float(sys.argv[2]) if cut > 2 else 5
    if not (folder / "site").exists():
        apart(write_site, folder / "site", gigabytes * 1e9)
    size = sum(file.stat().st_size for file in (folder / "site").iterdir())
    scratch = folder / f"try-{time.time_ns()}"
    command = ["train", folder / "site/manifest.csv", "--out", scratch / "run"]
    seconds, peak = measured([*command, *sys.argv[cut + 1 :]], scratch / "cache")
    print(f"{size / 1e9:.2f} GB site: peak {peak:.0f} MB, {seconds:.0f} s")


if __name__ == "__main__":
    main()
