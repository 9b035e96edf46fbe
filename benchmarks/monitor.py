"""How far `fedfault monitor` outruns real time on one core, and whether its memory stays flat.

    python benchmarks/monitor.py FOLDER

The recordings are synthetic: 8 channels at 25.6 kHz. Linux only.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import soundfile

import fedfault
from fedfault.spreadsheet import to_csv

RATE, CHANNELS = 25_600, 8
FEDFAULT = Path(sys.executable).with_name("fedfault")


def noise(seconds: float, seed: int, tone: float = 0) -> np.ndarray:
    samples = np.random.default_rng(seed).normal(size=(int(seconds * RATE), CHANNELS))
    return 0.1 * (samples + tone * np.sin(np.arange(len(samples)))[:, None])


def trained(folder: Path, window: int) -> Path:
    rows = [["path", "label", "site"]]
    for number in range(8):
        soundfile.write(folder / f"{number}.wav", noise(10, number, number % 2), RATE)
        rows.append([f"{number}.wav", "fault" if number % 2 else "normal", number // 4])
    (folder / "m.csv").write_text(to_csv(rows))
    return fedfault.train(
        folder / "m.csv", folder / f"run-{window}", settings={"window": window}
    ).path


def monitored(run: Path, source: Path, state: Path) -> tuple[float, list[tuple[int, float]]]:
    """Times real time, start-up included; and megabytes in use after so many windows."""
    line = [FEDFAULT, "monitor", run, source if source.is_dir() else "-", "--once"]
    line += ["--state", state, "--sample-rate", str(RATE)]
    start, seconds, windows, memory = time.perf_counter(), 0.0, 0, []
    with (
        open(os.devnull if source.is_dir() else source, "rb") as rows,  # noqa: PTH123
        subprocess.Popen(
            line, stdin=rows, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as child,
    ):
        process = psutil.Process(child.pid)
        process.cpu_affinity(process.cpu_affinity()[:1])
        for event in map(json.loads, child.stdout):
            if event["event"] == "verdict":
                seconds, windows = (
                    seconds + event["stop"] - event["start"],
                    windows + event["windows"],
                )
                memory.append((windows, process.memory_info().rss / 1e6))
    return seconds / (time.perf_counter() - start), memory


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    os.environ["FEDFAULT_CACHE"] = str(folder / "cache")
    run = trained(folder, 8192)
    for name, tone, files in (("healthy", 0, 60), ("faulty", 1, 60), ("many", 0, 170)):
        (folder / name).mkdir()
        soundfile.write(first := folder / name / "0.wav", noise(60, 99, tone), RATE)
        os.utime(first, (0, 0))  # so that nothing waits for it to settle
        for number in range(1, files):
            (folder / name / f"{number}.wav").hardlink_to(first)
    for name in ("healthy", "faulty"):
        speed, _ = monitored(run, folder / name, folder / f"state-{name}")
        print(f"An hour of WAV files, {name}: {speed:.0f} times real time", flush=True)

    np.savetxt(folder / "minute.csv", noise(60, 99), "%.5f", ",")
    (folder / "rows.csv").write_bytes(10 * (folder / "minute.csv").read_bytes())
    speed, _ = monitored(run, folder / "rows.csv", folder / "state-rows")
    print(f"Ten minutes of text on standard input: {speed:.0f} times real time", flush=True)

    _, memory = monitored(trained(folder, 256), folder / "many", folder / "state-many")
    for windows, megabytes in (memory[len(memory) // 20], memory[len(memory) // 2], memory[-3]):
        print(f"After {windows:,} windows of 256 samples: {megabytes:.0f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
