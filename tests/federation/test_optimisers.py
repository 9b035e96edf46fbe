"""Each optimiser on quadratics, through the real app, against values worked out from its paper."""

import numpy as np
import pytest
from flwr.app import Error, Message

import fedfault
from fedfault.servers.rounds import Checkpoint
from fedfault.signals.cache import key_of
from fedfault.strategies.recipe import as_assignments
from fedfault.strategies.scaffold import SiteVariate
from tests.helpers import (
    WiretappedGrid,
    is_round,
    run_config,
    simulated_nodes,
    weights_of,
    write_manifest,
)

# Sites as "curvature,optimum" and their steps an epoch, which their windows are in proportion to.
UNEQUAL = {"1,1": 1, "2,-2": 3}
BASE = {
    "model": "tests.federation.plugins:Point",
    "features": "stats",
    "window": 32,
    "overlap": 0,
    "holdout": 0,
    "batch_size": 2,
    "local_epochs": 1,
    "learning_rate": 0.1,
    "max_gradient_norm": 1e6,
    "server_learning_rate": 1,
}


@pytest.fixture
def solve(tmp_path_factory):
    """Runs an optimiser, and gives w after each round."""

    def run(name, sites, meddle=lambda message, reply: reply, **settings):
        folder, rows = tmp_path_factory.mktemp(name), []
        for site, steps in sites.items():
            for label in "ab":
                file = folder / f"{len(rows)}.npy"
                np.save(file, np.random.default_rng(len(rows)).normal(size=32 * steps))
                rows.append({"path": file, "label": label, "site": site, "sample_rate": 100})
        nodes = simulated_nodes(write_manifest(folder / "m.csv", rows))
        run.state = folder / "state"
        strategy = f"tests.federation.plugins:{name.title()}"
        config = run_config(folder / "run", strategy, *as_assignments(BASE | settings))
        WiretappedGrid([{**node, "state": str(run.state)} for node in nodes], meddle).federate(
            config
        )
        files = sorted(folder.glob("run/checkpoints/*"))
        run.checkpoints = [Checkpoint.from_bytes(file.read_bytes()) for file in files]
        return [each.arrays["parameters"].item() for each in run.checkpoints]

    return run


# From w = 0 the first site reaches 0.1 in one step, and the second -0.4, -0.72, -0.976 in three.
MEAN = 0.25 * 0.1 + 0.75 * -0.976


def test_fedavg(solve):
    assert solve("fedavg", UNEQUAL, rounds=1) == pytest.approx([MEAN])


def test_fedprox(solve):
    # With mu = 1 the second site goes -0.4, -0.68, -0.876; the first's one step feels no pull.
    assert solve("fedprox", UNEQUAL, rounds=1, mu=1) == pytest.approx([0.25 * 0.1 - 0.75 * 0.876])


def test_fednova(solve):
    expected = (0.25 * 1 + 0.75 * 3) * (0.25 * 0.1 / 1 + 0.75 * -0.976 / 3)
    assert solve("fednova", UNEQUAL, rounds=1) == pytest.approx([expected])


def test_fednova_counts_momentum_and_not_the_updates_norm(solve):
    # With momentum 0.5 the velocities are 4, 5.2, 4.76, and the gradients weigh 1.75 + 1.5 + 1.
    expected = (0.25 * 1 + 0.75 * 4.25) * (0.25 * 0.1 / 1 + 0.75 * -1.396 / 4.25)
    assert solve("fednova", UNEQUAL, rounds=1, momentum=0.5) == pytest.approx([expected])


@pytest.mark.parametrize("name", ["fedadam", "fedyogi"])
def test_fedadam_and_fedyogi(solve, name):
    w, m, v, expected = 0, 0, 0.5**2, []
    for _ in range(6):
        change = 0.25 * 0.1 * (1 - w) + 0.75 * (1 - 0.8**3) * (-2 - w)
        m = 0.6 * m + 0.4 * change
        v = (
            0.7 * v + 0.3 * change**2
            if name == "fedadam"
            else v - 0.3 * change**2 * np.sign(v - change**2)
        )
        w += 0.8 * m / (v**0.5 + 0.5)
        expected.append(w)
    settings = {"server_learning_rate": 0.8, "beta1": 0.6, "beta2": 0.7, "tau": 0.5}
    assert solve(name, UNEQUAL, rounds=6, **settings) == pytest.approx(expected, rel=1e-5)


