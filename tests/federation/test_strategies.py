"""The contract that every strategy keeps."""

import numpy as np
import pytest
from flwr.app import Array, ConfigRecord, Error, Message
from flwr.serverapp.strategy import Strategy

import fedfault
from fedfault import InputError, RunError
from fedfault.parallel import one_blas_thread
from fedfault.servers.rounds import Checkpoint
from fedfault.strategies import BAYESIAN_STRATEGIES, OPTIMISERS, STRATEGIES
from fedfault.strategies.recipe import shipped_recipes
from tests.helpers import (
    WiretappedGrid,
    deployed_nodes,
    findings,
    is_round,
    run_config,
    simulated_nodes,
    weights_of,
)

NORMED = "model=tests.federation.plugins:Normed"


def nodes_for(name, manifest):
    nodes = simulated_nodes(manifest, anchors=2 * STRATEGIES[name].uses_anchors)
    return [{**nodes[0], "num-partitions": 1}] if name == "pooled" else nodes


def test_every_strategy_has_a_commented_recipe():
    assert set(shipped_recipes()) == {"default", "paper-a", "paper-b", *STRATEGIES}
    assert all(path.read_text().startswith("# ") for path in shipped_recipes().values())


@pytest.mark.parametrize("name", STRATEGIES)
def test_it_is_a_flower_strategy_that_learns_and_reports(plants, tmp_path, name):
    assert issubclass(STRATEGIES[name], Strategy)
    quick = {"rounds": 2, "local_epochs": 25} if name.startswith("ring") else {"rounds": 15}
    quick = {} if name == "fedag" else quick
    run = fedfault.train(plants.history, tmp_path, strategy=name, settings=quick)
    score = run.evaluate(plants.later).macro_f1
    assert 0.25 < score < 0.55 if name == "local" or name.startswith("ring-") else score > 0.7
    assert (run.path / "report.html").stat().st_size > 5000


@pytest.mark.parametrize("name", STRATEGIES)
def test_it_resumes_to_the_same_model_after_replies_were_lost(plants, tmp_path, name):
    one_round = name in ("exact", "blend")
    settings = ["rounds=4"] if one_round else ["rounds=4", "participation=0.6", NORMED]
    settings = [*settings[:2], "within=fedadam"] if name == "specialists" else settings
    settings += ["within=scaffold", "merge_every=3"] if name == "anchors" else []
    settings = ["rounds=4", "local_epochs=2"] if name in BAYESIAN_STRATEGIES else settings
    whole = fedfault.train(plants.history, tmp_path / "whole", strategy=name, settings=settings)

    def interrupt(message, reply):  # after the site has trained, and saved its state
        if is_round(message, 1 if one_round else 13 if name.startswith("ring") else 3):
            raise KeyboardInterrupt
        return reply

    nodes = [
        {**each, "state": str(tmp_path / "cut/sites")} for each in nodes_for(name, plants.history)
    ]
    with pytest.raises(KeyboardInterrupt):
        WiretappedGrid(nodes, interrupt).federate(run_config(tmp_path / "cut", name, *settings))
    moved = (tmp_path / "cut").rename(tmp_path / "moved")
    resumed = fedfault.train(plants.history, moved, resume=True)
    np.testing.assert_array_equal(weights_of(resumed), weights_of(whole))
    assert findings(resumed) == findings(whole)


@pytest.mark.parametrize("name", ["exact", *OPTIMISERS])
def test_flowers_own_loop_can_drive_it(plants, tmp_path, name):
    run = fedfault.train(plants.history, tmp_path, strategy=name, settings={"rounds": 2})
    opening = Checkpoint.from_bytes(run.folder.checkpoints()[-1].read_bytes()).opening
    grid, strategy = (
        WiretappedGrid(simulated_nodes(plants.history)),
        STRATEGIES[name](opening.briefing),
    )
    strategy.sites = dict(zip(grid.get_node_ids(), opening.sites, strict=True))
    result = strategy.start(grid, strategy.initial_arrays(), strategy.rounds)
    with one_blas_thread():
        assert strategy.classifier(result.arrays).to_bytes() == run.model.classifier.to_bytes()
    assert (
        result.evaluate_metrics_clientapp[strategy.rounds]["macro_f1"]
        == run.metrics.rounds[-1].macro_f1
    )


def with_parameters(change):
    def spoil(message, reply):
        arrays = reply.content["arrays"]
        arrays["parameters"] = Array(change(arrays["parameters"].numpy()))
        return reply

    return spoil


def without_metrics(message, reply):
    del reply.content["metrics"]
    return reply


FAULTS = {
    "NaN": with_parameters(lambda values: np.where(np.arange(len(values)) == 7, np.nan, values)),
    "wrong shapes": with_parameters(lambda values: values[:-1]),
    "malformed": without_metrics,
    "out of memory": lambda message, reply: Message(Error(1, "out of memory"), reply_to=message),
}


