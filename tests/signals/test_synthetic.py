"""The synthetic machines show their faults where physics puts them."""

import numpy as np
import pytest
import scipy.signal

import fedfault
from fedfault.signals.synthetic import MACHINES
from fedfault.signals.synthetic.physics import Conditions
from tests.helpers import rows_of, write_manifest


def record(machine, label, **conditions):
    signal = MACHINES[machine].record(label, Conditions(**conditions), 4, np.random.default_rng(0))
    return signal[0]


def amplitude(signal, hz):
    """Of a four-second signal."""
    return 2 * np.abs(np.fft.rfft(signal))[round(4 * hz)] / len(signal)


@pytest.mark.parametrize(
    ("label", "order"), [("outer_race", 3.585), ("inner_race", 5.415), ("ball", 4.714)]
)
def test_bearing_impacts_repeat_at_the_fault_frequency(label, order):
    envelope = np.abs(scipy.signal.hilbert(record("bearing", label, rpm=1800, severity=3)))
    line = np.abs(np.fft.rfft(envelope))[4 * 70 : 4 * 200].argmax() / 4 + 70
    assert line == pytest.approx(30 * order, rel=0.01)


def test_a_stiffer_mounting_raises_the_resonance():
    signal = record("bearing", "outer_race", mounting=1.1, severity=3)
    hz, power = scipy.signal.welch(signal, 12_000, nperseg=128)
    assert hz[power.argmax()] == pytest.approx(1.1 * 2800, abs=100)


def test_an_eccentric_gear_has_sidebands_a_shaft_order_from_the_mesh():
    healthy, faulty = (record("gearbox", label, rpm=1500) for label in ("normal", "eccentric"))
    for sideband in (22 * 25, 24 * 25):
        assert amplitude(faulty, sideband) / amplitude(faulty, 23 * 25) == pytest.approx(0.26, 0.05)
        assert amplitude(healthy, sideband) < amplitude(faulty, sideband) / 10


def test_a_broken_bar_has_sidebands_at_twice_the_slip_frequency():
    healthy, faulty = (record("motor", label, rpm=1440) for label in ("normal", "broken_bar"))
    for sideband in (46, 54):  # slip 0.04
        assert amplitude(faulty, sideband) > 20 * amplitude(healthy, sideband)


@pytest.mark.parametrize(("label", "quadrants"), [("corona", {2, 3}), ("void", {0, 2})])
def test_discharges_fire_at_their_phases(label, quadrants):
    energy = (record("discharge", label, noise=0.1).reshape(200, 4, -1) ** 2).sum((0, 2))
    assert set(energy.argsort()[-2:]) == quadrants


def test_each_site_alone_does_clearly_worse_than_the_federation(plants, exact_run, tmp_path):
    together = exact_run.evaluate(plants.later).per_site
    for site, score in together.items():
        own = [row for row in rows_of(plants.history) if row["site"] == site]
        alone = fedfault.train(write_manifest(tmp_path / f"{site}.csv", own), tmp_path / site)
        assert alone.evaluate(plants.later).per_site[site].macro_f1 < score.macro_f1 - 0.2
