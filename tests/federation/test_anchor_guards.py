"""What a prying or meddling cloud cannot get from an anchor."""

import numpy as np
import pytest

import fedfault
from fedfault import RunError
from fedfault.errors import Refusal
from fedfault.strategies.payloads import Briefing, carries, carrying, unpacked
from fedfault.strategies.sealing import Keys
from fedfault.strategies.tiers.aggregation import Aggregate, Order, SealedUpdate
from fedfault.strategies.tiers.tiered import Enrolment, Envelopes
from tests.federation.tiers import (
    NORTH,
    QUICK,
    SOUTH,
    is_order,
    topology,
)
from tests.helpers import (
    WiretappedGrid,
    run_config,
    simulated_nodes,
)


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
