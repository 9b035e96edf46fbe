"""`inspect` on a manifest finds what would spoil a model, and `train` says the same."""

import json

import numpy as np
import pytest

import fedfault
from fedfault.signals.manifest import read_manifest
from tests.helpers import command, rows_of, write_manifest
from tests.signals.writers import excel


def altered(row, folder, change, named=True):
    with np.load(row["path"]) as arrays:
        names = [name for name in arrays if name != "sample_rate"]
        values = change(np.array([arrays[name] for name in names]))
    path = folder / f"{len(list(folder.iterdir()))}.npz"
    signals = dict(zip(names, values, strict=True)) if named else {"x": values}
    np.savez(path, sample_rate=12_000, **signals)
    return row | {"path": str(path)}


def found(rows, folder):
    findings = fedfault.inspect(write_manifest(folder / "m.csv", rows)).findings
    return [(each.kind, len(each.paths)) for each in findings]


def test_sound_recordings_give_no_finding(plants):
    summary = fedfault.inspect(plants.history)
    assert (summary.findings, summary.sites[0].label_seconds["normal"]) == ([], 6)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("dead", lambda x: x * [[1], [0], [1]]),
        ("dead", lambda x: x * [[1], [1e-4], [1]]),
        ("clipped", lambda x: np.clip(x, -x.std(), x.std())),
    ],
)
def test_a_faulty_channel(plants, tmp_path, kind, change):
    rows = rows_of(plants.history)
    rows[0] = altered(rows[0], tmp_path, change)
    assert found(rows, tmp_path) == [(kind, 1)]


@pytest.mark.parametrize(
    ("kind", "cells"),
    [("two labels", {"label": "ball"}), ("leak", {"split": "test"}), ("leak", {"site": "plant-2"})],
)
def test_a_copy_in_other_units_and_with_fewer_digits(plants, tmp_path, kind, cells):
    rows = rows_of(plants.history)
    rows.append(altered(rows[0], tmp_path, lambda x: (2 * x).round(5)) | cells)
    assert found(rows, tmp_path) == [(kind, 2)]


def test_parts_of_one_file_are_no_copies_unless_they_overlap(plants, tmp_path):
    first, *rows = rows_of(plants.history)
    for start, expected in [(0.75, []), (0.5, [("leak", 1)])]:
        parts = [first | {"stop": 0.75}, first | {"start": start, "split": "validation"}]
        assert found(rows + parts, tmp_path) == expected


def test_channels_in_another_order(plants, tmp_path):
    rows = [
        altered(row, tmp_path, lambda x: x * [[1], [0.3], [3]], False)
        for row in rows_of(plants.history)
    ]
    rows[0] = altered(
        rows_of(plants.history)[0], tmp_path, lambda x: (x * [[1], [0.3], [3]])[::-1], False
    )
    assert found(rows, tmp_path) == [("order", 1)]


def test_a_site_in_other_units_is_named_by_both_commands_until_it_is_scaled(plants, tmp_path):
    rows = rows_of(plants.history)
    rows[:12] = [altered(row, tmp_path, lambda x: x * 9.81) for row in rows[:12]]
    manifest = write_manifest(tmp_path / "m.csv", rows)
    [finding] = json.loads(command("inspect", manifest, "--json").stdout)["findings"]
    assert "The signals of plant-1 are about" in finding["text"] and "larger" in finding["text"]
    assert finding["text"] in command("train", manifest, "--out", tmp_path / "run").stderr
    rows[:12] = [row | {"scale": 1 / 9.81} for row in rows[:12]]
    assert found(rows, tmp_path) == []


def test_a_manifest_from_excel_with_windows_paths(tmp_path):
    for name in ("Pump/Ball.npy", "Pump/ok.npy", "here.npy"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / name, np.arange(99.0))
    rows = [["Our recordings"], [], [None, " Path", "LABEL ", "Sample Rate [Hz]", "Site"]]
    rows += [[None, r'"D:\old place\pump\ball.NPY"', "ball", 12000.0, 7], []]
    rows += [
        [None, r".\Pump\ok.npy", "ok", "12000 Hz", 7],
        [None, r"C:\other\here.npy", "ok", 1, 7],
    ]
    excel(tmp_path / "m.xlsx", notes=[["nothing"]], files=rows)
    first, second, third = read_manifest(tmp_path / "m.xlsx", ["label", "site"])
    assert (first.file, first.label, first.sample_rate, first.site) == (
        tmp_path / "Pump/Ball.npy",
        "ball",
        12000,
        "7",
    )
    assert (second.file, second.sample_rate, second.place[-6:]) == (
        tmp_path / "Pump/ok.npy",
        12000,
        "line 6",
    )
    assert not third.file.exists()  # another folder's file of the same name is not taken


def test_a_recording_is_drawn(plants, tmp_path):
    file = rows_of(plants.history)[5]["path"]
    assert command("inspect", file, "--plot", cwd=tmp_path).returncode == 0
    [picture] = tmp_path.iterdir()
    assert picture.read_bytes().startswith(b"\x89PNG")
    fedfault.inspect(file, plot=tmp_path / "a.svg")
    assert "Envelope spectrum" in (tmp_path / "a.svg").read_text()
