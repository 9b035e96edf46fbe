"""Channels, resampling and windows."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedfault import InputError
from fedfault.signals import clips
from fedfault.signals.channels import align, comparable
from fedfault.signals.manifest import Row
from fedfault.signals.plan import default_window
from fedfault.signals.readers import open_recording
from fedfault.signals.recording import Channel
from fedfault.signals.resampling import ratio_of, resampled
from tests.helpers import plan_of


def named(*names, unit=None, patterns=()):
    return comparable([Channel(name=name, unit=unit) for name in names], patterns)


@pytest.mark.parametrize(
    ("found", "wanted", "positions"),
    [
        (named("X097_FE_time", "X097_DE_time"), named("X118_DE_time", "X118_FE_time"), [1, 0]),
        (named("Acc Y", "tacho", "ACC_X"), named("acc_x", "acc_y"), [2, 0]),
        (named("s02_x", "s01_x"), named("s01_x", "s02_x"), [1, 0]),
        (named("anything"), named("other"), [0]),
        ([Channel.unnamed(0), Channel.unnamed(1)], named("x", "y"), [0, 1]),
        (
            named("vib FE", "vib DE", patterns=["*DE*", "*FE*"]),
            named("DE_time", "FE_time", patterns=["*DE*", "*FE*"]),
            [1, 0],
        ),
    ],
)
def test_channels_match(found, wanted, positions):
    assert align(found, wanted, "f")[0] == positions


@pytest.mark.parametrize(
    "found", [named("a", "b"), named("x"), [Channel.unnamed(i) for i in range(3)]]
)
def test_other_channels_are_refused(found):
    with pytest.raises(InputError, match=r"clip\.csv: (has|its channels are named)"):
        align(found, named("x", "y"), "clip.csv")


def test_units_convert_or_are_refused():
    assert align(named("x", unit="g"), named("x", unit="m/s²"), "f")[1] == [9.80665]
    with pytest.raises(InputError, match="mm/s, which does not convert"):
        align(named("x", unit="mm/s"), named("x", unit="g"), "f")


def resample_whole(signal, ratio):
    length = signal.shape[1]
    return resampled(lambda a, b: signal[:, a:b], length, ratio, 0, int(length * ratio))


@pytest.mark.parametrize("source_rate", [48_000, 25_600, 44_100, 12_800])
def test_resampling_keeps_tones_and_offsets_and_drops_what_would_alias(source_rate):
    def tone(hz, rate):
        return np.sin(2 * np.pi * hz * np.arange(rate) / rate)[None]

    source = 100 + tone(5500, source_rate) + tone(6380, source_rate)
    result = resample_whole(source, ratio_of(12_000, source_rate))
    np.testing.assert_allclose(result[:, 99:-99], 100 + tone(5500, 12_000)[:, 99:-99], atol=2e-3)


@given(st.sampled_from([Fraction(1, 4), Fraction(15, 32), Fraction(40, 147)]), st.data())
def test_a_stretch_resamples_as_the_whole_does(ratio, data):
    signal = np.random.default_rng(0).normal(size=(2, 4000))
    whole = resample_whole(signal, ratio)
    start = data.draw(st.integers(0, whole.shape[1] - 1))
    stop = data.draw(st.integers(start + 1, whole.shape[1]))
    part = resampled(lambda a, b: signal[:, a:b], 4000, ratio, start, stop)
    np.testing.assert_allclose(part, whole[:, start:stop], atol=1e-12)


@pytest.mark.parametrize(
    ("rate", "rpm", "shortest", "usual", "window"),
    [
        (12_000, 1730, 5, 5, 4096),  # eight revolutions are 3329 samples
        (20_000, 600, 2, 2, 16_384),
        (20_000, 60, 30, 30, 16_384),  # at most a second
        (20_000, 600, 0.25, 0.25, 4096),  # must fit the recordings
        (1000, None, 1, 1, 256),
        (96_000, None, 0.213, 0.213, 4096),
        (1000, None, 60, 60, 512),
    ],
)
def test_the_default_window(rate, rpm, shortest, usual, window):
    assert default_window(rate, rpm, shortest, usual) == window


@given(st.integers(64, 2000), st.sampled_from([0.25, 0.5, 0.9]))
def test_windows_cover_the_clip(length, overlap):
    starts = plan_of(window=64, overlap=overlap).window_starts(length)
    assert (starts[0], starts[-1] + 64) == (0, length)
    assert np.diff(starts).max(initial=0) <= np.ceil(64 * (1 - overlap))


@given(st.integers(64, 2000))
def test_without_overlap_windows_share_no_sample(length):
    starts = plan_of(window=64, overlap=0).window_starts(length)
    assert len(starts) == length // 64
    assert np.diff(starts).min(initial=64) >= 64


def test_windows_are_the_rows_part_scaled_in_blocks_of_any_size(tmp_path, monkeypatch):
    signal = np.random.default_rng(0).normal(size=(1000, 2))
    np.save(tmp_path / "a.npy", signal)
    row = replace(Row.of_file(tmp_path / "a.npy"), sample_rate=100, start=1, stop=4.2, scale=2)
    monkeypatch.setattr(clips, "BLOCK_VALUES", 300)
    with open_recording(row.file) as recording:
        clip = clips.Clip.of(row, recording.header, plan_of(2, sample_rate=100, window=64))
        blocks = list(clip.windows(recording))
    assert len(blocks) == 5
    expected = [2 * signal[start : start + 64].T for start in range(100, 357, 32)]
    np.testing.assert_array_equal(np.concatenate(blocks), expected)
