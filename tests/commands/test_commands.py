import csv
import io
import json
import os
import pty
import subprocess
from contextlib import suppress

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, precision_score

import fedfault
from tests.helpers import FEDFAULT, command, rows_of, write_manifest


def test_the_demo_runs_twice_without_overwriting(tmp_path):
    for folder, machine in [("fedfault-demo", "bearing"), ("fedfault-demo-2", "motor")]:
        done = command("demo", "--machine", machine, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert "synthetic" in done.stdout and "Federating helps all 8 sites" in done.stdout
        assert f"synthetic {machine}" in (tmp_path / folder / "run" / "report.html").read_text()


@pytest.mark.parametrize("machine", ["gearbox", "discharge"])
def test_the_other_demos_diagnose_well(tmp_path, machine):
    assert fedfault.demo(tmp_path, machine=machine).evaluation.macro_f1 > 0.85


def test_help_imports_nothing_heavy(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imported = {line.split("|")[-1].strip() for line in command("--help").stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "flwr", "torch", "pydantic"}


def test_progress_goes_to_a_terminals_stderr_and_results_to_stdout(plants, tmp_path):
    screen, terminal = pty.openpty()
    arguments = [FEDFAULT, "train", plants.history, "--out", tmp_path]
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=terminal, env=environment
    ) as run:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while data := os.read(screen, 4096):
                shown += data
        table = run.stdout.read().decode()
    os.close(screen)
    assert b"Extracting features" in shown
    assert "Faults gained" in table and "plant-5" in table and "Extracting" not in table


def test_predict_gives_a_verdict_per_row_in_order_in_every_format(plants, exact_run, tmp_path):
    whole = rows_of(plants.later)
    rows = [{**row, "start": start, "stop": start + 0.7} for start in (0, 0.7) for row in whole]
    manifest = write_manifest(tmp_path / "m.csv", [{**row, "label": "ignored"} for row in rows])
    outputs = {
        style: command("predict", exact_run.path, manifest, "--format", style).stdout
        for style in ("json", "csv", "table")
    }
    verdicts, table = json.loads(outputs["json"]), list(csv.DictReader(io.StringIO(outputs["csv"])))
    assert [each["path"] for each in verdicts] == [row["path"] for row in rows]
    assert (
        accuracy_score([row["label"] for row in rows], [each["label"] for each in verdicts]) > 0.8
    )
    for verdict, line in zip(verdicts, table, strict=True):
        assert verdict["confidence"] == max(verdict["probabilities"].values())
        assert (line["label"], line["review"]) == (verdict["label"], json.dumps(verdict["review"]))
    assert len(outputs["table"].splitlines()) == len(rows) + 2


def test_evaluate_agrees_with_scikit_learn(plants, exact_run, tmp_path):
    rows = rows_of(plants.later)
    rows[0]["label"], rows[3]["label"], rows[5]["label"] = "ball", "never seen", "normal"
    manifest = write_manifest(tmp_path / "m.csv", rows)
    result = json.loads(command("evaluate", exact_run.path, manifest, "--json").stdout)
    verdicts = exact_run.predict(manifest)
    truth, guess = np.array([row["label"] for row in rows]), np.array([v.label for v in verdicts])

    assert result["accuracy"] == pytest.approx(accuracy_score(truth, guess))
    assert result["macro_f1"] == pytest.approx(f1_score(truth, guess, average="macro"))
    assert result["weighted_f1"] == pytest.approx(f1_score(truth, guess, average="weighted"))
    precision = precision_score(truth, guess, labels=["normal"], average="macro")
    assert result["per_class"]["normal"]["precision"] == pytest.approx(precision)
    assert result["per_site"]["plant-1"]["accuracy"] == pytest.approx((truth == guess)[:12].mean())
    assert result["unknown_labels"] == ["never seen"]
    confidence = np.array([verdict.confidence for verdict in verdicts])
    bins = [np.digitize(confidence, np.arange(1, 10) / 10) == n for n in range(10)]
    gaps = [
        b.mean() * abs(confidence[b].mean() - (truth == guess)[b].mean()) for b in bins if b.any()
    ]
    assert result["calibration_error"] == pytest.approx(sum(gaps))
    assert "never seen" in command("evaluate", exact_run.path, manifest).stdout


def test_inspect(plants, tmp_path):
    (tmp_path / "a.csv").write_text("time,x [g]\n0,1\n0.5,3\n1,1\n1.5,3\n")
    found = json.loads(command("inspect", tmp_path / "a.csv", "--json").stdout)
    assert (found["samples"], found["sample_rate"]) == (4, 2)
    assert found["channels"] == [{"name": "x", "unit": "g", "mean": 2, "std": 1}]
    assert "4 samples at 2 Hz" in command("inspect", tmp_path / "a.csv").stdout

    site = fedfault.inspect(plants.history).sites[0]
    assert (site.name, site.seconds, site.sample_rates) == ("plant-1", 18, [12_000])
    assert site.labels == {"inner_race": 4, "normal": 4, "outer_race": 4}
    assert "horizontal, vertical, axial" in command("inspect", plants.history).stdout


def test_users_text_stays_text(plants, tmp_path):
    nasty = {
        "ball": "=HYPERLINK(1)",
        "normal": "<script>alert(1)</script>",
        "imbalance": "[/b]$\\x$",
    }
    rows = [
        {**row, "label": nasty.get(row["label"], row["label"]), "site": f"../<b>\x1b{row['site']}"}
        for row in rows_of(plants.history)
    ]
    done = command("train", write_manifest(tmp_path / "m.csv", rows), "--out", tmp_path / "run")
    assert "[/b]$\\x$" in done.stdout and "\x1b" not in done.stdout
    page = (tmp_path / "run" / "report.html").read_text()
    assert "<script>" not in page and "../<b>" not in page and "&lt;script&gt;" in page
    table = command("predict", tmp_path / "run", plants.later, "--format", "csv").stdout
    assert ",'=HYPERLINK(1)," in table
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.csv", "run"]
