import os
import re
import subprocess
import sysconfig

import numpy as np
import pytest

import fedfault
from fedfault import InputError
from fedfault.strategies.recipe import as_assignments
from tests.helpers import ROOT, WiretappedGrid, command, run_config, simulated_nodes, weights_of

FLOWER = "flwr.serverapp.strategy"
PAGE = (ROOT / "docs" / "extending.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workplace")
    fedfault.demo(folder / "fedfault-demo")
    for name, text in zip(["momentum.py", "tiny.py"], blocks("python"), strict=True):
        (folder / name).write_text(text)
    (folder / "private.toml").write_text(blocks("toml")[0])
    return folder


def test_the_documented_strategy_runs(workplace):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        ["bash", "-ec", blocks("sh")[0]],
        cwd=workplace,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"momentum:ServerMomentum +0\.[89]\d\d ±", done.stdout)
    assert fedfault.load(workplace / "mine").metrics.validation.macro_f1 > 0.8


@pytest.mark.parametrize(
    "options", ["--strategy fedavg --set model=tiny:Tiny", "--strategy private.toml"]
)
def test_the_documented_network_and_wrapper_run(workplace, tmp_path, options):
    data = workplace / "fedfault-demo" / "synthetic"
    arguments = [*options.split(), "--set", "rounds=10", "--set", "refit=true"]
    done = command("train", data / "history.csv", "--out", tmp_path, *arguments, cwd=workplace)
    assert done.returncode == 0, done.stderr
    scored = command("evaluate", tmp_path, data / "later.csv", cwd=workplace).stdout
    assert float(re.search(r"macro-F1 ([\d.]+),", scored)[1]) > 0.8


def test_fedmedian_gives_the_median(plants, tmp_path):
    sent = []

    def note(message, reply):
        if message.metadata.message_type == "train":
            sent.append(reply.content["arrays"]["parameters"].numpy())
        return reply

    config = run_config(tmp_path, f"{FLOWER}:FedMedian", "rounds=1")
    WiretappedGrid(simulated_nodes(plants.history), note).federate(config)
    np.testing.assert_array_equal(weights_of(fedfault.load(tmp_path)), np.median(sent, axis=0))


def test_sites_apply_the_mu_that_flowers_fedprox_only_sends(plants, tmp_path):
    def weights(name, strategy, *settings):
        options = {"strategy": strategy, "settings": ["rounds=2", *settings]}
        return weights_of(fedfault.train(plants.history, tmp_path / name, **options))

    flowers = weights("a", f"{FLOWER}:FedProx", "options.proximal_mu=2.0")
    np.testing.assert_array_equal(flowers, weights("b", "fedprox", "mu=2"))
    assert np.abs(flowers - weights("c", "fedavg")).max() > 1e-3


@pytest.mark.parametrize("kind", ["ServerSideFixed", "ClientSideFixed", "ClientSideAdaptive"])
def test_a_dp_wrapper_bounds_the_change(plants, tmp_path, kind):
    norm = "initial_clipping_norm" if "Adaptive" in kind else "clipping_norm"
    options = {"noise_multiplier": 1e-6, norm: 0.01, "num_sampled_clients": 5}
    settings = {
        "rounds": 1,
        "wrapper": f"{FLOWER}:DifferentialPrivacy{kind}Clipping",
        "wrapper_options": options,
    }
    grid = WiretappedGrid(simulated_nodes(plants.history))
    grid.federate(run_config(tmp_path, "fedavg", *as_assignments(settings)))
    start = next(m for m in grid.messages if m.metadata.message_type == "train").content["arrays"]
    change = weights_of(fedfault.load(tmp_path)) - start["parameters"].numpy()
    assert 0.001 < np.linalg.norm(change) <= 0.0101


def test_a_borrowed_strategy_resumes_only_if_it_remembers_nothing(plants, tmp_path):
    def train(name, strategy, rounds, *settings):
        options = {"settings": [f"rounds={rounds}", *settings], "resume": True}
        return fedfault.train(
            plants.history, tmp_path / name, strategy=f"{FLOWER}:{strategy}", **options
        )

    train("a", "FedMedian", 2, "options.fraction_train=0.6")
    resumed, whole = (train(name, "FedMedian", 3, "options.fraction_train=0.6") for name in "ab")
    np.testing.assert_array_equal(weights_of(resumed), weights_of(whole))
    train("c", "FedAvgM", 2, "options.server_momentum=0.9")
    with pytest.raises(InputError, match="cannot resume"):
        train("c", "FedAvgM", 3, "options.server_momentum=0.9")


@pytest.mark.parametrize(
    ("setting", "message"),
    [("options.min_train_nodes=9", "only 5 sites"), ("options.fraction=1", "does not take")],
)
def test_options_that_cannot_work_are_refused(plants, tmp_path, setting, message):
    with pytest.raises(InputError, match=message):
        fedfault.train(plants.history, tmp_path, strategy=f"{FLOWER}:FedMedian", settings=[setting])
