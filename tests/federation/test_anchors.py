"""Cloud, anchors and edges."""

import numpy as np
import pytest
from flwr.app import Error, Message

import fedfault
from fedfault import InputError, RunError
from fedfault.errors import Refusal
from fedfault.servers.rounds import Checkpoint
from fedfault.strategies import OPTIMISERS
from fedfault.strategies.payloads import Briefing, carries, carrying, unpacked
from fedfault.strategies.sealing import Keys
from fedfault.strategies.tiers.aggregation import Aggregate, Order, SealedUpdate
from fedfault.strategies.tiers.anchor_models import Tiers
from fedfault.strategies.tiers.tiered import Enrolment, Envelopes
from tests.helpers import (
    WiretappedGrid,
    deployed_nodes,
    is_round,
    rows_of,
    run_config,
    simulated_nodes,
    weights_of,
    write_manifest,
)

QUICK = ("model=mlp", "stacker=none")
HOMES = {"plant-1": "North", "plant-2": "north", "plant-3": "South", "plant-4": "South"}
HOMES["plant-5"] = "South"
NORTH, SOUTH = 105, 106  # their nodes


@pytest.fixture(scope="module")
def pinned(plants, tmp_path_factory):
    rows = [{**row, "anchor": HOMES[row["site"]]} for row in rows_of(plants.history)]
    return write_manifest(tmp_path_factory.mktemp("pinned") / "m.csv", rows)


def tiers_by_round(folder):
    files = sorted(folder.glob("checkpoints/*"))
    return [Tiers.from_array(Checkpoint.from_bytes(f.read_bytes()).arrays["tiers"]) for f in files]


def topology(run):
    return {each.name: (each.status, list(each.edges)) for each in run.metrics.anchors}


def is_order(message, node, number):
    here = (message.metadata.message_type, message.metadata.dst_node_id) == (
        "query.aggregate",
        node,
    )
    return here and unpacked(message.content, Order).task.round == number


def dying(node, number):
    def meddle(message, reply):
        dead = is_order(message, node, number)
        return Message(Error(2, "it is unreachable"), reply_to=message) if dead else reply

    return meddle


class Changing(WiretappedGrid):
    """`away` has, for some nodes, the rounds after which they are not connected."""

    def __init__(self, nodes, away):
        super().__init__(nodes)
        self.away = away

    def get_node_ids(self):
        training = [m for m in self.messages if m.metadata.message_type == "train"]
        done = training[-1].content["config"]["server-round"] if training else 0
        return [node for node in super().get_node_ids() if done not in self.away.get(node, ())]


def test_merging_every_round_is_flat_fedavg(plants, tmp_path):
    flat = fedfault.train(
        plants.history, tmp_path / "flat", strategy="fedavg", settings=["rounds=4", *QUICK]
    )
    settings = ["rounds=4", "merge_every=1", *QUICK]
    run = fedfault.train(plants.history, tmp_path / "tiers", strategy="anchors", settings=settings)
    assert [each.status for each in run.metrics.anchors] == ["active", "active"]
    merged = tiers_by_round(run.path)[-1].merged["parameters"]
    np.testing.assert_allclose(merged, weights_of(flat), atol=1e-6)


@pytest.mark.parametrize("name", OPTIMISERS)
def test_an_anchor_runs_its_optimiser_as_the_cloud_would(plants, tmp_path, name):
    settings = ["rounds=3", *QUICK]
    flat = fedfault.train(plants.history, tmp_path / "flat", strategy=name, settings=settings)
    settings += [f"within={name}", "anchors=1"]
    run = fedfault.train(plants.history, tmp_path / "tiers", strategy="anchors", settings=settings)
    np.testing.assert_allclose(weights_of(run), weights_of(flat), atol=1e-6)


def test_anchors_merge_when_it_is_due_and_follow_the_manifest(pinned, tmp_path):
    grid = WiretappedGrid(simulated_nodes(pinned, 2))
    grid.federate(run_config(tmp_path, "anchors", "rounds=5", "merge_every=2", *QUICK))
    for number, apart in enumerate([False, True, False, True, False], 1):
        sent = [
            m.content["arrays"]["parameters"].data for m in grid.messages if is_round(m, number)
        ]
        assert sent[0] == sent[1] and sent[2] == sent[4] and (sent[0] != sent[2]) == apart
    assert topology(fedfault.load(tmp_path)) == {
        "North": ("active", ["plant-1", "plant-2"]),
        "South": ("active", ["plant-3", "plant-4", "plant-5"]),
    }


@pytest.mark.parametrize("meddle", [dying(0, 0), dying(NORTH, 1)])
def test_exact_within_anchors_is_exact_even_if_one_dies(pinned, exact_run, tmp_path, meddle):
    grid = WiretappedGrid(simulated_nodes(pinned, 2), meddle)
    grid.federate(run_config(tmp_path, "anchors", "within=exact", "stacker=none"))
    np.testing.assert_allclose(
        weights_of(fedfault.load(tmp_path)), weights_of(exact_run), atol=1e-7
    )
    orders = [unpacked(m.content, Order) for m in grid.messages if carries(m.content, Order)]
    assert {len(each.task.group) for each in orders} == {2, 3}  # no total over a changed group


