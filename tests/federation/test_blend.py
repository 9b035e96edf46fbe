"""`blend`: its views against independent references, and what its weights follow."""

import numpy as np
import pytest
import scipy.signal

import fedfault
from fedfault.models.blend import _less_the_last, losses_of, mixes
from fedfault.models.discriminant import ClassSums, Linear
from fedfault.signals.features import extract
from fedfault.signals.features.views import parts_of
from fedfault.signals.synthetic import MACHINES
from fedfault.signals.synthetic.plants import write_plants
from tests.helpers import plan_of, rows_of, write_manifest

PLAN = plan_of(2, 8192, 8192, features="views", speed="optional")
TIME, RANDOM = np.arange(8192) / 8192, np.random.default_rng(0)


def part(signal, name, rpm=1200):
    return extract(signal[None], PLAN, rpm)[0][:, parts_of(PLAN)[name]]


def test_the_views_of_known_signals():
    noise = RANDOM.normal(size=(2, 8192))
    np.testing.assert_array_equal(
        part(noise, "spectrum"), extract(noise[None], PLAN.reading(["spectrum"]), None)[0]
    )
    # The energy in the envelope of Gaussian noise is exponential, with a kurtosis of 2.
    assert np.exp(part(noise, "impulses")).mean() == pytest.approx(2, abs=0.1)
    assert abs(part(np.stack([noise[0], -3 * noise[0]]), "coherence")[:, :32] + 1).max() < 1e-4
    tone = 0.01 * noise + 4 * np.sin(2 * np.pi * 40 * TIME)  # twice the shaft's 20 Hz
    assert np.exp(part(tone, "lines")[0, 1]) == pytest.approx(4 / 2**0.5 / 20**2, rel=0.01)
    assert not part(tone, "lines", rpm=None).any()


@pytest.mark.parametrize("resonance", [900, 3000])
def test_beats_find_the_impacts_order_whatever_rings(resonance):
    impacts = np.zeros(8192)
    impacts[(np.arange(70) / (3.5 * 20) * 8192 + RANDOM.normal(size=70) + 9).astype(int)] = 1
    ringing = scipy.signal.lfilter(*scipy.signal.iirpeak(resonance, 8, 8192), impacts)
    beats = part(ringing + 1e-3 * RANDOM.normal(size=(2, 8192)), "beats")[0]
    assert (beats[:40].argmax() + 1) / 8 == 3.5


def test_taking_the_speed_out_of_sums_equals_taking_it_out_of_the_windows():
    labels, speed = np.arange(90) % 3, RANDOM.normal(size=90)
    values = RANDOM.normal(size=(90, 4)) + np.outer(speed, [1, 2, 0, -1]) + labels[:, None]
    rest, slopes = _less_the_last(
        ClassSums.of([(np.column_stack([values, speed]), labels)], 3, 5), 0
    )
    fitted = np.linalg.lstsq(np.column_stack([speed, np.eye(3)[labels]]), values)[0][0]
    np.testing.assert_allclose(slopes, fitted)
    for name, expected in ClassSums.of([(values - np.outer(speed, fitted), labels)], 3, 4):
        np.testing.assert_allclose(getattr(rest, name), expected, atol=1e-9)


def test_a_mixs_loss_is_its_brier_score_by_class():
    members = Linear(weights=RANDOM.normal(size=(2, 3, 4)), bias=RANDOM.normal(size=(2, 3)))
    features, labels = RANDOM.normal(size=(7, 4)), np.array([0, 0, 0, 0, 0, 2, 2])
    for mix, loss in zip(mixes(2), losses_of(members, features, labels), strict=True):
        scores = features @ np.tensordot(mix, members.weights, 1).T + mix @ members.bias
        errors = ((scipy.special.softmax(scores, 1) - np.eye(3)[labels]) ** 2).sum(1)
        assert loss == pytest.approx(errors[:5].mean() + errors[5:].mean(), abs=1e-4)


def test_it_is_the_default_and_also_diagnoses_without_a_speed(plants, tmp_path):
    run = fedfault.train(plants.history, tmp_path / "run")
    assert (run.metrics.strategy, run.metrics.exchanges) == ("blend", 5)
    assert run.evaluate(plants.later).macro_f1 > 0.85
    speedless = [row | {"rpm": ""} for row in rows_of(plants.later)]
    assert run.evaluate(write_manifest(tmp_path / "m.csv", speedless)).macro_f1 > 0.7


def test_a_speed_that_some_rows_lack_is_no_clue(plants, tmp_path):
    rows = [
        row | {"rpm": ""} if row["label"] == "normal" else row for row in rows_of(plants.history)
    ]
    run = fedfault.train(write_manifest(tmp_path / "m.csv", rows), tmp_path / "run")
    assert list(run.model.classifier.mix) == ["spectrum", "texture", "coherence"]
    [finding] = fedfault.inspect(tmp_path / "m.csv").findings
    assert (finding.kind, len(finding.paths)) == ("speed", 20)


def test_one_site_alone_and_other_features(tmp_path):
    plants = write_plants(tmp_path, MACHINES["bearing"], plants=1, recordings=3, seconds=1)
    assert fedfault.train(plants.history, tmp_path / "a").metrics.validation.accuracy > 0.6
    other = fedfault.train(plants.history, tmp_path / "b", settings={"features": "orders"})
    assert other.metrics.strategy == "exact"


def test_a_wrong_speed_seldom_gives_a_wrong_verdict_without_a_review(plants, tmp_path):
    run, rows = fedfault.train(plants.history, tmp_path / "run"), rows_of(plants.later)

    def verdicts(factor):
        scaled = [row | {"rpm": round(float(row["rpm"]) * factor)} for row in rows]
        return run.predict(write_manifest(tmp_path / "m.csv", scaled))

    assert np.mean([each.review for each in verdicts(1)]) < 0.2
    assert all(each.review for each in verdicts(1 / 60))
    assert any("where training had about" in each.reason for each in verdicts(1 / 60))
    for factor in (1.05, 1.7):
        pairs = zip(verdicts(factor), rows, strict=True)
        assert np.mean([v.label != row["label"] and not v.review for v, row in pairs]) < 0.1
