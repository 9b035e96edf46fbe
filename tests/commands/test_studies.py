import csv
import subprocess
import time
from itertools import product
from statistics import mean, stdev

import numpy as np
import pytest

import fedfault
from fedfault import InputError
from fedfault.signals.manifest import read_manifest
from fedfault.signals.synthetic import MACHINES
from fedfault.signals.synthetic.physics import Conditions
from fedfault.studies.heterogeneity_findings import forgetting
from tests.helpers import FEDFAULT, command, rows_of, write_manifest

QUICK = ["--set", "rounds=6", "--set", "model=mlp", "--seeds", "2"]


def table(path):
    with path.open() as file:
        return [row for row in csv.DictReader(file) if row.get("metric") != "inference_ms"]


def assert_apart(folder):
    """No sample of a test row is in a training row."""
    files = list(folder.glob("data/*-train.csv"))
    assert files
    for file in files:
        tests = read_manifest(file.with_name(file.name.replace("train", "test")))
        for a, b in product(read_manifest(file), tests):
            assert a.file != b.file or a.stop < b.start


@pytest.fixture(scope="module")
def strategies(plants, tmp_path_factory):
    out = tmp_path_factory.mktemp("strategies")
    done = command("study", "strategies", plants.history, "--out", out, *QUICK)
    assert done.returncode == 0, done.stderr
    return out, done.stdout


def test_strategies_are_compared_in_terminal_csv_and_page(strategies):
    out, shown = strategies
    rows, page = table(out / "results.csv"), (out / "study.html").read_text()
    methods = [
        "exact",
        "fedavg",
        "fedprox",
        "scaffold",
        "fednova",
        "fedadam",
        "fedyogi",
        "local",
        "pooled",
    ]
    figures = {(r["method"], r["scope"], r["name"], r["metric"]): r for r in rows}
    for method in methods:
        assert method in shown and method in page
        assert (method, "class", "ball", "f1") in figures
        assert (method, "site", "plant-3", "weighted_f1") in figures
        row = figures[method, "overall", "", "macro_f1"]
        seeds = [float(row["seed0"]), float(row["seed1"])]
        assert [float(row["mean"]), float(row["sd"])] == pytest.approx([mean(seeds), stdev(seeds)])
        assert f"{mean(seeds):.3f} ± {stdev(seeds):.3f}" in shown
    sent = {
        m: float(figures[m, "overall", "", "bytes_sent"]["mean"]) for m in ("fedavg", "scaffold")
    }
    assert sent["scaffold"] / sent["fedavg"] == pytest.approx(2, abs=0.05)
    assert len([r for r in table(out / "curves.csv") if r["method"] == "fednova"]) == 2 * 6
    assert page.count("<svg") == 2
    assert_apart(out)


def test_an_interrupted_study_continues_where_it_stopped(plants, strategies, tmp_path):
    arguments = ["study", "strategies", plants.history, "--out", tmp_path, *QUICK, "--jobs", "1"]
    with subprocess.Popen([FEDFAULT, *arguments]) as process:
        while not (
            len(list(tmp_path.glob("results/*.json"))) >= 3
            and list(tmp_path.glob("runs/*/checkpoints/round*"))
        ):
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
    done = {file: file.stat().st_mtime_ns for file in tmp_path.glob("results/*.json")}
    assert len(done) < 18
    assert command(*arguments).returncode == 0
    assert done == {file: file.stat().st_mtime_ns for file in done}
    assert table(tmp_path / "curves.csv") == table(strategies[0] / "curves.csv")
    assert "other recordings or settings" in command(*arguments, "--set", "bands=8").stderr


def test_a_trial_scores_what_train_and_predict_give(plants, tmp_path):
    # Clips of one window, so that the study's windows are predict's clips.
    rows = [{**row, "start": 0, "stop": 4096 / 12_000} for row in rows_of(plants.later)]
    test = write_manifest(tmp_path / "test.csv", rows)
    study = fedfault.study(
        "strategies", plants.history, tmp_path / "study", test=test, only=["exact"], seeds=1
    )
    expected = fedfault.train(plants.history, tmp_path / "run", strategy="exact").evaluate(test)
    assert study.results[0].overall.per_class == expected.per_class
    assert study.results[0].per_site == expected.per_site


def test_models_names_what_it_cannot_train(plants, tmp_path):
    settings = {"rounds": 1, "features": "raw", "window": 256, "overlap": 0, "local_epochs": 1}
    manifest = write_manifest(tmp_path / "m.csv", rows_of(plants.history)[:24:4])
    study = fedfault.study(
        "models",
        manifest,
        tmp_path / "out",
        only=["gru", "mlp", "random_forest"],
        settings=settings,
        seeds=1,
        jobs=1,
    )
    assert [result.trial.method for result in study.results] == ["gru", "pooled random_forest"]
    assert "Missing: mlp. The model mlp makes no sense" in (study.path / "study.html").read_text()
    assert_apart(study.path)  # here, one recording per class


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """One synthetic machine under three conditions, recorded once per class."""
    folder, rows, machine = tmp_path_factory.mktemp("rig"), [], MACHINES["bearing"]
    for step, label in product(range(3), ("normal", "ball", "outer_race", "inner_race")):
        state = Conditions(rpm=1500, noise=1.6**step, mounting=0.8 + 0.2 * step)
        np.save(
            folder / f"{len(rows)}.npy",
            machine.record(label, state, 3, np.random.default_rng(len(rows))),
        )
        rows.append(
            {
                "path": f"{len(rows)}.npy",
                "label": label,
                "condition": f"c{step}",
                "sample_rate": 12_000,
            }
        )
    return write_manifest(folder / "rig.csv", rows)