def test_scaffold(solve):
    x = (0.1 - 0.976) / 2  # the variates start at zero, so the first round is a plain mean
    c1, c2 = -0.1 / (1 * 0.1), 0.976 / (3 * 0.1)  # each by the site's own steps
    c = (c1 + c2) / 2
    y1, y2 = x - 0.1 * ((x - 1) - c1 + c), x
    for _ in range(3):
        y2 -= 0.1 * (2 * (y2 + 2) - c2 + c)
    assert solve("scaffold", UNEQUAL, rounds=2) == pytest.approx([x, (y1 + y2) / 2])
    assert solve.checkpoints[0].state["variate"] == pytest.approx([c])


CURVED = {"1,4": 5, "4,-1": 5, "2,3": 5, "0.5,-4": 5}
OPTIMUM = (1 * 4 + 4 * -1 + 2 * 3 + 0.5 * -4) / 7.5


@pytest.mark.parametrize("participation", [1, 0.5])
def test_scaffold_reaches_the_optimum_where_fedavg_does_not(solve, participation):
    settings = {"rounds": 60, "participation": participation}
    assert solve("scaffold", CURVED, **settings)[-1] == pytest.approx(OPTIMUM, abs=1e-3)
    assert abs(solve("fedavg", CURVED, **settings)[-1] - OPTIMUM) > 0.1


def test_fednova_removes_the_bias_of_unequal_steps(solve):
    sites, settings = {"1,4": 2, "1,-4": 6}, {"rounds": 150, "learning_rate": 0.01}
    assert solve("fednova", sites, **settings)[-1] == pytest.approx(0.25 * 4 - 0.75 * 4, abs=0.05)
    assert solve("fedavg", sites, **settings)[-1] == pytest.approx(0.1 * 4 - 0.9 * 4, abs=0.05)


def test_scaffolds_variate_stays_the_sites_mean_through_absence_and_lost_replies(solve):
    def lose_some(message, reply):
        lost = message.metadata.dst_node_id == 101 and any(is_round(message, n) for n in (2, 3, 7))
        return Message(Error(1, "lost"), reply_to=message) if lost else reply

    solve("scaffold", CURVED, lose_some, rounds=7, participation=0.75)
    last = solve.checkpoints[-1]
    assert len(last.left_out) >= 2
    variates = []
    for site, accepted in zip(last.opening.sites, last.state["accepted"], strict=True):
        [file] = solve.state.glob(f"{key_of(last.opening.briefing.run_id, site)}/*{accepted:05}.*")
        variates.append(SiteVariate.from_bytes(file.read_bytes()).values)
        assert len(list(file.parent.iterdir())) <= 5
    assert last.state["variate"] == pytest.approx(np.mean(variates), abs=1e-5)


def test_sites_may_draw_unequal_epochs(solve):
    steps = set()

    def note(message, reply):
        if message.metadata.message_type == "train":
            steps.add(reply.content["metrics"]["steps"])
        return reply

    solve("fednova", CURVED, note, rounds=5, local_epochs=3, min_local_epochs=1)
    assert steps == {5, 10, 15}


@pytest.mark.parametrize(("name", "settings"), [("fedprox", {"mu": 0}), ("fednova", {})])
def test_fedprox_without_a_pull_and_fednova_with_equal_steps_are_fedavg(
    plants, tmp_path, name, settings
):
    runs = [
        fedfault.train(
            plants.history,
            tmp_path / each,
            strategy=each,
            settings={"rounds": 3, "model": "mlp", **settings},
        )
        for each in (name, "fedavg")
    ]
    np.testing.assert_allclose(*map(weights_of, runs), atol=1e-6)
