"""The optimisers by name."""

from fedfault.strategies.fedadam import FedAdam
from fedfault.strategies.fedavg import FedAvg
from fedfault.strategies.fednova import FedNova
from fedfault.strategies.fedprox import FedProx
from fedfault.strategies.fedyogi import FedYogi
from fedfault.strategies.scaffold import Scaffold

OPTIMISERS: dict[str, type[FedAvg]] = {
    "fedavg": FedAvg,
    "fedprox": FedProx,
    "scaffold": Scaffold,
    "fednova": FedNova,
    "fedadam": FedAdam,
    "fedyogi": FedYogi,
}
