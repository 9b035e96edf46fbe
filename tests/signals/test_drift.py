"""The test for drift, and the measures of similarity."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter, resample_poly
from scipy.stats import wasserstein_distance

import fedfault
from fedfault import InputError
from fedfault.models.prototypes import dissimilarity
from fedfault.signals.drift import shift_of, wasserstein
from tests.helpers import command, rows_of, write_manifest


@given(st.integers(0, 99), st.floats(-3, 3), st.floats(0.2, 3))
def test_the_distance_is_scipys(seed, shift, scale):
    a, b = np.random.default_rng(seed).normal(size=(2, 256, 1))
    expected = wasserstein_distance(a[:, 0], shift + scale * b[:, 0])
    assert wasserstein(a, shift + scale * b)[0] == pytest.approx(expected, rel=0.03, abs=0.04)


def test_windows_that_wander_are_no_drift_but_a_step_is():
    random, fired = np.random.default_rng(0), []
    for _ in range(100):
        values = lfilter([0.6], [1, -0.8], random.normal(size=(200, 2, 16)), axis=0)[72:]
        fired.append(
            [shift_of({"": values[:64]}, {"": values[64:] + step}).drifted for step in (0, 2)]
        )
    assert np.mean(fired, axis=0).tolist() == [0, 1]


@pytest.fixture
def hum(tmp_path):
    """Two recordings of noise, and one with a tone in its second channel."""
    random = np.random.default_rng(0)
    for name, size in (("before", 0), ("same", 0), ("changed", 1)):
        samples = random.normal(size=(2, 40_000))
        samples[1] += size * lfilter([1], [1, -1.2, 0.9], random.normal(size=40_000))
        np.savez(tmp_path / name, motor=samples[0], pump=samples[1], sample_rate=8000)
    return tmp_path


def test_the_command_names_the_channel_and_the_band(hum):
    same = json.loads(command("drift", hum / "before.npz", hum / "same.npz", "--json").stdout)
    assert not same["drifted"] and same["distance"] < same["threshold"] and not same["bands"]
    changed = fedfault.drift(hum / "before.npz", hum / "changed.npz")
    resonance, band = np.arccos(0.6 / 0.9**0.5) / (2 * np.pi) * 8000, changed.bands[0]
    assert changed.drifted and list(changed.channels) == ["pump"]
    assert band.channel == "pump" and band.low_hz < resonance < band.high_hz and band.change_db > 6
    assert "Drift in pump" in command("drift", hum / "before.npz", hum / "changed.npz").stdout
    assert fedfault.drift(hum / "before.npz", hum / "same.npz", threshold=0.1).drifted


def test_neither_a_standstill_nor_another_rate_changes_the_finding(hum):
    arrays = dict(np.load(hum / "before.npz"))
    quiet = np.where(np.arange(40_000) < 3000, 0.01, 1)
    np.savez(
        hum / "starting", sample_rate=8000, **{k: arrays[k] * quiet for k in ("motor", "pump")}
    )
    faster = {name: resample_poly(arrays[name], 4, 1) for name in ("motor", "pump")}
    np.savez(hum / "faster", sample_rate=32_000, **faster)
    assert fedfault.drift(hum / "starting.npz", hum / "changed.npz").drifted
    assert not fedfault.drift(hum / "same.npz", hum / "faster.npz").drifted


def test_another_mix_of_faults_is_no_drift(plants, tmp_path):
    rows = [row for row in rows_of(plants.history) if row["site"] == "plant-1"]
    before = write_manifest(tmp_path / "before.csv", [r for n, r in enumerate(rows) if n != 11])
    assert not fedfault.drift(before, write_manifest(tmp_path / "now.csv", rows[11:])).drifted
    with pytest.raises(InputError, match="share no label"):
        fedfault.drift(before, write_manifest(tmp_path / "new.csv", [{**rows[0], "label": "rub"}]))


@pytest.mark.parametrize(
    ("measure", "expected"),
    [
        ("euclidean", 14**0.5),
        ("manhattan", 6),
        ("minkowski", 36 ** (1 / 3)),
        ("chebyshev", 3),
        ("cosine", 1 - 14**-0.5),
        ("pearson", 1 + 3**0.5 / 2),
        ("jaccard", 1 - 1 / 7),
    ],
)
def test_the_seven_measures(measure, expected):
    a, b = np.array([[1.0, 2, 3]]), np.array([[2.0, 0, 0]])
    assert dissimilarity(a, b, measure)[0, 0] == pytest.approx(expected)
