"""Bad input: one message that names the file and the mend, exit status 2, nothing written."""

import numpy as np
import pytest
import soundfile

from tests.helpers import command, rows_of, write_manifest


def signal(seconds=1.0, channels=3):
    return np.random.default_rng(0).normal(0, 0.05, (int(12_000 * seconds), channels))


def wav(path, samples, rate=12_000):
    soundfile.write(path, samples, rate, "FLOAT")


def truncated(path):
    wav(path, signal())
    path.write_bytes(path.read_bytes()[:100_000])


BAD_FILES = {
    "no such file": lambda path: None,
    "is empty": lambda path: path.touch(),
    "truncated": truncated,
    "NaN": lambda path: wav(path, np.where(np.arange(12_000)[:, None] == 9000, np.nan, signal())),
    "less than one window": lambda path: wav(path, signal(0.1)),
    "has 2 channel(s)": lambda path: wav(path, signal(channels=2)),
}


def assert_refused(done, *words):
    assert done.returncode == 2, done.stderr
    assert done.stdout == ""
    assert len(done.stderr.splitlines()) == 1, done.stderr
    for word in words:
        assert word in done.stderr


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_recording(plants, exact_run, tmp_path, cause):
    BAD_FILES[cause](tmp_path / "bad.wav")
    rows = rows_of(plants.history)
    rows[30]["path"] = "bad.wav"
    manifest = write_manifest(tmp_path / "m.csv", rows)
    assert_refused(command("train", manifest, "--out", tmp_path / "run"), "bad.wav", cause)
    assert not (tmp_path / "run").exists()
    assert_refused(command("predict", exact_run.path, manifest), "bad.wav", cause)


def test_predict_refuses_a_lower_or_unknown_rate(exact_run, tmp_path):
    wav(tmp_path / "slow.wav", signal(), 8000)
    np.save(tmp_path / "bare.npy", signal())
    assert_refused(command("predict", exact_run.path, tmp_path / "slow.wav"), "below the model's")
    assert_refused(command("predict", exact_run.path, tmp_path / "bare.npy"), "--sample-rate")
    given = command("predict", exact_run.path, tmp_path / "bare.npy", "--sample-rate", 12_000)
    assert given.returncode == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--set", "learning_rat=0.1"], "Did you mean 'learning_rate'"),
        (["--strategy", "fedavh"], "Did you mean 'fedavg'"),
        (["--set", "features=raw"], "not to raw windows"),
        (["--set", "model=cnn1d"], "--strategy fedavg"),
        (["--strategy", "fedavg", "--set", "model=gur"], "Did you mean 'gru'"),
        (["--strategy", "fedavg", "--set", "model=xgboost"], "--strategy pooled"),
        (["--strategy", "scaffold", "--set", "optimizer=adam"], "plain SGD"),
        (["--strategy", "absent.module:Strategy"], "Cannot import"),
        (["--strategy", "pathlib:Path"], "not a subclass"),
        (["--strategy", "fedavg", "--set", "class_weights.bal=2"], "Did you mean 'ball'"),
        (["--strategy", "fedavg", "--set", "alignment=condition"], "line 2: has no condition"),
        (["--set", "strategy=fedadam"], "with --strategy"),
        (["--set", "healthy=nrmal"], "Did you mean 'normal'"),
        (["--engine", "rey"], "Did you mean 'ray'"),
    ],
)
def test_a_bad_option(plants, tmp_path, options, words):
    assert_refused(command("train", plants.history, "--out", tmp_path / "run", *options), words)
    assert not (tmp_path / "run").exists()


def test_one_class_only(plants, tmp_path):
    rows = [row for row in rows_of(plants.history) if row["label"] == "normal"]
    done = command("train", write_manifest(tmp_path / "m.csv", rows), "--out", tmp_path / "run")
    assert_refused(done, "m.csv", "only the class 'normal'")


def test_an_existing_out_is_left_alone(plants, exact_run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for extra in ([], ["--resume"]):
        assert_refused(
            command("train", plants.history, "--out", tmp_path, *extra), "already exists"
        )
    assert_refused(command("demo", "--out", tmp_path), "already exists")
    assert_refused(command("train", plants.history, "--out", exact_run.path), "--resume")
    assert_refused(
        command("train", plants.history, "--out", tmp_path / "notes.txt/run"), "notes.txt"
    )
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("notes.txt", "mine")]


def test_a_folder_that_is_no_readable_run(plants, exact_run, tmp_path):
    assert_refused(command("predict", tmp_path, plants.later), "not a run folder")
    record = (exact_run.path / "run.json").read_text()
    (tmp_path / "run.json").write_text(record.replace('"format": 2', '"format": 99'))
    assert_refused(command("predict", tmp_path, plants.later), "format 99", "Upgrade")
    (tmp_path / "run.json").write_text(record)
    (tmp_path / "model.safetensors").write_bytes(b"half a model")
    assert_refused(command("predict", tmp_path, plants.later), "model.safetensors", "damaged")
