"""A site's policy, roster and ledger."""

import sys

import pytest
from flwr.app import Message

import fedfault
from fedfault import InputError
from fedfault.clients.policy import Policy
from fedfault.strategies.delivery import Delivery
from fedfault.strategies.payloads import adding, unpacked
from tests.helpers import WiretappedGrid, command, deployed_nodes, run_config

pytestmark = pytest.mark.privacy


def nodes_with(plants, folder, policy):
    (folder / "policy.toml").write_text(policy)
    nodes = [n | {"state": str(folder / n["site"])} for n in deployed_nodes(plants.history)]
    nodes[2]["policy"] = str(folder / "policy.toml")
    return nodes


@pytest.mark.parametrize(
    ("policy", "recipe", "reason"),
    [
        ('strategies = ["exact"]', ["fedavg"], "not allow the strategy fedavg"),
        ('strategies = ["exact"]', ["exact", 'members=[{strategy="fedavg"}]'], "strategy fedavg"),
        ("", ["flwr.serverapp.strategy:FedMedian"], "not allow the plug-in flwr.serverapp"),
        ("min_windows = 10", ["exact", "min_windows=9"], "min_windows of at least 10, and not 9"),
        ("min_group = 3", ["exact", "min_group=2"], "min_group of at least 3, and not 2"),
        ('mask = "all"', ["fedavg", "mask=sums"], "demands mask=all, and not sums"),
    ],
)
def test_a_run_cannot_loosen_a_policy(plants, tmp_path, policy, recipe, reason):
    grid = WiretappedGrid(nodes_with(plants, tmp_path, policy))
    with pytest.raises(InputError, match=f"plant-3: its policy .*{reason}"):
        grid.federate(run_config(tmp_path / "run", *recipe))


def test_a_run_follows_the_strictest_policy_and_may_ask_for_more(plants, tmp_path):
    nodes = nodes_with(plants, tmp_path, 'min_group = 3\nmask = "all"')
    grid = WiretappedGrid(nodes).federate(run_config(tmp_path / "a", "fedavg", "rounds=1"))
    assert "WeightSums" in grid.replies[10].content["config"]
    with pytest.raises(InputError, match="masks need 3 sites with enough windows, and there are 0"):
        WiretappedGrid(nodes).federate(run_config(tmp_path / "b", "exact", "min_windows=100"))


def test_an_allowed_plug_in_runs(plants, tmp_path):
    path = "flwr.serverapp.strategy:FedMedian"
    (tmp_path / "policy.toml").write_text(f'plugins = ["{path}"]')
    nodes = deployed_nodes(plants.history, policy=str(tmp_path / "policy.toml"))
    WiretappedGrid(nodes).federate(run_config(tmp_path / "run", path, "rounds=1"))
    assert fedfault.load(tmp_path / "run").metrics.strategy == path


def test_a_plug_in_within_a_delivered_model_is_neither_imported_nor_kept(plants, tmp_path):
    nodes = nodes_with(plants, tmp_path, "")
    grid = WiretappedGrid(nodes).federate(run_config(tmp_path / "run", "fedavg", "rounds=1"))
    content = grid.messages[-5].content
    delivery = unpacked(content, Delivery)
    network = delivery.model.classifier
    named = network.architecture.model_copy(update={"name": "this:Zen"})
    model = delivery.model.model_copy(
        update={"classifier": network.model_copy(update={"architecture": named})}
    )
    reply = grid.deliver(
        Message(adding(content, delivery.model_copy(update={"model": model})), 100, "query.deliver")
    )
    assert "not allow the plug-in this:Zen" in reply.error.reason and "this" not in sys.modules


def test_a_mistyped_policy_is_named(tmp_path):
    for text, message in [
        ("by_nam = true", "Did you mean 'by_name'"),
        ('strategies = ["exakt"]', "'exact'"),
    ]:
        (tmp_path / "policy.toml").write_text(text)
        with pytest.raises(InputError, match=message):
            Policy.read(tmp_path / "policy.toml")


def test_the_ledger_holds_every_reply_before_the_cloud_has_it(plants, tmp_path):
    def check(message, reply):
        if message.metadata.dst_node_id == 100:
            *_, last = fedfault.ledger(tmp_path / "plant-1")
            assert last.hash == reply.content.object_id
            hashes.append(last.hash)
        return reply

    hashes = []
    WiretappedGrid(nodes_with(plants, tmp_path, ""), check).federate(run_config(tmp_path / "run"))
    entries = list(fedfault.ledger(tmp_path / "plant-1"))
    assert [entry.hash for entry in entries] == hashes
    assert [entry.purpose for entry in entries] == [
        "offer",
        "census",
        "train",
        "evaluate",
        "deliver",
    ]
    assert entries[2].shapes["Masked"] == [[4, 6 + 6 * 192 + 192 * 192]]
    assert (
        sum(e.bytes for e in entries)
        == fedfault.load(tmp_path / "run").metrics.sites[0].traffic.sent
    )
    assert hashes[2][:16] in command("ledger", tmp_path / "plant-1").stdout


def test_nothing_leaves_a_site_that_cannot_write_its_ledger(plants, tmp_path):
    (tmp_path / "plant-1/ledger.jsonl").mkdir(parents=True)
    grid = WiretappedGrid(nodes_with(plants, tmp_path, ""))
    with pytest.raises(fedfault.RunError, match="cannot write its ledger"):
        grid.federate(run_config(tmp_path / "run"))
    assert grid.replies[0].has_error()
