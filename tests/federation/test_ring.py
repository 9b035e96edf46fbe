"""Posteriors passed from site to site."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from flwr.app import Error, Message
from hypothesis import given, settings
from hypothesis import strategies as st

import fedfault
from fedfault import InputError
from fedfault.errors import Refusal
from fedfault.models.bayesian.gaussians import Gaussians
from fedfault.models.bayesian.layers import Layers
from fedfault.strategies.payloads import carries, unpacked
from fedfault.strategies.rings.baton import Memory, Variances
from fedfault.strategies.rings.itinerary import order_of, warm_up_of
from fedfault.strategies.rings.ring_site import Leg, Passed, Reseal
from fedfault.strategies.sealing import Keys
from tests.helpers import (
    WiretappedGrid,
    command,
    rows_of,
    run_config,
    simulated_nodes,
    write_manifest,
)

CONJUGATE = "tests.federation.plugins:ConjugateRing"
QUICK = ("rounds=2", "local_epochs=3")


def conjugate_run(folder, windows, *assignments, meddle=lambda message, reply: reply):
    """The ring's weights, and those that pooling each subset of the sites would give."""
    rows, random = [], np.random.default_rng(0)
    for site, count in enumerate(windows):
        for label in "ab" if site % 2 else "abc"[site % 3 :][:2]:
            np.save(folder / f"{len(rows)}.npy", random.normal(site, size=32 * count))
            rows.append(
                {"path": f"{len(rows)}.npy", "label": label, "site": site, "sample_rate": 9}
            )
    recipe = folder / "recipe.toml"
    recipe.write_text(f'strategy = "{CONJUGATE}"\nmodel = "bayesian"\nfeatures = "stats"')
    nodes = simulated_nodes(write_manifest(folder / "m.csv", rows))
    fixed = ("window=32", "overlap=0", "holdout=0", "kl_weight=1")
    WiretappedGrid(nodes, meddle).federate(
        run_config(folder / "run", str(recipe), *fixed, *assignments)
    )
    model = fedfault.load(folder / "run").model

    def pooled(sites):
        files = [folder / row["path"] for row in rows if row["site"] in sites]
        means = np.concatenate([np.load(file).reshape(-1, 32).mean(1) for file in files])
        seen = (means - model.scaler.mean[0, 0]) / model.scaler.deviation[0, 0] + 1
        return pytest.approx((seen.sum() / (1 + len(seen)), 1 / (1 + len(seen))), rel=1e-4)

    return (model.classifier.weights.mean[0], model.classifier.weights.variance[0]), pooled


@settings(max_examples=12)
@given(st.permutations([2, 3, 5, 9]), st.integers(1, 4), st.sampled_from([0, 0.5]), st.booleans())
def test_a_conjugate_ring_reaches_the_pooled_posterior_in_any_order_after_any_laps(
    tmp_path_factory, windows, laps, damping, warm_up
):
    keys = (f"rounds={laps}", f"damping={damping}", f"warm_up={str(warm_up).lower()}")
    weights, pooled = conjugate_run(tmp_path_factory.mktemp("ring"), windows, *keys)
    assert weights == pooled(range(4))


def dead(*deaths):
    """Each death is a node, and the hops from and until which it fails."""
    hop = 0

    def meddle(message, reply):
        nonlocal hop
        hop = unpacked(message.content, Leg).hop if carries(message.content, Leg) else hop
        node = message.metadata.dst_node_id
        if any(node == who and start <= hop < stop for who, start, stop in deaths):
            return Message(Error(2, "it is unreachable"), reply_to=message)
        return reply

    return meddle


@pytest.mark.parametrize(
    ("laps", "deaths", "counted"),
    [
        (1, [(102, 1, 99)], [0, 1, 3]),
        (3, [(102, 3, 4)], [0, 1, 2, 3]),  # its first reply is lost after it has trained
        (3, [(102, 7, 99)], [0, 1, 2, 3]),  # what it gave in the first lap stays
        (1, [(102, 3, 99), (101, 3, 99)], [0, 3]),  # so does the site before it, with the posterior
        (2, [(102, 3, 4), (101, 3, 4)], [0, 1, 2, 3]),
        (1, [(100, 1, 99)], [1, 2, 3]),
    ],
)
def test_a_dead_site_is_skipped_and_no_data_counts_twice(tmp_path, laps, deaths, counted):
    weights, pooled = conjugate_run(tmp_path, [9, 5, 3, 2], f"rounds={laps}", meddle=dead(*deaths))
    assert weights == pooled(counted)
    assert "unreachable" in fedfault.load(tmp_path / "run").metrics.left_out[0].reason


