import numpy as np
import pytest
import scipy.signal
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from fedfault.signals.features import FEATURES, extract, feature_shape
from fedfault.signals.features.statistics import six_statistics
from fedfault.signals.plan import Bearing
from tests.helpers import plan_of

TIME = np.arange(8192) / 8192
NOISE = np.random.default_rng(0).gamma(2, size=(3, 2, 1024))
SKF_6205 = Bearing(elements=9, element_diameter=0.3126, pitch_diameter=1.537)


def cosine(hz, amplitude=1.0, phase=0.0):
    return amplitude * np.cos(2 * np.pi * hz * TIME + phase)


def features_of(signal, name, rpm=None, **settings):
    signal = np.atleast_2d(signal)
    plan = plan_of(len(signal), 8192, 8192, features=name, **settings)
    return extract(signal[None], plan, rpm)[0]


@pytest.mark.parametrize("name", FEATURES)
def test_every_feature_set_keeps_the_contract(name):
    plan = plan_of(2, features=name)
    values = extract(NOISE, plan, 1200)
    assert (values.shape, values.dtype) == ((3, *feature_shape(plan)), np.float32)
    np.testing.assert_allclose(extract(NOISE[1:2], plan, 1200), values[1:2], rtol=1e-5, atol=1e-6)
    assert np.isfinite(extract(np.ones((1, 2, 1024)), plan, 1200)).all()


@given(
    unit=st.integers(-25, 25).map(lambda power: 10.0**power),
    offsets=st.tuples(*[st.sampled_from([0, 1, -9, 11, 1e3, 1e7])] * 2),
    size=st.sampled_from([16, 1000, 2**17]),
)
def test_statistics_equal_scipys_in_any_unit_and_on_any_offset(unit, offsets, size):
    x = unit * (np.random.default_rng(0).gumbel(size=(3, 2, size)) + np.array(offsets)[:, None])
    mean, deviation, high, low, skewness, kurtosis = np.moveaxis(six_statistics(x), 2, 0)
    sizes = np.array([x.mean(2), x.std(2), x.max(2), x.min(2)]) / unit
    np.testing.assert_allclose(np.array([mean, deviation, high, low]) / unit, sizes, 2e-6, 1e-6)
    shapes = [scipy.stats.skew(x, 2), scipy.stats.kurtosis(x, 2)]
    np.testing.assert_allclose([skewness, kurtosis], shapes, atol=3e-5)


def test_the_spectrum_equals_scipys_periodogram_in_bands():
    density = scipy.signal.periodogram(NOISE, fs=1024, window="hann")[1][..., 1:]
    density[..., -1] *= 2  # the periodogram does not double the Nyquist bin
    expected = np.log(density.reshape(3, 2, 64, 8).sum(3))
    np.testing.assert_allclose(extract(NOISE, plan_of(2), None), expected, rtol=1e-5)


def test_the_fft_runs_from_zero_to_one():
    values = features_of(5 + cosine(100, 4) + cosine(300, 1), "fft")[0]
    assert values[[99, 299, 0]] == pytest.approx([1, 0.25, 0], abs=1e-6)


@pytest.mark.parametrize("true_hz", [29.5, 29.8])  # the stated speed may be 1 % off
def test_harmonics_are_amplitudes(true_hz):
    signal = cosine(true_hz, 3) + cosine(2 * true_hz, 0.5, 1) + cosine(2.5 * true_hz, 0.2)
    values = features_of(signal, "harmonics", rpm=29.5 * 60)[0]
    assert values == pytest.approx([0, 3, 0, 0.5, 0.2], abs=0.02)


def test_fault_orders_equal_the_makers_table():
    expected = {"outer_race": 3.5848, "inner_race": 5.4152, "element": 4.7135, "cage": 0.39828}
    assert SKF_6205.fault_orders() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("shaft_hz", [20, 33])
def test_orders_stay_in_place_when_the_speed_changes(shaft_hz):
    ringing = cosine(3000) * (1 + cosine(3.5848 * shaft_hz, 0.5))
    values = features_of(
        ringing + cosine(2 * shaft_hz, 4), "orders", 60 * shaft_hz, bearing=SKF_6205
    )
    envelope, plain, faults = np.split(values[0], [64, 128])
    assert (envelope.argmax(), plain.argmax(), faults.argmax()) == (13, 7, 0)  # orders 3.5 and 2
    assert np.exp(plain[7]) == pytest.approx(4**2 / 2, rel=0.01)
    assert np.exp(faults[0]) == pytest.approx(0.5**2 / 2, rel=0.2)


@pytest.mark.parametrize("settings", [{}, {"supply_hz": 49.7}])
def test_phasors_are_amplitude_and_relative_phase(settings):
    currents = [cosine(49.7, 10, 1), cosine(49.7, 9, 1 - 2), cosine(49.7, 8, 1 + 2.2)]
    expected = [[10, 1, 0], [9, np.cos(-2), np.sin(-2)], [8, np.cos(2.2), np.sin(2.2)]]
    np.testing.assert_allclose(features_of(currents, "phasors", **settings), expected, atol=0.01)
