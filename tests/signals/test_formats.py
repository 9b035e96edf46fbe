"""What is particular to the formats of analysers and spreadsheets, and the limits on them."""

import datetime
import zipfile

import h5py
import numpy as np
import openpyxl
import pandas
import pytest
import scipy.io
from nptdms import ChannelObject, TdmsWriter

import fedfault
from fedfault import InputError
from fedfault.signals.channels import align
from fedfault.signals.readers import open_recording, spool
from fedfault.signals.readers.fields import entries_in, stated_timing
from tests.helpers import read_all
from tests.signals import writers
from tests.signals.writers import WRITERS, noise

X = noise(200, 2)


def described(path, patterns=()):
    header = read_all(path, patterns)[0]
    return [(each.name, each.unit) for each in header.channels], header.sample_rate


@pytest.mark.parametrize(
    ("line", "rate"),
    [
        ("Sample rate: 25.6 kHz", 25_600),
        ("# fs=12000, gain=2", 12_000),
        ("gain = 2; Fs = 12000", 12_000),
        ("Sampling Frequency (Hz),5120,,", 5120),
        ("SampleRate [kHz];12,8", 12_800),
        ('"Sample Rate","51.2","kS/s"', 51_200),
        ("Sample Interval\t4e-5", 25_000),
        ("dt: 0.5 ms", 2000),
        ("Frequency Limit\t2000", None),
        ("Sample rate: 12,000 Hz", None),
        ("Flow rate: 12", None),
        ("Rate: 12 l/min", None),
        ("dt,1", None),
    ],
)
def test_a_stated_rate(line, rate):
    assert stated_timing(entries_in([line])).rate == rate


def test_tdms_is_scaled_and_its_slow_channels_need_a_choice(tmp_path):
    scale = {"NI_Number_Of_Scales": 1, "NI_Scale[0]_Scale_Type": "Linear"}
    scale |= {"NI_Scale[0]_Linear_Slope": 2.0, "NI_Scale[0]_Linear_Y_Intercept": 1.0}
    fast = {"wf_increment": 1 / 25_600, "unit_string": "g", **scale}
    with TdmsWriter(path := tmp_path / "a.tdms") as file:
        file.write_segment(
            [
                ChannelObject("log", "acc", X[:, 0].copy(), fast),
                ChannelObject("log", "temperature", X[:20, 1].copy(), {"wf_increment": 0.1}),
                ChannelObject("fft", "acc", X[:, 1].copy(), {"wf_xunit_string": "Hz"}),
                ChannelObject("log", "notes", ["a", "b"]),
            ]
        )
    with pytest.raises(InputError, match=r"acc; temperature.* different lengths"):
        read_all(path)
    assert described(path, ["acc"]) == ([("acc", "g")], 25_600)
    np.testing.assert_allclose(read_all(path, ["acc"])[1][0], 2 * X[:, 0] + 1)


def test_uff_and_lvm_give_names_units_and_rate(tmp_path):
    writers.uff(tmp_path / "a.uff", X)
    assert described(tmp_path / "a.uff") == ([("P0", "g"), ("P1", "g")], 5120)
    for times in (True, False):
        writers.lvm(tmp_path / "a.lvm", X, times=times)
        assert described(tmp_path / "a.lvm") == ([("c0", "g"), ("c1", "g")], 5120)
    writers.uff(tmp_path / "a.uff", X, function=9)
    with pytest.raises(InputError, match="a spectrum"):
        read_all(tmp_path / "a.uff")


@pytest.mark.parametrize("save", [scipy.io.savemat, writers.mat73])
def test_a_recording_is_chosen_from_nested_structs_and_cells(tmp_path, save):
    def cells(seed, length):
        takes = np.empty((3, 1), object)
        takes[:, 0] = [noise(length, 1, 10 * seed + take) for take in range(3)]
        return takes

    load = {"Ia": cells(1, 90), "Ib": cells(2, 90), "Vib": cells(3, 30), "note": "text"}
    save(path := tmp_path / "motor.mat", {"rs": {"torque05": load, "torque10": load, "Fs": 5e4}})
    with pytest.raises(InputError, match="different lengths"):
        read_all(path)
    header, signal = read_all(path, ["torque10.I?.2"])
    assert ([c.name for c in header.channels], header.sample_rate) == (
        ["torque10.Ia.2", "torque10.Ib.2"],
        5e4,
    )
    np.testing.assert_array_equal(signal[1], noise(90, 1, 21)[:, 0])
    other = read_all(path, ["torque05.Ib.3", "torque05.Ia.3"])[0]
    assert align(other.channels, header.channels, path)[0] == [1, 0]


