"""Edges and anchors that join, leave, die or are missing."""

import numpy as np
import pytest

import fedfault
from fedfault import InputError, RunError
from tests.federation.tiers import (
    HOMES,
    NORTH,
    QUICK,
    dying,
    is_order,
    tiers_by_round,
    topology,
)
from tests.helpers import (
    WiretappedGrid,
    deployed_nodes,
    rows_of,
    run_config,
    simulated_nodes,
    write_manifest,
)


class Changing(WiretappedGrid):
    """`away` has, for some nodes, the rounds after which they are not connected."""

    def __init__(self, nodes, away):
        super().__init__(nodes)
        self.away = away

    def get_node_ids(self):
        training = [m for m in self.messages if m.metadata.message_type == "train"]
        done = training[-1].content["config"]["server-round"] if training else 0
        return [node for node in super().get_node_ids() if done not in self.away.get(node, ())]


@pytest.mark.parametrize("recipe", ["anchors", "specialists"])
def test_a_round_that_was_cut_short_is_given_up_if_an_edge_has_gone(plants, tmp_path, recipe):
    def interrupt(message, reply):
        if is_order(message, 105, 2):
            raise KeyboardInterrupt
        return reply

    nodes = [*deployed_nodes(plants.history), {"anchor": "only"}]
    with pytest.raises(KeyboardInterrupt):
        WiretappedGrid(nodes, interrupt).federate(
            run_config(tmp_path, recipe, "rounds=3", "anchors=1", "stacker=none", sites=5)
        )
    WiretappedGrid(nodes[1:]).federate(run_config(tmp_path, "", sites=4, resume=True))
    absences = [(each.site, each.round) for each in fedfault.load(tmp_path).metrics.left_out]
    assert absences == [("only (anchor)", 2), ("plant-1", None), ("plant-2", None)]  # its block


@pytest.mark.parametrize("recipe", ["anchors anchors=1", "specialists"])
def test_a_model_that_no_anchor_aggregated_is_not_finished(plants, tmp_path, recipe):
    grid = WiretappedGrid(
        simulated_nodes(plants.history, 1 + (recipe == "specialists")), dying(105, 1)
    )
    with pytest.raises(RunError, match="untrained"):
        grid.federate(run_config(tmp_path, *recipe.split(), "rounds=1"))


def test_an_anchor_dies_its_edges_move_and_its_model_is_kept(plants, pinned, tmp_path):
    grid = WiretappedGrid(simulated_nodes(pinned, 2), dying(NORTH, 3))
    grid.federate(
        run_config(tmp_path, "anchors", "rounds=15", "within=scaffold", "keep_stack=always")
    )
    run, tiers = fedfault.load(tmp_path), tiers_by_round(tmp_path)
    assert topology(run) == {"North": ("lost", []), "South": ("active", sorted(HOMES))}
    assert [(e.round, e.kind) for e in run.metrics.events] == [
        (3, "lost"),
        (4, "moved"),
        (4, "moved"),
    ]
    [kept] = [each for each in run.model.classifier.members if each.name.startswith("North")]
    last = tiers[1].anchors["North"].arrays["parameters"]
    np.testing.assert_array_equal(kept.classifier.weights["parameters"], last)
    assert run.evaluate(plants.later).macro_f1 > 0.7
    page = fedfault.report(tmp_path).read_text()
    assert "plant-1 moved from North to South" in page and "Anchors lost during the run" in page


def test_with_no_anchor_left_the_run_stops_and_can_resume(plants, tmp_path):
    nodes = [{**n, "state": str(tmp_path / "sites")} for n in simulated_nodes(plants.history, 1)]
    with pytest.raises(RunError, match="No anchor is left"):
        WiretappedGrid(nodes, dying(105, 2)).federate(
            run_config(tmp_path, "anchors", "rounds=3", "anchors=1", *QUICK)
        )
    assert (
        topology(fedfault.train(plants.history, tmp_path, resume=True))["anchor-1"][0] == "active"
    )


def test_edges_and_anchors_join_and_leave_between_rounds(plants, tmp_path):
    nodes = [*deployed_nodes(plants.history), {"anchor": "first"}, {"anchor": "second"}]
    away = {101: {0, 1}, 106: {0, 1, 2}, 104: {4}, 100: {5, 6}}
    config = run_config(
        tmp_path, "anchors", "rounds=6", "anchors=1", "within=scaffold", *QUICK, sites=4
    )
    Changing(nodes, away).federate(config)
    run = fedfault.load(tmp_path)
    assert [(e.round, e.text) for e in run.metrics.events if e.kind != "moved"] == [
        (3, "plant-2 joined."),
        (4, "The anchor second joined."),
        (5, "plant-5 left."),
        (6, "plant-1 left."),
        (6, "plant-5 joined."),
    ]
    groups = [[m.edges for m in each.anchors.values()] for each in tiers_by_round(tmp_path)]
    assert [sum(map(len, each)) for each in groups] == [4, 4, 5, 5, 4, 4]
    assert sorted(map(len, groups[3])) == [2, 3]
    assert [site.name for site in run.metrics.sites] == sorted(HOMES)

    # Without the site that left, and under other node ids.
    config = run_config(tmp_path, "", "rounds=7", sites=4, resume=True)
    WiretappedGrid(nodes[:0:-1]).federate(config)
    assert len(fedfault.load(tmp_path).metrics.rounds) == 7


def test_a_newcomer_with_an_unknown_class_is_told_apart(plants, tmp_path):
    rows = [{**r, "label": "rub"} if r["site"] == "plant-5" else r for r in rows_of(plants.history)]
    nodes = [*deployed_nodes(write_manifest(tmp_path / "m.csv", rows)), {"anchor": "only"}]
    config = run_config(tmp_path / "run", "anchors", "rounds=3", "anchors=1", *QUICK, sites=4)
    Changing(nodes, {104: {0}}).federate(config)
    [event] = fedfault.load(tmp_path / "run").metrics.events
    assert event.text == "plant-5 could not join: the run has no class rub."


def test_a_run_that_lacks_its_anchors_says_so(plants, pinned, tmp_path):
    with pytest.raises(InputError, match=r"lacks 2 of 2 anchors\. Raise num-supernodes"):
        WiretappedGrid(simulated_nodes(plants.history)).federate(run_config(tmp_path, "anchors"))
    with pytest.raises(RunError, match="lacks the anchor South"):
        nodes = [*deployed_nodes(pinned), {"anchor": "NORTH"}]
        WiretappedGrid(nodes).federate(run_config(tmp_path, "anchors", "timeout=0.1"))


def test_a_site_cannot_name_two_anchors(pinned, tmp_path):
    rows = rows_of(pinned)
    rows[0]["anchor"] = "South"
    with pytest.raises(InputError, match="plant-1 name several anchors"):
        fedfault.train(write_manifest(tmp_path / "m.csv", rows), tmp_path / "r", strategy="anchors")
