"""Specialists, on synthetic partial discharge.

    python benchmarks/specialists.py FOLDER

trains the recipe paper-a at the size of its paper: 9 edges, 5 anchors, 190,000 events of 20 x 6.
"""

import os
import resource
import sys
import time
from itertools import count
from pathlib import Path

import numpy as np
import torch
from timing import Timing, in_turns, seconds_a_round

import fedfault
from fedfault.models.networks.specialists import one_specialist
from fedfault.signals.synthetic import MACHINES
from fedfault.signals.synthetic.physics import Conditions
from fedfault.spreadsheet import to_csv

EDGES, CHANNELS, EVENT = 9, 20, 512  # an event is one cycle of the supply, and not 7680 samples
MACHINE = MACHINES["discharge"]


def write_events(folder: Path, recordings: int, events: int, seed: int = 0) -> Path:
    """At each edge, so many recordings of each of five classes, each of so many events."""
    random, rows = np.random.default_rng(seed), [["path", "label", "site", "sample_rate"]]
    folder.mkdir(parents=True)
    for edge in range(EDGES):
        for label in ("normal", *MACHINE.faults) * recordings:
            noise, severity = 1 + edge / 2, random.uniform(0.2, 1)
            state = Conditions(
                rpm=0, load=random.random(), noise=noise, mounting=1, severity=severity
            )
            seconds = CHANNELS * events * EVENT / MACHINE.sample_rate
            cycles = MACHINE.record(label, state, seconds, random).reshape(events, CHANNELS, EVENT)
            np.save(
                folder / f"{len(rows)}.npy",
                cycles.swapaxes(1, 2).reshape(-1, CHANNELS).astype(np.float16),
            )
            rows.append([f"{len(rows)}.npy", label, f"edge-{edge}", MACHINE.sample_rate])
    (folder / "manifest.csv").write_text(to_csv(rows))
    return folder / "manifest.csv"


def specialists(folder: Path) -> Timing:
    """A round of one 1D-CNN for all classes, against five specialists sealed to five anchors."""
    manifest, numbers = write_events(folder / "events", recordings=2, events=200), count()
    common = {"features": "stats", "window": EVENT, "overlap": 0, "rounds": 9, "local_epochs": 1}
    common |= {"batch_size": 64, "optimizer": "adam", "learning_rate": 1e-3, "holdout": 0}

    def train(strategy: str, **settings: object) -> tuple[float, float]:
        out = folder / str(next(numbers))
        run = fedfault.train(manifest, out, strategy=strategy, settings=common | settings)
        return seconds_a_round(out.glob("checkpoints/*")), run.evaluate(manifest).accuracy

    (theirs, expected), (ours, got) = train("fedprox"), train("paper-a", stacker="none")
    assert got > expected - 0.1
    return theirs, ours


def inference(folder: Path) -> Timing:
    """From one window's features to its scores: five specialists, and then XGBoost."""
    manifest = write_events(folder / "events", recordings=2, events=50)
    settings = {"window": EVENT, "overlap": 0, "rounds": 5, "learning_rate": 0.003}
    run = fedfault.train(manifest, folder / "run", strategy="paper-a", settings=settings)
    model, stack = run.model, run.model.classifier
    network, booster = stack.members[0].classifier, stack.learner.ensemble
    anchors = []
    for row in torch.tensor(network.weights["parameters"]).view(5, -1):
        anchors.append(one_specialist(network.architecture).eval())
        torch.nn.utils.vector_to_parameters(row, anchors[-1].parameters())
    mean, deviation = model.scaler.mean, model.scaler.deviation
    files = [manifest.parent / f"{number}.npy" for number in range(1, 6)]
    windows = np.concatenate([run.features(f, sample_rate=MACHINE.sample_rate) for f in files])

    @torch.inference_mode()
    def peer(window: np.ndarray) -> np.ndarray:
        scaled = torch.from_numpy((window - mean) / deviation).float()
        logits = torch.cat([anchor(scaled) for anchor in anchors], 1)
        return booster.inplace_predict(logits.log_softmax(1).numpy())

    graph = model.graphs[""]
    (theirs, ours), expected, got = in_turns(
        lambda: [peer(each) for each in windows[:, None]],
        lambda: [graph(model.scaler(each)) for each in windows[:, None]],
        20,
    )
    assert np.mean(np.abs(np.exp(got) - expected).max(-1) < 1e-3) > 0.98
    return theirs / len(windows), ours / len(windows)


def main(folder: Path) -> None:
    os.environ["FEDFAULT_CACHE"] = str(folder / "cache")
    history = write_events(folder / "history", recordings=10, events=422)
    later = write_events(folder / "later", recordings=20, events=1, seed=1)
    start, settings = time.perf_counter(), {"window": EVENT, "overlap": 0}
    run = fedfault.train(history, folder / "run", strategy="paper-a", settings=settings)
    events = sum(sum(site.windows.values()) for site in run.metrics.sites)
    print(f"{events} synthetic events: {time.perf_counter() - start:.0f} s in all,", end=" ")
    print(f"{seconds_a_round(run.path.glob('checkpoints/*')):.2f} s a round,", end=" ")
    print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB at most")
    print(f"Macro-F1 on new events with the stack: {run.evaluate(later).macro_f1:.3f}")
    members = run.model.classifier.model_copy(update={"learner": None})
    run.model = run.model.model_copy(update={"classifier": members, "graphs": {}})
    print(f"Without it: {run.evaluate(later).macro_f1:.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
