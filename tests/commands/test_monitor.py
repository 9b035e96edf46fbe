"""`monitor`, on folders and on standard input."""

import csv
import io
import json
import signal
import subprocess
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import fedfault
from fedfault import InputError
from fedfault.monitoring import folder as watching
from fedfault.monitoring.machine import Machine, Memory
from fedfault.signals.synthetic import MACHINES
from fedfault.signals.synthetic.physics import Conditions
from tests.helpers import FEDFAULT, command, rows_of, write_manifest

RATE, WINDOW = 12_000, 4096


def recorded(label, windows, seed=0, severity=1, noise=1):
    state = Conditions(rpm=1650, load=0.7, noise=noise, mounting=1, severity=severity)
    seconds = (windows * WINDOW + 1) / RATE
    samples = MACHINES["bearing"].record(label, state, seconds, np.random.default_rng(seed))
    return samples.T[: windows * WINDOW].astype(np.float32)


def save(file, *arguments, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(file, recorded(*arguments, **options), RATE, "FLOAT")


def as_text(samples, separator=","):
    text = io.StringIO()
    np.savetxt(text, samples, "%.5f", separator)
    return text.getvalue()


@pytest.fixture
def watch(exact_run, tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "SETTLE_SECONDS", 0)
    (tmp_path / "in").mkdir()

    def once(**options):
        options = {"state": tmp_path / "state", "once": True} | options
        return list(fedfault.monitor(exact_run.path, tmp_path / "in", **options))

    return once


def kinds(events):
    return [(each.event, each.machine, getattr(each, "label", "")) for each in events]


@given(st.lists(st.booleans(), max_size=40), st.integers(1, 5), st.integers(0, 4))
def test_an_alarm_takes_k_of_n_whenever_the_monitor_restarts(faults, k, spare):
    memory, alarm = Memory(), False
    for count, fault in enumerate(faults, 1):
        machine = Machine(Memory.from_bytes(memory.to_bytes()), "", (k, k + spare))
        change, last = machine.count("rub" * fault), sum(faults[:count][-k - spare :])
        expected = last > 0 if alarm else last >= k
        assert (bool(machine.alarm), change is not None) == (expected, expected != alarm)
        memory, alarm = machine.memory(), expected


def test_windows_count_per_machine_and_across_files_and_restarts(watch, tmp_path):
    for name in ("pump/1", "fan/1"):
        save(tmp_path / f"in/{name}.wav", "outer_race", 3)
    assert sorted(kinds(watch())) == [("verdict", m, "outer_race") for m in ("fan", "pump")]
    assert watch() == []
    save(tmp_path / "in/pump/2.wav", "outer_race", 3, seed=1)
    events = watch()
    assert kinds(events) == [("verdict", "pump", "outer_race"), ("alarm", "pump", "outer_race")]
    assert [each.id for each in events] == [3, 4]
    save(tmp_path / "in/pump/2.wav", "normal", 9)  # written anew under the same name
    assert kinds(watch()) == [("verdict", "pump", "normal"), ("clear", "pump", "")]


def test_a_stopped_machine_raises_no_alarm(watch, tmp_path):
    soundfile.write(tmp_path / "in/off.wav", 1e-3 * recorded("normal", 12), RATE, "FLOAT")
    [verdict] = watch()
    assert verdict.reason.startswith("stopped machine") and verdict.anomalous == 0


def test_a_bad_file_is_reported_once_and_read_when_it_is_mended(watch, tmp_path):
    (tmp_path / "in/bad.wav").write_bytes(b"RIFF")
    save(tmp_path / "in/good.wav", "normal", 2)
    assert sorted((each.event, each.path) for each in watch()) == [
        ("error", "bad.wav"),
        ("verdict", "good.wav"),
    ]
    assert watch() == []
    save(tmp_path / "in/bad.wav", "normal", 2)
    assert [each.event for each in watch()] == ["verdict"]


def test_a_failed_file_is_tried_again_under_other_settings(watch, tmp_path):
    np.save(tmp_path / "in/a.npy", recorded("normal", 1))
    outcomes = [watch(), watch(), watch(sample_rate=RATE), watch()]
    assert [[each.event for each in events] for events in outcomes] == [
        ["error"],
        [],
        ["verdict"],
        [],
    ]


def test_a_bad_sample_costs_one_window_and_a_filled_in_file_is_read_again(watch, tmp_path):
    samples = recorded("ball", 12)
    samples[2 * WINDOW + 5] = np.nan
    np.save(tmp_path / "in/a.npy", samples * (np.arange(len(samples)) < WINDOW)[:, None])
    watch(sample_rate=RATE)
    np.save(tmp_path / "in/a.npy", samples)
    events = watch(sample_rate=RATE)
    assert sum(each.windows for each in events if each.event == "verdict") == 11
    assert sorted(each.event for each in events if each.event != "verdict") == ["alarm", "error"]


def test_an_event_that_could_not_be_printed_and_a_standing_alarm_survive(
    exact_run, watch, tmp_path
):
    save(tmp_path / "in/a.wav", "ball", 8)
    events = fedfault.monitor(exact_run.path, tmp_path / "in", state=tmp_path / "state")
    next(events)
    with pytest.raises(BrokenPipeError):
        events.throw(BrokenPipeError())
    assert [(each.id, each.event) for each in watch()] == [(1, "verdict"), (2, "alarm")]
    assert kinds(watch(standing=True)) == [("alarm", "in", "ball")]


def test_labels_outlive_the_journal_and_a_broken_manifest_stops_the_queue(watch, tmp_path, caplog):
    save(tmp_path / "in/a.wav", "ball", 8)
    watch()
    manifest = tmp_path / "state/queue/manifest.csv"
    [row] = rows_of(manifest)
    write_manifest(
        manifest, [row | {"path": Path(row["path"]).name, "label": "rub", "notes": "seen"}]
    )
    (tmp_path / "state/monitor.sqlite").unlink()
    save(tmp_path / "in/a.wav", "ball", 8, seed=1)
    watch()
    assert sorted((r["label"], r["notes"]) for r in rows_of(manifest)) == [
        ("", ""),
        ("rub", "seen"),
    ]
    manifest.write_text(broken := manifest.read_text().replace("label", "Labels"))
    save(tmp_path / "in/b.wav", "ball", 8, seed=2)
    watch()
    assert manifest.read_text() == broken and len(list(manifest.parent.glob("*.npy"))) == 2
    assert "takes no clips" in caplog.text


def test_a_file_that_is_still_being_written_gives_each_window_once(
    exact_run, tmp_path, monkeypatch
):
    monkeypatch.setattr(watching, "_GROWING_SECONDS", 0)
    monkeypatch.setattr(watching, "SETTLE_SECONDS", 1000)
    (tmp_path / "in").mkdir()
    text, file = as_text(recorded("ball", 6)), tmp_path / "in/log.csv"
    file.write_text(text[: text.index("\n", len(text) * 2 // 5) - 2])  # it ends inside a number
    events = fedfault.monitor(exact_run.path, file.parent, state=tmp_path / "s", sample_rate=RATE)
    first = next(events)
    file.write_text(text)
    monkeypatch.setattr(watching, "SETTLE_SECONDS", 0)
    second, alarm = islice(events, 2)
    events.close()
    assert (first.windows, second.windows, second.start) == (2, 4, first.stop)
    assert (alarm.event, alarm.label) == ("alarm", "ball")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_neither_loses_nor_repeats_a_file(exact_run, tmp_path, stop):
    for number in range(60):
        save(tmp_path / f"in/{number}.wav", "normal", 2, number)
    line = [FEDFAULT, "monitor", exact_run.path, tmp_path / "in", "--state", tmp_path / "state"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline() for _ in range(5)]
        process.send_signal(stop)
        lines += process.stdout.readlines()
    lines += subprocess.run([*line, "--once"], capture_output=True, text=True).stdout.splitlines()
    said = [
        (each["id"], each["path"]) for each in map(json.loads, lines) if each["event"] == "verdict"
    ]
    # A kill between printing a line and noting that repeats the one line, under the same id.
    assert len(said) - len(set(said)) <= (stop == signal.SIGKILL)
    assert sorted(path for _, path in set(said)) == sorted(f"{n}.wav" for n in range(60))


def test_standard_input_with_a_header_a_time_column_and_a_bad_line(exact_run, tmp_path):
    samples = np.concatenate([recorded("normal", 3), recorded("inner_race", 6)])
    table = np.column_stack([np.arange(len(samples)) / RATE * 1000, samples[:, ::-1]])
    lines = as_text(table, ";").replace(".", ",").splitlines()
    lines[WINDOW + 9] = "oops;1;2;3"
    text = "\r\n".join(["Logger 7", "time [ms];axial;vertical;horizontal", *lines])
    done = command(
        "monitor", exact_run.path, "-", "--state", tmp_path, "--machine", "fan", input=text
    )
    assert done.returncode == 0, done.stderr
    events = [json.loads(line) for line in done.stdout.splitlines()]
    labels = [each.get("label", "error") for each in events if each["event"] != "alarm"]
    assert labels == ["normal", "error", "normal", *["inner_race"] * 6]
    assert f"line {WINDOW + 12}" in events[1]["message"]
    assert [(n, each["machine"]) for n, each in enumerate(events) if each["event"] == "alarm"] == [
        (8, "fan")
    ]
    assert len(rows_of(tmp_path / "queue/manifest.csv")) == 1


def test_a_slowly_growing_fault_raises_an_alarm_and_never_becomes_the_reference(watch, tmp_path):
    save(tmp_path / "in/000.wav", "normal", 96)
    events = watch()
    for step in range(1, 21):
        save(tmp_path / f"in/{step:03}.wav", "outer_race", 16, step, severity=(step / 20) ** 2)
        events += watch(renew=any(each.event == "alarm" for each in events))
    assert [each.event for each in events if each.event in ("alarm", "clear")] == ["alarm"]
    save(tmp_path / "in/repaired.wav", "normal", 48, seed=99)
    assert [each.event for each in watch()] == ["verdict", "clear"]


def test_a_healthy_machine_that_changes_drifts_once_until_its_reference_is_renewed(watch, tmp_path):
    save(tmp_path / "in/1.wav", "normal", 128)
    assert [each.event for each in watch()] == ["verdict"]
    save(tmp_path / "in/2.wav", "normal", 64, seed=1, noise=1.2)
    _, drift = watch()
    assert drift.event == "drift" and drift.bands[0].change_db == pytest.approx(1.6, abs=0.4)
    watch(renew=True)
    save(tmp_path / "in/3.wav", "normal", 96, seed=2, noise=1.2)
    save(tmp_path / "in/4.wav", "normal", 32, seed=3)
    assert [(each.event, each.path) for each in watch()][1:] == [
        ("verdict", "4.wav"),
        ("drift", "4.wav"),
    ]


def test_the_queue_is_capped_keeps_labels_and_teaches_the_next_run(plants, watch, tmp_path):
    def rub(name, seed):
        tone = np.sin(np.arange(8 * WINDOW) * 2.8)[:, None]
        soundfile.write(
            tmp_path / f"in/{name}.wav", recorded("normal", 8, seed) + 0.2 * tone, RATE, "FLOAT"
        )

    options = {"queue_mb": 1.3, "site": "plant-2", "rpm": 1650}  # room for three clips
    rub("=first", 0), rub("second", 1)
    assert ("alarm", "in", "unfamiliar") in kinds(watch(**options))
    manifest = tmp_path / "state/queue/manifest.csv"
    assert "'=first" in manifest.read_text()
    table = list(csv.reader(io.StringIO(manifest.read_text())))
    table[1][1] = table[2][1] = "rub"
    manifest.write_text("\r\n".join(";".join(row) for row in table), encoding="utf-8-sig")

    for number in range(3):
        rub(f"later-{number}", number + 2)
    watch(**options)
    assert [row["label"] for row in rows_of(manifest)] == ["rub", "rub", ""]
    assert len(list(manifest.parent.glob("*.npy"))) == 3
    done = command("train", plants.history, "--out", tmp_path / "next", "--queue", manifest.parent)
    assert done.returncode == 0, done.stderr
    assert fedfault.predict(tmp_path / "next", tmp_path / "in/later-0.wav")[0].label == "rub"


def test_a_run_of_anchors_tags_the_queue_with_the_nearest_anchor(plants, tmp_path):
    run = fedfault.train(
        plants.history, tmp_path / "run", strategy="anchors", settings=["rounds=5", "stacker=none"]
    )
    rows = io.BytesIO(as_text(recorded("outer_race", 2)).encode())
    list(fedfault.monitor(run.path, rows, state=tmp_path / "state", sample_rate=RATE))
    [clip] = rows_of(tmp_path / "state/queue/manifest.csv")
    anchor = run.model.prototypes.anchors.index(clip["nearest_anchor"])
    assert run.model.prototypes.counts[anchor, run.model.classes.index("outer_race")] > 0


def test_names_give_the_machine_and_mistakes_are_named(exact_run, watch, tmp_path):
    np.save(tmp_path / "in/pump-3_12000.npy", recorded("normal", 1))
    save(tmp_path / "in/other.wav", "normal", 1)
    assert kinds(watch(pattern="{machine}_{sample_rate}.npy")) == [("verdict", "pump-3", "normal")]
    with pytest.raises(InputError, match="K/N"):
        watch(alarm="9/8")
    with pytest.raises(InputError, match="no such folder"):
        fedfault.monitor(exact_run.path, tmp_path / "in/other.wav")
    with pytest.raises(InputError, match="stdin"):
        noise = io.BytesIO(recorded("normal", 1).tobytes())
        next(fedfault.monitor(exact_run.path, noise, state=tmp_path / "s", sample_rate=RATE))
    with pytest.raises(InputError, match="sample rate is unknown"):
        next(
            fedfault.monitor(exact_run.path, io.BytesIO(b"1.5,2,3\n" * 5000), state=tmp_path / "s")
        )