def test_the_ring_starts_and_warms_up_as_the_paper_says():
    holdings = {"a": {"x": 90, "y": 9}, "b": {"x": 1, "y": 1, "z": 1}, "c": {"z": 5, "y": 2}}
    assert (order_of(holdings), warm_up_of(holdings, "b")) == (["b", "c", "a"], [])
    holdings["b"] = {"z": 1, "w": 1}
    assert (order_of(holdings), warm_up_of(holdings, "a")) == (["a", "b", "c"], ["a", "b", "c"])
    holdings["c"]["w"] = 3
    assert warm_up_of(holdings, "a") == ["a", "c"]


def wiretap(manifest, folder, *recipe):
    nodes = [{**node, "state": str(folder / "nodes")} for node in simulated_nodes(manifest)]
    grid = WiretappedGrid(nodes).federate(run_config(folder / "run", *recipe))
    values = [
        v for m in grid.messages + grid.replies for r in m.content.values() for v in r.values()
    ]
    seen = b"".join(getattr(v, "data", v) for v in values if not isinstance(v, int | float))
    memories = [Memory.from_bytes(file.read_bytes()) for file in folder.glob("nodes/*/v1-round-*")]
    return grid, seen, {memory.baton.hop: memory for memory in memories}


def test_ring_variance_sends_those_variances_and_nothing_else(plants, tmp_path):
    grid, _, memories = wiretap(
        plants.history, tmp_path, "ring-variance", *QUICK, "importance=published"
    )
    run = fedfault.load(tmp_path / "run")
    channels = [n for n, each in enumerate(run.metrics.bayesian.channels) if each.passed]
    layers = Layers(next(iter(run.model.classifier.networks.values())).architecture)
    positions = layers.of_channels(channels)
    keys = [Keys.kept_in(file) for file in tmp_path.glob("nodes/keys/*.json")]
    hops = [
        (m, r) for m, r in zip(grid.messages, grid.replies, strict=True) if carries(m.content, Leg)
    ]
    assert len(hops) == 10 and len(positions) == 32 * 5 * len(channels)
    for message, reply in hops:
        assert set(reply.content["config"]) == {"Passed", "Curve", "RoundCheck"}
        link, leg = unpacked(reply.content, Passed).link, unpacked(message.content, Leg)
        [recipient] = [each for each in keys if each.public() == leg.keys]
        sent = recipient.open(link.envelope, link.envelope.address, link.keys, Variances)
        memory = memories[leg.hop]
        np.testing.assert_allclose(sent.variance, memory.posterior.variance[positions], rtol=1e-6)
        assert link.envelope.ciphertext.size < sent.variance.nbytes + 250
        assert not memory.prior.mean.any()
        assert (np.delete(memory.prior.variance, positions) == 1).all()
        assert (memory.prior.variance[positions] != 1).all() == (leg.hop > 1)


def test_ring_channels_passes_under_a_tenth_of_the_rings_bytes(plants, ring_run, tmp_path):
    run = fedfault.train(plants.history, tmp_path, strategy="ring-channels", settings=QUICK)
    sizes = [[hop.bytes for hop in each.metrics.bayesian.hops] for each in (run, ring_run)]
    assert max(sizes[0]) < min(sizes[1]) / 10
    file = rows_of(plants.later)[0]["path"]
    chances = [
        run.predict(file, site=site)[0].probabilities["ball"]
        for site in run.model.classifier.networks
    ]
    assert len(set(chances)) == 5
    assert run.predict(file)[0].probabilities["ball"] == pytest.approx(np.mean(chances))


@pytest.mark.parametrize("recipe", ["ring", "ring-channels"])
def test_without_release_the_cloud_gets_no_weights_and_each_site_a_model(plants, tmp_path, recipe):
    grid, seen, memories = wiretap(plants.history, tmp_path, recipe, *QUICK, "release=false")
    seen += b"".join(f.read_bytes() for f in (tmp_path / "run").rglob("*") if f.is_file())
    for memory in memories.values():
        for _, values in memory.posterior.compact():
            assert values[:8].tobytes() not in seen and values[-8:].tobytes() not in seen
    assert not any(
        unpacked(m.content, Reseal).release for m in grid.messages if carries(m.content, Reseal)
    )
    assert "Which sensor says so" in fedfault.report(tmp_path / "run").read_text()
    with pytest.raises(InputError, match="release=false"):
        fedfault.predict(tmp_path / "run", plants.later)

    released = fedfault.train(plants.history, tmp_path / "open", strategy=recipe, settings=QUICK)
    [own], file = tmp_path.glob("nodes/models/*/site-plant-2"), rows_of(plants.later)[0]["path"]
    assert fedfault.predict(own, file) == released.predict(file, site="plant-2")


