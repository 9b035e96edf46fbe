import shutil
import subprocess
import time

import numpy as np
import pytest

import fedfault
from fedfault import InputError
from fedfault.storage import sole_writer
from tests.helpers import (
    FEDFAULT,
    WiretappedGrid,
    command,
    findings,
    is_round,
    rows_of,
    run_config,
    simulated_nodes,
    weights_of,
    write_manifest,
)


def test_a_killed_and_resumed_run_equals_an_unbroken_one(plants, fedavg_run, tmp_path, monkeypatch):
    out = tmp_path / "run"
    arguments = [
        "train",
        plants.history,
        "--out",
        out,
        "--strategy",
        "fedavg",
        "--set",
        "rounds=20",
    ]
    with subprocess.Popen([FEDFAULT, *arguments]) as process:
        while not (out / "checkpoints" / "round-00003.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert "has not finished" in command("predict", out, plants.later).stderr
    done = {file: file.stat().st_mtime_ns for file in out.glob("checkpoints/round-*")}
    assert 3 <= len(done) < 20

    monkeypatch.setenv("FEDFAULT_CACHE", str(tmp_path / "new-cache"))
    assert command("train", plants.history, "--out", out, "--resume").returncode == 0

    np.testing.assert_array_equal(weights_of(fedfault.load(out)), weights_of(fedavg_run))
    assert findings(fedfault.load(out)) == findings(fedavg_run)
    assert done == {file: file.stat().st_mtime_ns for file in done}


@pytest.mark.parametrize("stage", ["query.census", "train", "evaluate"])
def test_exact_resumes_from_any_exchange(plants, exact_run, tmp_path, stage):
    def interrupt(message, reply):
        if message.metadata.message_type == stage:
            raise KeyboardInterrupt
        return reply

    with pytest.raises(KeyboardInterrupt):
        WiretappedGrid(simulated_nodes(plants.history), interrupt).federate(run_config(tmp_path))
    resumed = fedfault.train(plants.history, tmp_path, strategy="exact", resume=True)
    assert resumed.model.to_bytes() == exact_run.model.to_bytes()
    assert findings(resumed) == findings(exact_run)


def test_a_finished_run_can_be_given_more_rounds(plants, fedavg_run, tmp_path):
    fedfault.train(plants.history, tmp_path, strategy="fedavg", settings={"rounds": 17})
    longer = fedfault.train(plants.history, tmp_path, settings={"rounds": 20}, resume=True)
    np.testing.assert_array_equal(weights_of(longer), weights_of(fedavg_run))


def test_resume_refuses_other_settings_or_data_and_changes_nothing(plants, fedavg_run, tmp_path):
    out = shutil.copytree(fedavg_run.path, tmp_path / "run")
    before = {file: file.read_bytes() for file in out.rglob("*.*")}
    fewer = write_manifest(tmp_path / "m.csv", rows_of(plants.history)[1:])
    for manifest, options, message in [
        (plants.history, {"settings": {"bands": 32}}, "another bands"),
        (plants.history, {"seed": 4}, "another seed"),
        (plants.history, {"settings": {"rounds": 5}}, "has done 20 rounds"),
        (fewer, {}, "recordings have changed"),
    ]:
        with pytest.raises(InputError, match=message):
            fedfault.train(manifest, out, resume=True, **options)
    assert before == {file: file.read_bytes() for file in out.rglob("*.*")}


def test_the_resolved_recipe_repeats_the_run(plants, exact_run, tmp_path):
    again = fedfault.train(plants.history, tmp_path, strategy=exact_run.path / "recipe.toml")
    assert again.model.to_bytes() == exact_run.model.to_bytes()


def test_a_folder_has_one_writer(plants, exact_run):
    with sole_writer(exact_run.path):
        done = command("train", plants.history, "--out", exact_run.path, "--resume")
    assert (done.returncode, "another run is writing" in done.stderr) == (2, True)


def test_a_finished_run_stays_usable_when_its_extension_fails(plants, fedavg_run, tmp_path):
    out = shutil.copytree(fedavg_run.path, tmp_path / "run")

    def interrupt(message, reply):
        if is_round(message, 22):
            raise KeyboardInterrupt
        return reply

    config = run_config(out, "", "rounds=23", resume=True)
    with pytest.raises(KeyboardInterrupt):
        WiretappedGrid(simulated_nodes(plants.history), interrupt).federate(config)
    np.testing.assert_array_equal(weights_of(fedfault.load(out)), weights_of(fedavg_run))
    assert fedfault.load(out).folder.record() == fedavg_run.folder.record()
