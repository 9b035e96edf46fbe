import os
import shutil
import tracemalloc

import numpy as np
import pytest

import fedfault
from fedfault.signals import table
from tests.helpers import rows_of, weights_of, write_manifest


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFAULT_CACHE", str(tmp_path / "cache"))
    return lambda: {f: f.stat().st_mtime_ns for f in tmp_path.glob("cache/*/features/*")}


def test_the_cache_is_keyed_by_content_and_settings(plants, tmp_path, entries):
    shutil.copytree(plants.history.parent, tmp_path / "copy")
    manifest = tmp_path / "copy" / "history.csv"
    fedfault.train(plants.history, tmp_path / "a")
    first = entries()
    assert len(first) == len(rows_of(manifest))

    fedfault.train(manifest, tmp_path / "b")
    assert entries() == first

    file = manifest.parent / rows_of(manifest)[0]["path"]
    before = file.stat()
    with np.load(file) as old:
        arrays = {name: old[name] * (-1 if name == "axial" else 1) for name in old}
    np.savez(file, **arrays)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))  # same size, same time
    fedfault.train(manifest, tmp_path / "c")
    assert len(entries()) == len(first) + 1

    fedfault.train(manifest, tmp_path / "d", settings={"bands": 32})
    assert len(entries()) == 2 * len(first) + 1


def test_damaged_entries_are_rebuilt(plants, exact_run, tmp_path, entries):
    fedfault.train(plants.history, tmp_path / "a", strategy="exact")
    for file in (tmp_path / "cache").rglob("*"):
        if file.is_file():
            file.write_bytes(file.read_bytes()[:20])
    again = fedfault.train(plants.history, tmp_path / "b", strategy="exact")
    np.testing.assert_array_equal(weights_of(again), weights_of(exact_run))


def test_the_size_of_a_chunk_does_not_change_the_model(plants, exact_run, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_BYTES", 5000)
    run = fedfault.train(plants.history, tmp_path / "run", strategy="exact")
    np.testing.assert_allclose(weights_of(run), weights_of(exact_run), rtol=1e-7, atol=1e-9)
    assert run.metrics.validation == exact_run.metrics.validation


def test_a_recording_is_never_in_memory_whole(exact_run, tmp_path):
    rows = []
    for number, label in enumerate(["normal", "loud"], 1):
        samples = np.random.default_rng(number).standard_normal(2**24, np.float32)
        np.save(tmp_path / f"{label}.npy", number * samples)
        rows.append({"path": f"{label}.npy", "label": label, "site": "a", "sample_rate": 20_000})
    tracemalloc.start()
    fedfault.train(write_manifest(tmp_path / "m.csv", rows), tmp_path / "run")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * samples.nbytes