def test_heterogeneity(rig, tmp_path):
    study = fedfault.study(
        "heterogeneity", rig, tmp_path, seeds=1, settings={"rounds": 10, "local_epochs": 6}
    )
    results = {(each.trial.scenario, each.trial.method): each for each in study.results}
    assert not study.failures and len(results) == 5 * 6 + 2 * 2
    assert_apart(tmp_path)

    def conditions_held(scenario):
        rows = read_manifest(tmp_path / "data" / f"{scenario}-seed0-train.csv")
        return len(rows), sorted(
            len({r.condition for r in rows if r.site == site}) for site in {r.site for r in rows}
        )

    assert conditions_held("alike")[1] == conditions_held("mixed_between")[1] == [1] * 8
    assert conditions_held("uneven")[0] == pytest.approx(0.2 * conditions_held("alike")[0], abs=2)
    assert conditions_held("mixed_within")[1] == [1, 1, 1, 1, 2, 2, 3, 3]
    for scenario in ("alike", "uneven", "mixed_between", "mixed_within"):
        assert results[scenario, "federated"].resembles == scenario

    skewed = results["label_skew", "federated"]
    assert {len(curve) for curve in skewed.accuracy_by_epoch.values()} == {60}
    assert skewed.overall.accuracy > results["label_skew", "local"].overall.accuracy + 0.2
    assert forgetting(results["label_skew", "distillation"]) < forgetting(skewed)
    assert [len(results["alike", f"{n} epochs"].accuracy_by_round) for n in (30, 60)] == [2, 1]
    assert (tmp_path / "study.html").read_text().count("<svg") == 10


def test_forgetting_is_the_worst_rounds_mean_drop(plants, tmp_path):
    [result] = fedfault.study(
        "strategies", plants.history, tmp_path, only=["exact"], seeds=1
    ).results
    curves = {"a": [0.1, 0.2, 0.6, 0.5, 0.9, 0.8], "b": [0.1, 0.3, 0.7, 0.7, 0.9, 0.9]}
    watched = result.model_copy(
        update={"accuracy_by_round": [0.8, 0.9, 1.0], "accuracy_by_epoch": curves}
    )
    assert forgetting(watched) == pytest.approx(0.8 - (0.5 + 0.7) / 2)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("modles", {}, "Did you mean 'models'"),
        ("models", {"only": ["lsmt"]}, "Did you mean 'lstm'"),
        ("strategies", {"only": ["fedavg", "scafold"]}, "Did you mean 'scaffold'"),
        ("strategies", {"settings": ["round=3"]}, "Did you mean 'rounds'"),
        ("heterogeneity", {}, "no 'condition' column"),
    ],
)
def test_a_bad_request_writes_nothing(plants, tmp_path, name, options, message):
    with pytest.raises(InputError, match=message):
        fedfault.study(name, plants.history, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_no_test_row_is_trained_on(plants, tmp_path):
    options = {"only": ["exact"], "seeds": 1}
    with pytest.raises(InputError, match="line 2: this test row is also trained on"):
        fedfault.study("strategies", plants.history, tmp_path / "a", test=plants.history, **options)
    later = [{**row, "split": "test"} for row in rows_of(plants.later)]
    both = write_manifest(tmp_path / "m.csv", rows_of(plants.history) + later)
    fedfault.study("strategies", both, tmp_path / "b", test=both, **options)
    assert len(rows_of(tmp_path / "b/data/seed0-test.csv")) == len(later)


def test_recipes_with_other_windows_are_not_compared(plants, tmp_path):
    (tmp_path / "short.toml").write_text("window = 256")
    with pytest.raises(InputError, match="differ in window"):
        fedfault.study(
            "strategies", plants.history, tmp_path / "out", only=["exact", f"{tmp_path}/short.toml"]
        )


def test_an_edited_plug_in_is_tried_again(plants, tmp_path):
    source = "from fedfault.strategies.fedavg import FedAvg\nclass Mine(FedAvg):\n    {}"
    arguments = ["study", "strategies", plants.history, "--out", "out", "--only", "mine:Mine"]
    curves = []
    for body in ("pass", "def server_step(self, number, current, mean, updates): return current"):
        (tmp_path / "mine.py").write_text(source.format(body))
        assert command(*arguments, *QUICK, "--jobs", "1", cwd=tmp_path).returncode == 0
        curves.append(
            {row["accuracy"] for row in table(tmp_path / "out/curves.csv") if row["seed"] == "0"}
        )
    assert len(curves[0]) > 1 == len(curves[1])
