"""The contract that every format's reader keeps, then what is particular to each."""

import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from fedfault import InputError
from fedfault.signals.readers import npy, open_recording
from tests.helpers import read_all
from tests.signals.writers import WRITERS, noise


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=20)
@given(samples=st.integers(20, 300), channels=st.integers(1, 4), data=st.data())
def test_any_stretch_reads_back_equal(tmp_path, name, samples, channels, data):
    values = noise(samples, channels)
    WRITERS[name](tmp_path / name, values)
    start = data.draw(st.integers(0, samples - 1))
    stop = data.draw(st.integers(start + 1, samples))
    with open_recording(tmp_path / name) as recording:
        assert (recording.header.samples, len(recording.header.channels)) == (samples, channels)
        block = recording.read(start, stop, list(range(channels)))
    np.testing.assert_allclose(block.T, values[start:stop], atol=1e-6)


@pytest.mark.parametrize("name", [name for name in WRITERS if name not in ("a.csv", "a.lvm")])
@settings(max_examples=15)
@given(share=st.floats(0, 0.98).filter(lambda share: abs(share - 0.5) > 1e-3))
def test_a_truncated_file_is_refused_by_name(tmp_path, name, share):
    path = tmp_path / name
    WRITERS[name](path, noise(2000, 2))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        read_all(path)


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=25)
@given(
    changes=st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=6)
)
def test_a_corrupted_file_is_read_or_refused_by_name(tmp_path, name, changes):
    WRITERS[name](path := tmp_path / name, noise(40, 2))
    content = bytearray(path.read_bytes())
    for share, value in changes:
        content[int(share * len(content))] = value
    path.write_bytes(content)
    try:
        assert np.isfinite(read_all(path)[1]).all()
    except InputError as error:
        assert name in str(error)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.mat", "A.WAV"])
def test_nan_is_located(tmp_path, name):
    values = noise(100, 2)
    values[41, 1] = np.nan
    WRITERS[name](tmp_path / name, values)
    with pytest.raises(InputError, match="ch2 is NaN or empty at sample 42"):
        read_all(tmp_path / name)


def test_a_large_archive_reads_the_same_from_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(npy, "_IN_MEMORY", 0)
    WRITERS["named.npz"](tmp_path / "a.npz", noise(100, 3))
    np.testing.assert_array_equal(read_all(tmp_path / "a.npz")[1].T, noise(100, 3))


def test_scalars_and_time_vectors_give_rate_and_speed(tmp_path):
    x, y = noise(100, 2).T
    scipy.io.savemat(tmp_path / "a.mat", {"run7": {"x": x, "y": y, "Fs": 5120, "RPM": 1797}})
    np.savez(tmp_path / "b.npz", x=x, time=np.arange(100) / 250, note="text", gains=[1, 2])
    first, second = read_all(tmp_path / "a.mat")[0], read_all(tmp_path / "b.npz")[0]
    assert ([c.name for c in first.channels], first.sample_rate, first.rpm) == (
        ["x", "y"],
        5120,
        1797,
    )
    assert ([c.name for c in second.channels], second.sample_rate) == (["x"], 250)


def test_two_recordings_in_one_file_need_a_choice(tmp_path):
    path = tmp_path / "two.mat"
    scipy.io.savemat(path, {"X098_DE": noise(90, 1), "X099_DE": noise(100, 1)})
    with pytest.raises(InputError, match=r"X098_DE; X099_DE.*'X099\*'"):
        read_all(path)
    assert read_all(path, ["x099*"])[0].samples == 100


class Trap:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return open, (str(self.marker), "w")


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([Trap(tmp_path / "sprung")] * 20), allow_pickle=True)
    with pytest.raises(InputError, match="holds no signal"):
        read_all(tmp_path / "a.npy")
    assert not (tmp_path / "sprung").exists()


def test_other_refusals(tmp_path):
    np.save(tmp_path / "cube.npy", np.zeros((3, 4, 50)))
    (tmp_path / "a.docx").write_text("words")
    for name, message in [
        ("cube.npy", r"shape \(3, 4, 50\)"),
        ("a.docx", "cannot read '.docx'"),
        ("absent.wav", "no such file"),
        (".", "a folder"),
    ]:
        with pytest.raises(InputError, match=message):
            read_all(tmp_path / name)
