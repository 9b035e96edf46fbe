"""`exact`, beside pooling all the data in SciPy and scikit-learn."""

import os
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import scipy.signal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import Timing, in_turns

import fedfault
from fedfault.signals.synthetic import MACHINES
from fedfault.signals.synthetic.plants import write_plants

WINDOW = 4096
_RECIPE = {"strategy": "exact", "settings": {"window": WINDOW}}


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
        return fedfault.train(plants.history, folder / str(next(numbers)), **_RECIPE)

    (theirs, ours), model, run = in_turns(lambda: peer_model(plants.history), train)
    verdicts = [each.label for each in run.predict(plants.later)]
    assert np.mean(np.equal(verdicts, peer_verdicts(model, plants.later))) > 0.95
    return theirs, ours


def predict(folder: Path) -> Timing:
    """From files to verdicts. The peer neither checks the recordings nor gives a confidence."""
    plants = write_plants(folder, MACHINES["bearing"], plants=9, recordings=3, seconds=10)
    model = peer_model(plants.history)
    run = fedfault.train(plants.history, folder / "run", **_RECIPE)
    (theirs, ours), expected, got = in_turns(
        lambda: peer_verdicts(model, plants.later),
        lambda: [each.label for each in run.predict(plants.later)],
    )
    assert np.mean(np.equal(got, expected)) > 0.95
    return theirs, ours