@pytest.mark.parametrize(
    "recipe", ["anchors within=scaffold", "anchors within=exact", "specialists"]
)
def test_the_cloud_cannot_open_an_update_with_all_that_it_relayed(pinned, tmp_path, recipe):
    nodes = [{**node, "state": str(tmp_path / "nodes")} for node in simulated_nodes(pinned, 2)]
    grid = WiretappedGrid(nodes).federate(run_config(tmp_path / "run", *recipe.split(), "rounds=2"))
    seen = b"".join(file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file())
    for record in (r for each in grid.messages + grid.replies for r in each.content.values()):
        seen += b"".join(getattr(v, "data", v) for v in record.values() if not isinstance(v, int))
    private = [Keys.kept_in(file) for file in tmp_path.glob("nodes/keys/*.json")]
    public = {
        reply.metadata.src_node_id: unpacked(reply.content, Enrolment).keys
        for reply in grid.replies
        if carries(reply.content, Enrolment)
    }
    assert len(private) == 7
    for secret in (each for keys in private for each in (keys.sealing, keys.signing)):
        assert secret.encode() not in seen and bytes.fromhex(secret) not in seen

    reply = next(each for each in grid.replies if each.metadata.message_type == "train")
    envelope, sender = unpacked(reply.content, Envelopes).by_anchor["North"], public[100]
    [owner] = [keys for keys in private if keys.public() == public[NORTH]]
    update = owner.open(envelope, envelope.address, sender, SealedUpdate)
    for values in (*update.arrays.values(), *update.payloads.values()):
        middle = len(values) // 2
        assert values[middle : middle + 32].tobytes() not in seen
    # Nor does it help to try each key that it has seen, or another node's own.
    guesses = [Keys(**dict(keys)) for keys in public.values()] + [k for k in private if k != owner]
    for keys in guesses:
        with pytest.raises(Refusal):
            keys.open(envelope, envelope.address, sender, SealedUpdate)


def tampered(envelopes, others):
    flipped = envelopes["plant-3"].ciphertext ^ np.uint8(1)
    return envelopes["plant-3"].model_copy(update={"ciphertext": flipped})


SWAPS = {
    "was altered": tampered,
    "another round": lambda envelopes, others: others[1].envelopes["plant-3"],
    "another sender": lambda envelopes, others: envelopes["plant-4"],
    "another purpose": lambda envelopes, others: others[2].envelopes["plant-1"],  # North's
}


class Rewriting(WiretappedGrid):
    """A cloud that changes the order to South in round 2."""

    def __init__(self, nodes, rewrite):
        super().__init__(nodes)
        self.rewrite = rewrite

    def deliver(self, message):
        if is_order(message, SOUTH, 2):
            others = [
                unpacked(m.content, Order) for m in self.messages if carries(m.content, Order)
            ]
            order = unpacked(message.content, Order)
            changed = order.model_copy(update={"envelopes": self.rewrite(order.envelopes, others)})
            message.content = carrying(unpacked(message.content, Briefing), changed)
        return super().deliver(message)


@pytest.mark.parametrize("why", SWAPS)
def test_a_tampered_replayed_or_misaddressed_update_is_refused(pinned, tmp_path, why):
    def rewrite(envelopes, others):
        return envelopes | {"plant-3": SWAPS[why](envelopes, others)}

    Rewriting(simulated_nodes(pinned, 2), rewrite).federate(
        run_config(tmp_path, "anchors", "rounds=2", *QUICK)
    )
    [absence] = fedfault.load(tmp_path).metrics.left_out
    assert (absence.site, absence.round, why in absence.reason) == ("plant-3", 2, True)


def test_an_anchor_refuses_a_group_below_the_minimum(pinned, tmp_path):
    grid = Rewriting(simulated_nodes(pinned, 2), lambda sealed, _: {"plant-3": sealed["plant-3"]})
    grid.federate(run_config(tmp_path, "anchors", "rounds=2", *QUICK))
    answer = [
        unpacked(r.content, Aggregate) for r in grid.replies if carries(r.content, Aggregate)
    ][-1]
    assert (answer.refusal, answer.arrays) == ("it needs 2 sound updates, and got 1", {})
    assert [each.site for each in fedfault.load(tmp_path).metrics.left_out] == ["South (anchor)"]


def test_an_anchors_own_minimum_outranks_the_runs(pinned, tmp_path):
    nodes = simulated_nodes(pinned, 2)
    nodes[-2:] = [{**node, "min-group": 4} for node in nodes[-2:]]
    WiretappedGrid(nodes).federate(run_config(tmp_path / "a", "anchors", "rounds=1", *QUICK))
    assert sorted(len(edges) for _, edges in topology(fedfault.load(tmp_path / "a")).values()) == [
        0,
        5,
    ]

    def unheeded(message, reply):
        if message.metadata.message_type == "query.keys":
            reply.content = carrying(Enrolment(keys=unpacked(reply.content, Enrolment).keys))
        return reply

    with pytest.raises(RunError, match="North: it needs 4 sound updates, and got 2"):
        WiretappedGrid(nodes, unheeded).federate(
            run_config(tmp_path / "b", "anchors", "rounds=1", *QUICK)
        )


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


def test_an_anchor_aggregates_a_round_once(pinned, tmp_path):
    grid = WiretappedGrid(simulated_nodes(pinned, 2))
    grid.federate(run_config(tmp_path, "anchors", "rounds=4", *QUICK))

    def again(number):
        position = next(n for n, m in enumerate(grid.messages) if is_order(m, SOUTH, number))
        message, order = grid.messages[position], unpacked(grid.messages[position].content, Order)
        fewer = order.model_copy(update={"envelopes": dict([*order.envelopes.items()][1:])})
        message.content = carrying(unpacked(message.content, Briefing), fewer)
        return [
            unpacked(r.content, Aggregate) for r in (grid.replies[position], grid.deliver(message))
        ]

    first, second = again(4)
    assert first.to_bytes() == second.to_bytes()
    assert again(1)[1].refusal == "it has aggregated round 4 already"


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