def test_a_posterior_opens_only_for_the_next_site(plants, tmp_path):
    grid, _, _ = wiretap(plants.history, tmp_path, "ring", "rounds=1", "local_epochs=1")
    link = next(
        unpacked(r.content, Passed).link for r in grid.replies if carries(r.content, Passed)
    )
    refused = 0
    for file in tmp_path.glob("nodes/keys/*.json"):
        try:
            Keys.kept_in(file).open(link.envelope, link.envelope.address, link.keys, Gaussians)
        except Refusal:
            refused += 1
    assert refused == 4


@pytest.fixture(scope="module")
def ring_run(plants, tmp_path_factory):
    out, quick = tmp_path_factory.mktemp("ring"), ["rounds=2", "local_epochs=25"]
    return fedfault.train(plants.history, out, strategy="ring", settings=quick)


def test_predict_gives_an_interval_per_class_without_torch(plants, ring_run):
    verdicts = json.loads(
        command("predict", ring_run.path, plants.later, "--format", "json").stdout
    )
    for verdict in verdicts:
        assert {k: v["mean"] for k, v in verdict["intervals"].items()} == verdict["probabilities"]
        assert all(0 <= v["low"] <= v["high"] <= 1 for v in verdict["intervals"].values())
    assert max(each["intervals"][each["label"]]["deviation"] for each in verdicts) > 0.02
    table = command("predict", ring_run.path, plants.later, "--format", "csv").stdout
    first = next(csv.DictReader(io.StringIO(table)))
    assert float(first["ball high"]) == pytest.approx(
        verdicts[0]["intervals"]["ball"]["high"], abs=1e-4
    )
    assert "95 % interval" in command("predict", ring_run.path, plants.later).stdout
    script = (
        "import sys, fedfault; fedfault.predict(*sys.argv[1:]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, ring_run.path, plants.later], check=True)


def test_the_report_shows_the_bayesian_findings(ring_run):
    page = (ring_run.path / "report.html").read_text()
    for words in ("AUC", "Intervals", "Accuracy by epoch", "Output layer: variances", "per hop"):
        assert words in page
    assert all(channel.name in page for channel in ring_run.model.plan.layout)


def test_fedag_averages_means_and_variances(plants, tmp_path):
    grid, _, _ = wiretap(plants.history, tmp_path, "fedag", "rounds=1")
    replies = [each.content for each in grid.replies if each.metadata.message_type == "train"]
    sent = np.array([each["arrays"]["parameters"].numpy().reshape(2, -1) for each in replies])
    weights = fedfault.load(tmp_path / "run").model.classifier.weights
    np.testing.assert_allclose(weights.mean, sent[:, 0].mean(0), atol=1e-5)
    np.testing.assert_allclose(weights.variance, np.exp(2 * sent[:, 1]).mean(0), rtol=1e-4)


def planted(folder, seed):
    """Eight channels of noise. The two faults are tones, in one of them."""
    random, rows = np.random.default_rng(seed), []
    channel = int(random.integers(8))
    for number in range(24):
        samples = random.normal(size=(2048, 8)) * random.lognormal(0, 0.1, 8)
        samples[:, channel] += 0.7 * np.sin(np.arange(2048) * (number % 3))
        np.save(folder / f"{number}.npy", samples)
        rows.append(
            {"path": f"{number}.npy", "label": number % 3, "site": number // 12, "sample_rate": 999}
        )
    return write_manifest(folder / "m.csv", rows), channel


def test_the_planted_channel_is_named(tmp_path_factory):
    hits = {"evidence": 0, "permutation": 0}
    for seed in range(10):
        folder = tmp_path_factory.mktemp("planted")
        manifest, channel = planted(folder, seed)
        quick = ["rounds=1", "window=256"]
        run = fedfault.train(
            manifest, folder / "run", strategy="ring-channels", settings=quick, seed=seed
        )
        channels = run.metrics.bayesian.channels
        assert channels[channel].passed
        for rule in hits:
            values = [getattr(each, rule) for each in channels]
            hits[rule] += values.pop(channel) > max(values)
    assert min(hits["evidence"], hits["permutation"]) >= 9


def test_the_study_deals_its_sites_and_draws_everything(plants, tmp_path):
    options = ["--set", "rounds=1", "--set", "local_epochs=4", "--seeds", "2", "--jobs", "1"]
    done = command("study", "bayesian", plants.history, "--out", tmp_path, *options)
    assert done.returncode == 0, done.stderr
    sites = [row["site"] for row in rows_of(tmp_path / "data" / "seed0-train.csv")]
    assert [sites.count(f"site-0{n}") / len(sites) for n in (1, 2, 3)] == pytest.approx(
        [0.5, 0.25, 0.25], abs=0.09
    )
    page = (tmp_path / "study.html").read_text()
    for words in ("ring-variance", "fedag", "ring-alone", "AUC", "site-03", "Output layer: means"):
        assert words in page
    assert "Missing" not in page and "Bytes per hop" in done.stdout
