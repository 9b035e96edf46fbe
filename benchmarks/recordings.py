"""Features and reading."""

from pathlib import Path

import numpy as np
import pandas
import scipy.stats
from timing import Timing, in_turns

from fedfault.signals.features import extract
from fedfault.signals.plan import Plan
from fedfault.signals.readers import open_recording


def features(folder: Path) -> Timing:
    """Six statistics of 20 x 7680 events."""
    events = np.random.default_rng(0).normal(size=(100, 1, 20, 7680))
    plan = Plan(features=["stats"], sample_rate=1, window=7680, layout=[])

    def peer(x: np.ndarray) -> np.ndarray:
        shape = [scipy.stats.skew(x, -1), scipy.stats.kurtosis(x, -1)]
        return np.stack([x.mean(-1), x.std(-1), x.max(-1), x.min(-1), *shape], -1)

    (theirs, ours), expected, got = in_turns(
        lambda: [peer(event) for event in events],
        lambda: [extract(event, plan, None) for event in events],
    )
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

    (theirs, ours), expected, got = in_turns(lambda: pandas.read_csv(file).to_numpy(), read)
    np.testing.assert_allclose(got, expected, atol=1e-12)
    return theirs, ours
