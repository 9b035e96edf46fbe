"""Recordings that get a verdict, but one that must not be trusted."""

import numpy as np
import pytest

import fedfault
from fedfault.diagnosis.tally import TEMPERATURES, Tally
from fedfault.signals.levels import clipped_channel
from tests.helpers import rows_of

TIME = np.arange(18_000) / 12_000
FLAWS = {
    "dead:": lambda x: np.full_like(x, 0.25),
    "dead channel: ch2": lambda x: x * [1, 0, 1],
    "dead channel: ch1": lambda x: x * (TIME[:, None] < 1),
    "stopped machine": lambda x: x / 100,
    "clipped": lambda x: np.clip(x, -1.5 * x.std(), 1.5 * x.std()),
    "unfamiliar: ch1 is far louder": lambda x: x * 1000,
    "unfamiliar: unlike": lambda x: x + 0.1 * np.sin(2 * np.pi * 5500 * TIME)[:, None],
}


@pytest.fixture
def healthy(plants):
    with np.load(rows_of(plants.later)[0]["path"]) as file:
        return np.column_stack([file[name] for name in ("horizontal", "vertical", "axial")])


@pytest.mark.parametrize("reason", FLAWS)
def test_a_flawed_recording_needs_review(exact_run, healthy, tmp_path, reason):
    np.save(tmp_path / "clip.npy", FLAWS[reason](healthy))
    [verdict] = exact_run.predict(tmp_path / "clip.npy", sample_rate=12_000)
    assert verdict.review and verdict.reason.startswith(reason)
    assert verdict.label in exact_run.model.classes


def test_sound_recordings_mostly_do_not(plants, exact_run):
    flagged = [verdict for verdict in exact_run.predict(plants.later) if verdict.review]
    assert 0 < len(flagged) < 12  # of 60
    assert all(each.reason.startswith("unsure") and each.confidence < 0.6 for each in flagged)


def test_a_speed_is_needed_where_the_features_use_one(plants, healthy, tmp_path):
    run = fedfault.train(plants.history, tmp_path / "run", settings={"features": "orders"})
    np.save(tmp_path / "clip.npy", healthy)
    with pytest.raises(fedfault.InputError, match=r"clip\.npy.*--rpm"):
        run.predict(tmp_path / "clip.npy", sample_rate=12_000)
    rpm = float(rows_of(plants.later)[0]["rpm"])
    assert run.predict(tmp_path / "clip.npy", sample_rate=12_000, rpm=rpm)[0].label == "normal"


def test_a_coarse_sine_and_a_tachometer_are_not_clipped():
    sine = np.sin(2 * np.pi * 50.1 * TIME)
    assert clipped_channel([np.array([np.round(100 * sine), np.sign(sine)])]) is None
    assert clipped_channel([np.array([sine, np.minimum(sine, 0.9)])]) == 1


def test_calibration_finds_the_temperature_that_was_applied():
    random = np.random.default_rng(0)
    scores = random.normal(0, 2, (20_000, 4))
    labels = (scores + random.gumbel(size=scores.shape)).argmax(1)  # drawn from the softmax
    tally = Tally.of(8 * scores[:500], labels[:500]) + Tally.of(8 * scores[500:], labels[500:])
    assert TEMPERATURES[tally.best] == pytest.approx(8)
