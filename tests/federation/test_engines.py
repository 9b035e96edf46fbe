"""The same app on Ray and on real SuperNodes, all on loopback."""

import os
import re
import subprocess
import sysconfig
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

import fedfault
from fedfault.runtime.flower_processes import FlowerHost, free_port
from tests.helpers import ROOT, command, rows_of, run_config, weights_of, write_manifest

pytestmark = pytest.mark.engines

# SCAFFOLD is here because its sites keep state between messages.
RECIPES = {"scaffold": ["rounds=2"]}
RECIPES["anchors"] = ["rounds=1", "anchors=1", "stacker=none"]
RECIPES["ring"] = ["rounds=1", "local_epochs=2", "warm_up=false"]


@pytest.fixture(scope="module")
def two_sites(plants, tmp_path_factory):
    rows = [row for row in rows_of(plants.history) if row["site"] in ("plant-1", "plant-2")]
    return write_manifest(tmp_path_factory.mktemp("two") / "both.csv", rows)


@pytest.fixture(scope="module")
def deployment(two_sites, tmp_path_factory):
    """A SuperLink, and two SuperNodes with a manifest, a cache and a home each."""
    folder, port = tmp_path_factory.mktemp("deployment"), free_port()
    cloud = FlowerHost(folder / "cloud", port, {})
    with ExitStack() as running:
        running.enter_context(cloud.superlink())
        for site in ("plant-1", "plant-2"):
            host = FlowerHost(folder / site, port, {"FEDFAULT_CACHE": str(folder / site / "cache")})
            rows = [row for row in rows_of(two_sites) if row["site"] == site]
            manifest = write_manifest(folder / site / "manifest.csv", rows)
            options = ["--superlink", f"127.0.0.1:{port}", "--port", str(free_port())]
            options += ["--node-config", f'manifest="{manifest}"']
            running.enter_context(host.program("flower-supernode", "--insecure", *options))
        yield cloud


def assert_same_model(out, manifest, recipe, tmp_path):
    ours = fedfault.train(manifest, tmp_path / "local", strategy=recipe, settings=RECIPES[recipe])
    theirs = fedfault.load(out)
    assert (theirs.model.classes, theirs.model.plan) == (ours.model.classes, ours.model.plan)
    np.testing.assert_allclose(theirs.model.scaler.mean, ours.model.scaler.mean, rtol=1e-9)
    np.testing.assert_allclose(weights_of(theirs), weights_of(ours), atol=1e-4)


@pytest.mark.parametrize("recipe", ["scaffold"])  # tests/deployment has the others, much faster
def test_supernodes_give_the_in_process_model(deployment, two_sites, tmp_path, recipe):
    config = run_config(tmp_path / "run", recipe, "timeout=300", *RECIPES[recipe], sites=2)
    assert deployment.submit(ROOT, config) is None
    assert_same_model(tmp_path / "run", two_sites, recipe, tmp_path)
    assert (
        "plant-2"
        in command("report", tmp_path / "run").stdout + (tmp_path / "run/report.html").read_text()
    )


def test_a_failed_deployed_run_is_known_to_have_failed(deployment, tmp_path):
    failure = deployment.submit(ROOT, run_config(tmp_path / "run", "exact", "windw=64"))
    assert "Did you mean 'window'" in failure


@pytest.mark.parametrize("recipe", ["scaffold", "anchors", "ring"])
def test_ray_gives_the_in_process_model_and_leaves_nothing_running(plants, tmp_path, recipe):
    options = ["--strategy", recipe, "--engine", "ray", *(f"--set={s}" for s in RECIPES[recipe])]
    environment = {**os.environ, "STARTED_BY": str(tmp_path)}
    done = command("train", plants.history, "--out", tmp_path / "run", *options, env=environment)
    assert done.returncode == 0, done.stderr
    assert_same_model(tmp_path / "run", plants.history, recipe, tmp_path)
    environments = [process.info["environ"] or {} for process in psutil.process_iter(["environ"])]
    assert not any(each.get("STARTED_BY") == str(tmp_path) for each in environments)


def test_the_ray_engine_fails_when_the_run_fails(plants, tmp_path):
    rows = rows_of(plants.history)
    rows[20]["path"] = "absent.npz"
    manifest = write_manifest(tmp_path / "m.csv", rows)
    done = command("train", manifest, "--out", tmp_path / "run", "--engine", "ray")
    assert (done.returncode, "absent.npz: no such file" in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "run").exists()


def test_the_ray_engine_passes_on_the_clouds_refusal(plants, tmp_path):
    options = ["--engine", "ray", "--set", "features=raw"]
    done = command("train", plants.history, "--out", tmp_path / "run", *options)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
    assert "not to raw windows" in done.stderr


def test_the_documented_flwr_run_gives_the_in_process_model(tmp_path):
    demo = fedfault.demo(tmp_path / "fedfault-demo")
    script = re.search(
        r"```sh\n(.*?--simulation.*?)```", (ROOT / "docs/flower.md").read_text(), re.S
    )[1]
    script = script.replace("$PWD", str(tmp_path)).replace("9093", str(free_port()))
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    subprocess.run(
        ["bash", "-e"],
        input=script.encode(),
        cwd=ROOT,
        env={**os.environ, "PATH": path},
        check=True,
        timeout=600,
    )
    on_ray = fedfault.load(tmp_path / "flower-run")
    np.testing.assert_allclose(weights_of(on_ray), weights_of(demo.run), atol=1e-6)
    assert [site.alone for site in on_ray.metrics.sites] == [
        site.alone for site in demo.run.metrics.sites
    ]
    assert (on_ray.path / "report.html").is_file()
