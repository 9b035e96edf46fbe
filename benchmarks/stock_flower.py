"""Whole runs, beside the stock Flower app in stock-app/. The peer's features are not timed."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tomli_w
from pooling import peer_table
from timing import Timing, seconds_a_round, timed

import fedfault
from fedfault.runtime.flower_processes import FlowerHost, free_port
from fedfault.signals.synthetic import MACHINES
from fedfault.signals.synthetic.plants import write_plants

FEDFAULT = Path(sys.executable).with_name("fedfault")
APP = Path(__file__).absolute().parent / "stock-app"
TIMED_ROUNDS = 5


def prepared(folder: Path, sites: int) -> Path:
    """A manifest, and for the peer the same recordings as scaled features."""
    manifest = write_plants(folder, MACHINES["bearing"], plants=sites).history
    spectra, names, places = peer_table(manifest)
    spectra = ((spectra - spectra.mean(0)) / spectra.std(0)).astype(np.float32)
    labels = np.unique(names, return_inverse=True)[1]
    for number, site in enumerate(np.unique(places)):
        x, y = spectra[places == site], labels[places == site]
        each = len(y) // len(set(y))
        held = np.arange(len(y)) % each < each // 6  # one recording of each class
        parts = {"x_train": x[~held], "y_train": y[~held], "x_held": x[held], "y_held": y[held]}
        np.savez(folder / f"{number}.npz", **parts)
    return manifest


def stock_seconds(host: FlowerHost, folder: Path, sites: int, rounds: int, *options: str) -> float:
    config = {"folder": str(folder), "nodes": sites, "rounds": rounds}
    seconds, failure = timed(lambda: host.submit(APP, config, options), 1)
    assert failure is None, failure
    return seconds


def our_seconds(*words: object) -> float:
    line = [FEDFAULT, *map(str, words)]
    return timed(lambda: subprocess.run(line, check=True, capture_output=True), 1)[0]


def lead(run: Path, folder: Path) -> float:
    """Our accuracy less the peer's."""
    ours = fedfault.load(run).metrics.validation.accuracy
    return ours - float((folder / "accuracy").read_text())


def simulation(folder: Path) -> Timing:
    """Nine sites, 30 rounds, the same network. The peer's SuperLink is already running."""
    manifest, host = prepared(folder, 9), FlowerHost(folder / "home", free_port(), {})
    nodes = ("--federation-config", "num-supernodes=9 client-resources-num-cpus=1")
    with host.superlink("--simulation"):
        theirs = stock_seconds(host, folder, 9, 30, *nodes)
    ours = our_seconds(
        "train", manifest, "--out", folder / "run", "--strategy", "fedavg", "--set", "rounds=30"
    )
    assert abs(lead(folder / "run", folder)) < 0.1
    return theirs, ours


@contextmanager
def stock_hosts(folder: Path) -> Iterator[FlowerHost]:
    """Without TLS or authentication, which only spares the peer work."""
    host = FlowerHost(folder / "home", free_port(), {})
    with host.superlink(), ExitStack() as nodes:
        for number in range(3):
            nodes.enter_context(
                host.program(
                    *("flower-supernode", "--insecure", "--superlink", f"127.0.0.1:{host.port}"),
                    *("--host", "127.0.0.1", "--port", str(free_port())),
                    *("--node-config", f"partition-id={number}"),
                )
            )
        while host.log("flower-supernode").count("SuperNode ID") < 3:
            time.sleep(0.5)
        yield host


@contextmanager
def our_hosts(folder: Path, manifest: Path) -> Iterator[Path]:
    """Kits as provisioned: TLS, the gateway, masks and the ledger. Gives the cloud's."""
    names, kits = [f"plant-{number}" for number in (1, 2, 3)], folder / "kits"
    ports = {"port": free_port(), "private_port": free_port()}
    federation = {
        "name": "benchmark",
        "cloud": {"address": "localhost", "listen": "127.0.0.1", **ports},
        "site": [{"name": name, "manifest": str(manifest)} for name in names],
    }
    (folder / "federation.toml").write_text(tomli_w.dumps(federation))
    fedfault.provision(folder / "federation.toml", kits, central_keys=True)
    host = FlowerHost(folder / "our-home", free_port(), {})
    with ExitStack() as running:
        for name in ("cloud", *names):
            running.enter_context(host.program("fedfault", "serve", str(kits / name)))
        while host.log("fedfault").count("is connected") < 3:
            time.sleep(0.5)
        yield kits / "cloud"


@cache  # two benchmarks share these minutes
def deployed() -> tuple[Timing, Timing]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        manifest = prepared(folder, 3)
        with stock_hosts(folder) as host:
            whole = stock_seconds(host, folder, 3, TIMED_ROUNDS)
        their_round = seconds_a_round(folder.glob("round-*"))
        with our_hosts(folder, manifest) as cloud:
            # First, so that it has to read the recordings.
            exact = our_seconds("submit", cloud, "--out", folder / "exact", "--strategy", "exact")
            rounds = ("--strategy", "fedavg", "--set", f"rounds={TIMED_ROUNDS}")
            our_seconds("submit", cloud, "--out", folder / "fedavg", *rounds)
        assert abs(lead(folder / "fedavg", folder)) < 0.15 and lead(folder / "exact", folder) > 0
        our_round = seconds_a_round(folder.glob("fedavg/checkpoints/*"))
    return (their_round, our_round), (whole + (50 - TIMED_ROUNDS) * their_round, exact)


def deployed_round(folder: Path) -> Timing:
    """Of FedAvg on three SuperNodes, with its evaluation."""
    return deployed()[0]


def time_to_model(folder: Path) -> Timing:
    """From submitting to a finished `exact`, against 50 stock rounds extrapolated from five."""
    return deployed()[1]
