import os

# Before Flower is imported, and for every process that a test starts.
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side

import pytest
from hypothesis import HealthCheck, settings

import fedfault
from fedfault.signals.synthetic import MACHINES
from fedfault.signals.synthetic.plants import write_plants

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    os.environ["FEDFAULT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["FEDFAULT_STATE"] = str(tmp_path_factory.mktemp("state"))
    os.environ["FLWR_HOME"] = str(tmp_path_factory.mktemp("flwr"))


@pytest.fixture(scope="session")
def plants(tmp_path_factory):
    """Five synthetic plants; each fault has been seen at two of them."""
    folder = tmp_path_factory.mktemp("plants")
    return write_plants(folder, MACHINES["bearing"], plants=5, recordings=4, seconds=1.5)


@pytest.fixture(scope="session")
def exact_run(plants, tmp_path_factory):
    return fedfault.train(plants.history, tmp_path_factory.mktemp("exact"), strategy="exact")


@pytest.fixture(scope="session")
def fedavg_run(plants, tmp_path_factory):
    out = tmp_path_factory.mktemp("fedavg")
    return fedfault.train(plants.history, out, strategy="fedavg", settings={"rounds": 20})