def test_hdf5_heeds_attributes_and_tables_and_follows_no_link(tmp_path):
    WRITERS["a.h5"](tmp_path / "elsewhere.h5", X)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["acc"] = X.T
        file["acc"].attrs.update(units="g", channel_names=["x", "y"])
        file.attrs["SampleRate"] = 8000
        file["other"] = h5py.ExternalLink("elsewhere.h5", "run")
    assert described(path) == ([("x", "g"), ("y", "g")], 8000)
    with h5py.File(path, "w") as file:
        file["log"] = np.rec.fromarrays([np.arange(200) / 500, *X.T], names="time,x,y")
    assert described(path) == ([("log.x", None), ("log.y", None)], 500)


def test_parquet_and_excel_take_the_rate_from_timestamps(tmp_path):
    table = writers.frame(X).set_index(
        pandas.date_range("2024-03-01 23:59:59.9", periods=200, freq="2ms")
    )
    table.to_parquet(tmp_path / "a.parquet")
    rows = [
        ["Pump 3"],
        [],
        ["When", "c0", "c1"],
        *([t.to_pydatetime(), *row] for t, *row in table.itertuples()),
    ]
    writers.excel(
        tmp_path / "a.xlsx", info=[["Gain", 2], ["Date", datetime.date.today()]], data=rows
    )
    for name in ("a.parquet", "a.xlsx"):
        assert described(tmp_path / name) == ([("c0", None), ("c1", None)], 500)
        np.testing.assert_allclose(read_all(tmp_path / name)[1].T, X)


def test_two_sheets_of_samples_need_a_choice(tmp_path):
    writers.excel(path := tmp_path / "a.xlsx", before=X.tolist(), after=(2 * X).tolist())
    with pytest.raises(InputError, match="sheets before, after"):
        read_all(path)
    np.testing.assert_allclose(read_all(path, ["After!*"])[1].T, 2 * X)


@pytest.mark.parametrize("name", ["a.csv", "a.tdms", "a.parquet"])
@pytest.mark.parametrize("kind", ["f8", "f4", "i2"])
def test_what_does_not_fit_in_memory_reads_the_same_from_disk(tmp_path, monkeypatch, name, kind):
    monkeypatch.setattr(spool, "_IN_MEMORY", 1000)
    WRITERS[name](tmp_path / name, x := (100 * X).astype(kind))
    with open_recording(tmp_path / name) as recording:
        np.testing.assert_allclose(recording.load(7, len(x)).T, x[7:], rtol=1e-6)


def test_files_beyond_a_limit_are_refused_before_they_are_read(tmp_path):
    with h5py.File(tmp_path / "hollow.h5", "w") as file:
        file.create_dataset("x", (10**12,), "f8", chunks=(1000,))
    with h5py.File(tmp_path / "loop.h5", "w") as file:
        group = file.create_group("a")
        group["again"] = group
    nested = {"x": X}
    for _ in range(40):
        nested = {"a": nested, "b": 1}
    scipy.io.savemat(tmp_path / "deep.mat", nested)
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = 1, 2
    book.save(tmp_path / "far.xlsx")
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.filelist[0].file_size = 2**40
    np.save(tmp_path / "wide.npy", noise(400, 300))
    for name, message in {
        "hollow.h5": "would take 8,000,000,000,000 bytes",
        "loop.h5": "nested more than 32 deep",
        "deep.mat": "nested more than 32 deep",
        "far.xlsx": "over 50,000,000 cells",
        "bomb.npz": "would take",
        "wide.npy": "300 channels, and the limit is 256",
    }.items():
        with pytest.raises(InputError, match=message):
            fedfault.inspect(tmp_path / name)