def spoiling(fault, nodes):
    def meddle(message, reply):
        hit = message.metadata.message_type == "train" and is_round(message, 2)
        return (
            FAULTS[fault](message, reply)
            if hit and message.metadata.dst_node_id in nodes
            else reply
        )

    return meddle


@pytest.mark.parametrize("name", OPTIMISERS)
def test_a_bad_reply_is_left_out_and_named(plants, tmp_path, name, caplog):
    models = []
    for fault in FAULTS:
        grid = WiretappedGrid(simulated_nodes(plants.history), spoiling(fault, {101}))
        grid.federate(run_config(tmp_path / fault, name, "rounds=3", "model=mlp"))
        run = fedfault.load(tmp_path / fault)
        [absence] = run.metrics.left_out
        assert (absence.site, absence.round, fault in absence.reason) == ("plant-2", 2, True)
        models.append(weights_of(run))
    assert np.isfinite(models).all() and (models == models[0]).all()
    assert "Left plant-2 out of round 2" in caplog.text
    assert "plant-2 was left out of round 2" in fedfault.report(run.path).read_text()


def test_below_the_quorum_the_run_stops_and_can_resume(plants, tmp_path):
    grid = WiretappedGrid(simulated_nodes(plants.history), spoiling("NaN", {100, 101, 102}))
    with pytest.raises(RunError, match=r"Only 2 of 5 sites.*plant-3: its reply holds NaN"):
        grid.federate(run_config(tmp_path, "fedavg", "rounds=3"))
    assert fedfault.train(plants.history, tmp_path, resume=True).metrics.left_out == []


def test_a_silent_site_is_left_out_after_the_timeout(plants, tmp_path):
    class Losing(WiretappedGrid):
        def pull_messages(self, message_ids):
            replies = super().pull_messages(message_ids)
            asked = [r for r in replies if r.metadata.message_type.startswith("query")]
            return asked or [reply for reply in replies if reply.metadata.src_node_id != 104]

    Losing(simulated_nodes(plants.history)).federate(
        run_config(tmp_path, "fedavg", "rounds=1", "timeout=0.1")
    )
    absences = fedfault.load(tmp_path).metrics.left_out
    assert [(each.site, each.round) for each in absences] == [("plant-5", 1), ("plant-5", None)]


def test_exact_needs_every_site(plants, tmp_path):
    def spoil(message, reply):
        if message.metadata.message_type == "train" and message.metadata.dst_node_id == 101:
            reply.content["config"] = ConfigRecord({"ClassSums": b"cut short"})
        return reply

    with pytest.raises(RunError, match="plant-2: its reply is malformed"):
        WiretappedGrid(simulated_nodes(plants.history), spoil).federate(run_config(tmp_path))


@pytest.mark.parametrize("name", OPTIMISERS)
def test_buffers_are_averaged_and_never_stepped(plants, tmp_path, name):
    grid = WiretappedGrid(simulated_nodes(plants.history))
    grid.federate(run_config(tmp_path, name, "rounds=3", NORMED, "server_learning_rate=0.9"))
    last = [reply.content for reply in grid.replies if reply.metadata.message_type == "train"][-5:]
    weights = fedfault.load(tmp_path).model.classifier.weights
    sent = [content["arrays"]["buffers"].numpy() for content in last]
    expected = np.average(sent, 0, [content["metrics"]["num-examples"] for content in last])
    np.testing.assert_allclose(weights["buffers"], expected, rtol=1e-5, atol=1e-6)
    assert (weights["buffers"][4:] > 0).all()  # the running variances
    state = Checkpoint.from_bytes(max(tmp_path.glob("checkpoints/*")).read_bytes()).state
    assert all(
        state[key].shape == weights["parameters"].shape for key in state.keys() - {"accepted"}
    )


def test_participation_asks_a_seeded_share_of_the_sites(plants, tmp_path):
    grid = WiretappedGrid(simulated_nodes(plants.history))
    grid.federate(run_config(tmp_path, "fedavg", "rounds=8", "participation=0.4", "model=mlp"))
    training = [message for message in grid.messages if message.metadata.message_type == "train"]
    asked = [{m.metadata.dst_node_id for m in training if is_round(m, n)} for n in range(1, 9)]
    assert {len(each) for each in asked} == {2}
    assert set().union(*asked) == set(grid.get_node_ids())


def test_lost_site_state_is_an_error_and_no_fresh_start(plants, tmp_path):
    fedfault.train(plants.history, tmp_path, strategy="scaffold", settings={"rounds": 2})
    for file in tmp_path.glob("sites/*/*"):
        file.unlink()
    with pytest.raises(InputError, match="state is missing"):
        fedfault.train(plants.history, tmp_path, settings={"rounds": 3}, resume=True)


@pytest.mark.parametrize("name", ["local", "pooled"])
def test_baselines_are_refused_in_a_deployment(plants, tmp_path, name):
    grid = WiretappedGrid(deployed_nodes(plants.history))
    with pytest.raises(InputError, match="simulation only"):
        grid.federate(run_config(tmp_path, name))
    assert {message.metadata.message_type for message in grid.messages} == {"query.offer"}
