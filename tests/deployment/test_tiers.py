"""The compose demo with anchors: every kind of strategy through the gateway, and nodes that die."""

import numpy as np
import pytest

import fedfault
from tests.deployment.hosts import Hosts, until
from tests.helpers import command, rows_of, weights_of

pytestmark = pytest.mark.deployment

RING = ("rounds=1", "local_epochs=2", "warm_up=false")
TIERS = ("model=mlp", "rounds=4", "stacker=none")
RECIPES = {"exact": (), "scaffold": ("rounds=2",), "ring": RING, "ring-channels": RING}


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """The runs go on side by side, as each mostly waits for the SuperNodes' polling."""
    with Hosts("anchors", tmp_path_factory.mktemp("tiers")) as hosts:
        hosts.start("submit")
        for name, settings in RECIPES.items():
            hosts.submit(name, name, *settings)
        yield hosts


def assert_same(deployed, here):
    assert (deployed.model.classes, deployed.model.plan) == (here.model.classes, here.model.plan)
    np.testing.assert_allclose(deployed.model.scaler.mean, here.model.scaler.mean, rtol=1e-9)
    np.testing.assert_allclose(weights_of(deployed), weights_of(here), atol=1e-4)
    assert deployed.model.temperature == here.model.temperature


@pytest.mark.parametrize("name", RECIPES)
def test_it_gives_the_in_process_model_and_every_site_has_it(hosts, name):
    here = hosts.simulated(name, name, *RECIPES[name])
    deployed = fedfault.watch(hosts.cloud, hosts.folder / name)
    assert_same(deployed, here)
    assert not deployed.metrics.left_out
    assert deployed.metrics.validation.confusion == here.metrics.validation.confusion
    assert (deployed.path / "report.html").is_file()
    clip = rows_of(hosts.manifest)[0]["path"]
    for site in (each.name for each in deployed.metrics.sites):
        kept = map(fedfault.load, (hosts.kits / site).glob("state/models/*/site-*"))
        [own] = [run for run in kept if run.metrics.strategy == name]
        assert own.predict(clip, site=site) == deployed.predict(clip, site=site)


def test_the_demo_leaves_a_report_of_a_migration(hosts):
    assert hosts.running["submit"].wait(400) == 0, hosts.log("submit")
    deployed = fedfault.load(hosts.folder / "run")
    # Masks keep the rows that arrive out of validation, by which the best member is chosen.
    assert_same(deployed, hosts.simulated("run", "anchors", *TIERS, "mask=sums"))
    moved = "plant-1 migrated from light-duty to heavy-duty."
    assert moved in hosts.log("submit") and moved in (deployed.path / "report.html").read_text()
    shown = command("status", hosts.cloud).stdout
    assert "Anchor heavy-duty: plant-1, plant-4, plant-5" in shown and "Round 4 of 4" in shown
    sealed = [
        e for e in fedfault.ledger(hosts.kits / "plant-2") if "anchor light-duty" in e.recipients
    ]
    assert len(sealed) >= 4


def test_an_anchor_is_killed_mid_round_and_the_run_finishes(hosts):
    out = hosts.submit("bereft", "anchors", "model=mlp", "rounds=2", "stacker=none")
    until(lambda: list(out.glob("checkpoints/*")))
    hosts.kill("heavy-duty")
    hosts.start("heavy-duty")  # signs its former self off, or the cloud would wait a minute
    run = fedfault.watch(hosts.cloud, out)
    assert len(run.metrics.rounds) == 2
    assert run.evaluate(hosts.manifest).macro_f1 > 0.5
    until(lambda: "heavy-duty" in hosts.online())
