"""What the tests of cloud, anchors and edges share."""

from flwr.app import Error, Message

from fedfault.servers.rounds import Checkpoint
from fedfault.strategies.payloads import unpacked
from fedfault.strategies.tiers.aggregation import Order
from fedfault.strategies.tiers.anchor_models import Tiers

QUICK = ("model=mlp", "stacker=none")
HOMES = {"plant-1": "North", "plant-2": "north", "plant-3": "South", "plant-4": "South"}
HOMES["plant-5"] = "South"
NORTH, SOUTH = 105, 106  # their nodes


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
