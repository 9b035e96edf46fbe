"""On real recordings, which are not part of the project. FEDFAULT_DATA names their folder."""

import os
import re
from itertools import permutations
from pathlib import Path
from statistics import mean

import numpy as np
import pytest

import fedfault
from fedfault.strategies import OPTIMISERS
from tests.helpers import rows_of, write_manifest

DATA = os.environ.get("FEDFAULT_DATA")
pytestmark = [
    pytest.mark.recordings,
    pytest.mark.skipif(not DATA, reason="FEDFAULT_DATA is not set"),
]


def evaluations(task, strategy, folder):
    return [
        fedfault.train(
            train, folder / strategy / task.name / train.stem, strategy=strategy
        ).evaluate(train.with_name(train.name.replace("-train", "-test")))
        for train in sorted(task.glob("*-train.csv"))
    ]


def score(task, strategy, folder):
    folds = evaluations(task, strategy, folder)
    f1, error = mean(e.macro_f1 for e in folds), mean(e.calibration_error for e in folds)
    print(f"{strategy} on {task.name}: macro-F1 {f1:.3f}, calibration error {error:.3f}")
    return f1


def test_the_default_beats_exact_and_trails_it_on_no_task(tmp_path):
    tasks = sorted(Path(DATA, "tasks").iterdir())
    default, exact = (
        np.array([score(t, s, tmp_path) for t in tasks]) for s in ("default", "exact")
    )
    assert exact.mean() >= 0.80 and default.mean() >= 0.82 and min(default - exact) >= -0.03


def test_the_confidence_of_exact_is_calibrated_at_a_new_speed(tmp_path):
    folds = evaluations(Path(DATA, "tasks", "adi-new-speed"), "exact", tmp_path)
    assert mean(each.calibration_error for each in folds) <= 0.1


@pytest.mark.parametrize(("name", "least"), [("anchors", 0.73), ("specialists", 0.70)])
def test_three_tiers_on_every_task(tmp_path, name, least):
    assert mean(score(task, name, tmp_path) for task in Path(DATA, "tasks").iterdir()) >= least


@pytest.mark.parametrize(("task", "least"), [("cwru-new-load", 0.9), ("adi-new-speed", 0.7)])
def test_the_ring(tmp_path, task, least):
    assert score(Path(DATA, "tasks", task), "ring", tmp_path) >= least


@pytest.mark.parametrize("name", ["default", "exact", "ring"])
def test_a_fault_that_no_site_had_is_marked_for_review(tmp_path, name):
    shares = []
    for train in sorted(Path(DATA, "tasks", "cwru-new-load").glob("*-train.csv")):
        rows, test = rows_of(train), train.with_name(train.name.replace("-train", "-test"))
        for fault in sorted({row["label"] for row in rows} - {"normal"}):
            manifest = write_manifest(tmp_path / "m.csv", [r for r in rows if r["label"] != fault])
            run = fedfault.train(manifest, tmp_path / f"{train.stem}-{fault}", strategy=name)
            review = np.array([verdict.review for verdict in run.predict(test)])
            new = np.array([row["label"] == fault for row in rows_of(test)])
            shares.append([review[new].mean(), review[~new].mean()])
    of_the_fault, of_the_others = np.mean(shares, axis=0)
    print(f"{name}: {of_the_fault:.3f} of the fault's clips, {of_the_others:.3f} of the others")
    assert of_the_fault >= 0.9 and of_the_others <= 0.1


@pytest.mark.parametrize("name", OPTIMISERS)
def test_an_optimiser_on_a_new_load(tmp_path, name):
    assert score(Path(DATA, "tasks", "cwru-new-load"), name, tmp_path) >= 0.95


@pytest.mark.parametrize(("folder", "seconds"), [("cwru", 5), ("adi", 2)])
def test_drift_fires_on_another_condition_and_not_within_a_recording(tmp_path, folder, seconds):
    def half(file, number):
        rate = 20_000 if folder == "adi" else 48_000 if "normal" in file.name else 12_000
        row = {"path": file, "sample_rate": rate, "start": number * seconds / 2}
        return write_manifest(
            tmp_path / f"{number}.csv", [row | {"stop": (number + 1) * seconds / 2}]
        )

    def drifted(a, b):
        return fedfault.drift(half(a, 0), half(b, 1)).drifted

    files = sorted(
        file for file in Path(DATA, folder).iterdir() if file.suffix in (".mat", ".flac")
    )
    fault = {file: re.sub(r"_\d$|_\d+rpm", "", file.stem) for file in files}
    within = mean(drifted(file, file) for file in files)
    across = mean(drifted(a, b) for a, b in permutations(files, 2) if fault[a] == fault[b])
    print(f"{folder}: {within:.3f} within {len(files)} recordings, {across:.3f} across conditions")
    assert within <= 0.05 and across >= 0.95
