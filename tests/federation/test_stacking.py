"""The stacking stage."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedfault
from fedfault import InputError
from fedfault.models.meta_learner import LogitMoments, Stacker, fit_learner
from fedfault.models.stack import Stack, combined
from fedfault.strategies.panel import Panel
from fedfault.strategies.payloads import carries, unpacked
from tests.helpers import (
    WiretappedGrid,
    findings,
    open_nodes,
    rows_of,
    run_config,
    simulated_nodes,
    weights_of,
    write_manifest,
)


def two_half_blind_members(count, seed):
    """The first tells only class 0 from the rest, and the second only class 1."""
    random = np.random.default_rng(seed)
    labels, logits = random.integers(3, size=count), random.normal(size=(count, 2, 3))
    logits[:, 0, 0] += 8 * (labels == 0) - 4
    logits[:, 1, 1] += 8 * (labels == 1) - 4
    return logits - logits.mean(2, keepdims=True), labels


@given(st.lists(st.integers(0, 60), max_size=4))
def test_moments_add_up_however_the_windows_are_spread(cuts):
    logits, labels = two_half_blind_members(60, 0)
    parts = zip(np.split(logits, sorted(cuts)), np.split(labels, sorted(cuts)), strict=True)
    total = LogitMoments.total([LogitMoments.of([part], 2, 3) for part in parts])
    own = logits[labels == 1].reshape(-1, 6)
    mean = total.totals[1] / total.counts[1]
    covariance = total.products[1] / total.counts[1] - np.outer(mean, mean)
    np.testing.assert_allclose(covariance, np.cov(own.T, bias=True), atol=1e-9)


@pytest.mark.parametrize("name", get_args(Stacker))
def test_moments_teach_as_well_as_pooled_rows_and_no_learner_is_pickled(name):
    (logits, labels), (new, truth) = two_half_blind_members(900, 0), two_half_blind_members(900, 1)
    draws = LogitMoments.of([(logits, labels)], 2, 3).draws(np.random.default_rng(0), widen=False)
    stored = Stack(members=[], learner=fit_learner(name, *draws, 0)).to_bytes()
    ours, pooled = (
        (combined(new, learner).argmax(1) == truth).mean()
        for learner in (Stack.from_bytes(stored).learner, fit_learner(name, logits, labels, 0))
    )
    assert ours > max(pooled - 0.02, 0.95) > (new[:, 0].argmax(1) == truth).mean() + 0.2
    assert b"sklearn." not in stored and b"\x80\x04\x95" not in stored[:2000]


def test_two_classes_of_one_window_each_are_enough():
    logits = np.array([[[2.0, -2]], [[-2, 2]]])
    moments = LogitMoments.of([(logits, np.arange(2))], 1, 2)
    learner = fit_learner("logistic", *moments.draws(np.random.default_rng(0), True), 0)
    assert combined(logits, learner).argmax(1).tolist() == [0, 1]


@pytest.fixture(scope="module")
def half_blind(tmp_path_factory):
    """The spectrum shows a tone and not an offset; the statistics show the offset and no tone."""
    folder, random, rows = tmp_path_factory.mktemp("blind"), np.random.default_rng(0), []
    for number in range(6 * 4 * 2):
        site, (offset, high) = f"site-{number // 8}", divmod(number % 4, 2)
        tone = np.sin(np.arange(4096) * (1.1 if high else 0.7) + random.random())
        np.save(folder / f"{number}.npy", random.normal(size=4096) + offset + 0.7 * tone)
        rows.append({"path": folder / f"{number}.npy", "label": f"{offset}{high}", "site": site})
    rows = [{**row, "sample_rate": 1000} for row in rows]
    return write_manifest(folder / "train.csv", rows[:40]), write_manifest(
        folder / "test.csv", rows[40:]
    )


@pytest.mark.parametrize(
    ("second", "basis"),
    [
        ({"features": "stats"}, "unseen_site"),
        ({"strategy": "fedavg", "model": "mlp", "features": "stats", "rounds": 8}, "held_out"),
        ({"strategy": "anchors", "features": "raw", "rounds": 8}, "held_out"),
    ],
)
def test_members_on_other_features_and_models_make_a_stack_that_is_kept(
    half_blind, tmp_path, second, basis
):
    settings = {"members": [second], "window": 256}
    run = fedfault.train(half_blind[0], tmp_path, settings=settings)
    stacking = run.metrics.stacking
    assert (stacking.stacker, stacking.kept, stacking.basis) == ("xgboost", True, basis)
    assert stacking.members["1: lda on spectrum"] < 0.65 and stacking.stack > 0.9
    assert run.metrics.validation.macro_f1 == stacking.stack
    assert run.evaluate(half_blind[1]).macro_f1 == 1
    assert "The model is the xgboost stack, as it helps" in (tmp_path / "report.html").read_text()
    again = fedfault.train(half_blind[0], tmp_path / "again", strategy=tmp_path / "recipe.toml")
    assert findings(again) == findings(run)


def test_a_stack_that_does_not_help_leaves_the_best_member(plants, exact_run, tmp_path):
    settings = {
        "features": "harmonics",
        "members": [{"features": "spectrum"}],
        "stacker": "logistic",
    }
    run = fedfault.train(plants.history, tmp_path, settings=settings)
    assert (run.metrics.stacking.best_member, run.metrics.stacking.kept) == (
        "2: lda on spectrum",
        False,
    )
    ours, plain = (each.predict(plants.later) for each in (run, exact_run))
    assert [v.confidence for v in ours] == pytest.approx([v.confidence for v in plain], abs=1e-6)
    assert [v.reason for v in ours] == [v.reason for v in plain]
    assert "The stack is not used: it scored" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", ["exact", "scaffold", "local", "pooled"])
def test_a_finished_run_of_any_strategy_can_be_stacked(plants, tmp_path, name):
    plain = fedfault.train(plants.history, tmp_path, strategy=name, settings=["rounds=3"])
    settings = ["stacker=logistic", "keep_stack=always"]
    stacked = fedfault.train(plants.history, tmp_path, settings=settings, resume=True)
    assert stacked.metrics.stacking.kept and len(stacked.predict(plants.later)) == 60
    np.testing.assert_array_equal(weights_of(stacked), weights_of(plain).ravel())


def test_a_stack_must_beat_each_sites_own_network(plants, tmp_path):
    settings = [
        "rounds=1",
        "local_epochs=20",
        "stacker=logistic",
        "members=[{features='harmonics'}]",
    ]
    run = fedfault.train(plants.history, tmp_path, strategy="ring-alone", settings=settings)
    assert not run.metrics.stacking.kept and run.metrics.validation.macro_f1 > 0.9
    [verdict] = run.predict(rows_of(plants.later)[0]["path"], site="elsewhere", rpm=1500)
    assert verdict.intervals and "no network of the site" in verdict.reason


def test_moments_are_of_windows_that_no_member_trained_on(tmp_path):
    """On noise, a member is right only about the windows that it has seen."""
    random, rows = np.random.default_rng(0), []
    for number in range(24):
        np.save(tmp_path / f"{number}.npy", random.normal(size=(1024, 4)))
        rows.append(
            {"path": f"{number}.npy", "label": number % 2, "site": number // 8, "sample_rate": 99}
        )
    manifest = write_manifest(tmp_path / "m.csv", rows)
    grid = WiretappedGrid(simulated_nodes(manifest))
    grid.federate(run_config(tmp_path / "run", "exact", "stacker=logistic", "window=256"))
    run = fedfault.load(tmp_path / "run")
    assert run.evaluate(manifest).accuracy == 1 and run.metrics.stacking.stack < 0.7
    moments = [
        unpacked(r.content, LogitMoments) for r in grid.replies if carries(r.content, LogitMoments)
    ]
    total = LogitMoments.total(moments)
    means = total.totals[:, 0] / total.counts
    assert abs(means[0] - means[1]) < np.sqrt(total.products[0, 0, 0] / total.counts[0])


def test_a_deployed_site_sends_no_moments_of_few_windows(plants, tmp_path, tmp_path_factory):
    grid = WiretappedGrid(open_nodes(plants.history, tmp_path_factory.mktemp("policy")))
    grid.federate(run_config(tmp_path, "fedavg", "rounds=1", "stacker=true"))
    moments = [
        unpacked(r.content, LogitMoments) for r in grid.replies if carries(r.content, LogitMoments)
    ]
    assert len(moments) == 5 and not any(values.any() for each in moments for _, values in each)
    assert "too few windows of" in fedfault.load(tmp_path).metrics.stacking.reason


def test_an_anchors_own_recordings_can_train_the_meta_learner(half_blind, tmp_path):
    rows = [
        {**r, "site": "", "anchor": "lab"} if r["site"] == "site-0" else r
        for r in rows_of(half_blind[0])
    ]
    manifest = write_manifest(tmp_path / "m.csv", rows)
    settings = ['members=[{features="stats"}]', "window=256", "stack_from=anchor"]
    grid = WiretappedGrid(simulated_nodes(manifest, 1))
    grid.federate(run_config(tmp_path / "run", "exact", *settings))
    run = fedfault.load(tmp_path / "run")
    assert not any(carries(reply.content, LogitMoments) for reply in grid.replies)
    first = next(message for message in grid.messages if carries(message.content, Panel))
    assert (first.metadata.dst_node_id, len(run.metrics.sites)) == (104, 4)
    assert run.metrics.stacking.kept and run.evaluate(half_blind[1]).macro_f1 == 1
    with pytest.raises(InputError, match="needs an anchor whose own recordings"):
        fedfault.train(half_blind[0], tmp_path / "none", strategy="anchors", settings=settings[2:])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("members=[{window=64}]", "Member 2: all members share window"),
        ('members=[{featurs="stats"}]', "member 2: unknown key 'featurs'"),
        ('members=[{model="gru"}]', "Member 2: exact fits lda.*strategy=fedavg"),
        ("stack_from=anchor", "needs an anchor whose own recordings"),
        ("release=false", "Only a ring"),
        ('members=[{strategy="pooled"}]', "all members must be pooled"),
        ("stacker=xgbost", "'xgboost'"),
    ],
)
def test_bad_members_are_refused_at_once(plants, tmp_path, setting, message):
    with pytest.raises(InputError, match=message):
        fedfault.train(plants.history, tmp_path, settings=[setting])


def test_the_study_of_stackers(half_blind, tmp_path):
    options = {"settings": {"members": [{"features": "stats"}], "window": 256}, "seeds": 2}
    study = fedfault.study(
        "stackers",
        half_blind[0],
        tmp_path,
        strategy="exact",
        only=["logistic", "xgboost"],
        jobs=1,
        **options,
    )
    gains = study.document.sections[1].table.rows
    assert [(name, gain.mean > 0.3, kept) for name, gain, kept in gains] == [
        ("logistic", True, "2 of 2 seeds"),
        ("xgboost", True, "2 of 2 seeds"),
    ]
    assert not list(tmp_path.glob("runs/*"))
