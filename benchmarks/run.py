"""fedfault beside what a competent user would write, on synthetic data, in one run.

    python benchmarks/run.py [--json] [NAME...]

A ratio is the peer's time over ours. Each benchmark checks that the two outputs agree.
"""

import json
import os
import subprocess
import sys
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas
import scipy.signal
import scipy.stats
from bayesian import bayes_predict, bayes_step
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from specialists import specialists
from timing import Timing, timed

import fedfault
from fedfault.runtime.flower_processes import FlowerHost, free_port
from fedfault.signals.features import extract
from fedfault.signals.plan import Plan
from fedfault.signals.readers import open_recording
from fedfault.signals.synthetic import MACHINES
from fedfault.signals.synthetic.plants import write_plants

WINDOW = 4096


def features(folder: Path) -> Timing:
    """Six statistics of 20 x 7680 events."""
    events = np.random.default_rng(0).normal(size=(100, 1, 20, 7680))
    plan = Plan(features=["stats"], sample_rate=1, window=7680, layout=[])

    def peer(x: np.ndarray) -> np.ndarray:
        shape = [scipy.stats.skew(x, -1), scipy.stats.kurtosis(x, -1)]
        return np.stack([x.mean(-1), x.std(-1), x.max(-1), x.min(-1), *shape], -1)

    theirs, expected = timed(lambda: [peer(event) for event in events])
    ours, got = timed(lambda: [extract(event, plan, None) for event in events])
    np.testing.assert_allclose(got, expected, atol=1e-5)
    return theirs, ours


def read_text(folder: Path) -> Timing:
    """A recording of 100 MB."""
    file = folder / "recording.csv"
    values = np.random.default_rng(0).normal(size=(2_650_000, 4))
    np.savetxt(file, values, "%.6f", ",", header="a,b,c,d", comments="")

    def read() -> np.ndarray:
        with open_recording(file) as recording:
            return recording.read(0, recording.header.samples, [0, 1, 2, 3]).T

    theirs, expected = timed(lambda: pandas.read_csv(file).to_numpy())
    ours, got = timed(read)
    np.testing.assert_allclose(got, expected, atol=1e-12)
    return theirs, ours


def peer_spectra(file: Path) -> np.ndarray:
    with np.load(file) as arrays:
        signal = np.array([arrays[name] for name in MACHINES["bearing"].channels])
    power = scipy.signal.spectrogram(signal, WINDOW, "hann", WINDOW, WINDOW // 2)[2]
    return np.log(power[:, 1:].reshape(3, 64, -1, power.shape[-1]).sum(2)).transpose(2, 0, 1)


def peer_table(manifest: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows = pandas.read_csv(manifest)
    spectra = [peer_spectra(manifest.parent / path) for path in rows.path]
    rows = rows.loc[rows.index.repeat([len(each) for each in spectra])]
    return np.concatenate(spectra), rows.label.to_numpy(str), rows.site.to_numpy(str)


def peer_model(manifest: Path) -> Pipeline:
    """Pooled, and validated by leaving each site out."""
    spectra, labels, sites = peer_table(manifest)
    table = spectra.reshape(len(spectra), -1)
    model = make_pipeline(StandardScaler(), LinearDiscriminantAnalysis("lsqr", 0.1))
    cross_val_score(model, table, labels, groups=sites, cv=LeaveOneGroupOut())
    return model.fit(table, labels)


def peer_verdicts(model: Pipeline, manifest: Path) -> list[str]:
    clips = [peer_spectra(manifest.parent / path) for path in pandas.read_csv(manifest).path]
    return list(model.predict([clip.mean(0).ravel() for clip in clips]))


def exact(folder: Path) -> Timing:
    """From files to a validated model, with an empty cache, against pooling in scikit-learn."""
    plants = write_plants(folder, MACHINES["bearing"], plants=9, recordings=6, seconds=20)
    numbers = count()

    def train() -> Any:
        os.environ["FEDFAULT_CACHE"] = str(folder / f"cache-{next(numbers)}")
        return fedfault.train(
            plants.history, folder / str(next(numbers)), settings={"window": WINDOW}
        )

    theirs, model = timed(lambda: peer_model(plants.history))
    ours, run = timed(train)
    verdicts = [each.label for each in run.predict(plants.later)]
    assert np.mean(np.equal(verdicts, peer_verdicts(model, plants.later))) > 0.95
    return theirs, ours


def predict(folder: Path) -> Timing:
    """From files to verdicts. The peer neither checks the recordings nor gives a confidence."""
    plants = write_plants(folder, MACHINES["bearing"], plants=9, recordings=3, seconds=10)
    model = peer_model(plants.history)
    run = fedfault.train(plants.history, folder / "run", settings={"window": WINDOW})
    theirs, expected = timed(lambda: peer_verdicts(model, plants.later))
    ours, got = timed(lambda: [each.label for each in run.predict(plants.later)])
    assert np.mean(np.equal(got, expected)) > 0.95
    return theirs, ours


def simulation(folder: Path) -> Timing:
    """Nine sites, 30 rounds, the same network. The peer's features and SuperLink are not timed."""
    plants = write_plants(folder, MACHINES["bearing"], plants=9)
    spectra, names, sites = peer_table(plants.history)
    spectra = ((spectra - spectra.mean(0)) / spectra.std(0)).astype(np.float32)
    labels = np.unique(names, return_inverse=True)[1]
    for number, site in enumerate(np.unique(sites)):
        x, y = spectra[sites == site], labels[sites == site]
        held = np.arange(len(y)) % (len(y) // 3) < len(y) // 18  # one recording of each class
        parts = {"x_train": x[~held], "y_train": y[~held], "x_held": x[held], "y_held": y[held]}
        np.savez(folder / f"{number}.npz", **parts)
    host, app = FlowerHost(folder / "home", free_port(), {}), Path(__file__).parent / "stock-app"
    nodes = ["--federation-config", "num-supernodes=9 client-resources-num-cpus=1"]
    with host.superlink("--simulation"):
        theirs, failure = timed(
            lambda: host.submit(app.absolute(), {"folder": str(folder)}, nodes), 1
        )
    assert failure is None, failure
    command = [Path(sys.executable).with_name("fedfault"), "train", plants.history]
    command += ["--out", folder / "run", "--strategy", "fedavg", "--set", "rounds=30"]
    ours, _ = timed(lambda: subprocess.run(command, check=True, capture_output=True), 1)
    accuracy = fedfault.load(folder / "run").metrics.validation.accuracy
    assert abs(accuracy - float((folder / "accuracy").read_text())) < 0.1
    return theirs, ours


def main() -> None:
    known = (
        features,
        read_text,
        exact,
        predict,
        simulation,
        specialists,
        bayes_step,
        bayes_predict,
    )
    benchmarks = {each.__name__.replace("_", "-"): each for each in known}
    results = []
    for name in [word for word in sys.argv[1:] if word != "--json"] or benchmarks:
        with TemporaryDirectory() as folder:
            os.environ["FEDFAULT_CACHE"] = f"{folder}/cache"
            theirs, ours = benchmarks[name](Path(folder))
        results.append({"name": name, "ratio": round(theirs / ours, 2)})
        line = f"{name:13} peer {theirs:8.4f} s  fedfault {ours:8.4f} s   ratio {theirs / ours:.1f}"
        print(line, file=sys.stderr if "--json" in sys.argv else sys.stdout, flush=True)
    if "--json" in sys.argv:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
