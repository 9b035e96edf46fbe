import csv
import shlex
import subprocess
import sysconfig
from pathlib import Path

import numpy as np

from fedfault.clients.app import app as client_app
from fedfault.runtime.grid import InProcessGrid
from fedfault.servers.app import app as server_app
from fedfault.signals.plan import Plan
from fedfault.signals.readers import open_recording
from fedfault.signals.recording import Channel
from fedfault.strategies.payloads import carries, unpacked
from fedfault.strategies.rings.ring_site import Leg

ROOT = Path(__file__).parent.parent
FEDFAULT = str(Path(sysconfig.get_path("scripts"), "fedfault"))


def command(*arguments, **options):
    return subprocess.run(
        [FEDFAULT, *map(str, arguments)], capture_output=True, text=True, **options
    )


def read_all(path, patterns=()):
    with open_recording(path, patterns) as recording:
        header = recording.header
        return header, recording.read(0, header.samples, list(range(len(header.channels))))


def plan_of(channels=1, sample_rate=1024, window=1024, **settings):
    layout = [Channel.unnamed(position) for position in range(channels)]
    return Plan(sample_rate=sample_rate, window=window, layout=layout, **settings)


def rows_of(manifest):
    """A manifest's rows as dictionaries, with absolute paths."""
    with manifest.open(newline="") as file:
        return [{**row, "path": str(manifest.parent / row["path"])} for row in csv.DictReader(file)]


def write_manifest(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list({key: None for row in rows for key in row}))
        writer.writeheader()
        writer.writerows(rows)
    return path


def weights_of(run):
    return _weights(run.model.classifier)


def _weights(classifier):
    if classifier.kind == "stack":
        return np.concatenate([_weights(each.classifier).ravel() for each in classifier.members])
    if classifier.kind == "site_networks":
        return np.concatenate([_weights(each) for each in classifier.networks.values()])
    if classifier.kind in ("network", "bayesian"):
        return np.concatenate(list(dict(classifier.weights).values()))
    return np.column_stack([classifier.weights, classifier.bias])


def findings(run):
    """A run's metrics, less what a resumed run spends on meeting the sites again."""
    traffic = {"__all__": {"traffic"}}
    return run.metrics.model_dump(exclude={"exchanges": True, "sites": traffic, "anchors": traffic})


def is_round(message, number):
    """For a ring, the number is that of a hop."""
    if carries(message.content, Leg):
        return unpacked(message.content, Leg).hop == number
    config = message.content.config_records["config"]
    return message.metadata.message_type == "train" and config["server-round"] == number


def run_config(out, strategy="exact", *assignments, sites=0, resume=False):
    return {
        "out": str(out),
        "strategy": strategy,
        "set": shlex.join(assignments),
        "seed": -1,
        "resume": resume,
        "sites": sites,
    }


def deployed_nodes(manifest, **extra):
    """A node configuration per site, as a SuperNode would have it."""
    sites = sorted({row["site"] for row in rows_of(manifest)} - {""})
    return [{"manifest": str(manifest), "site": site, **extra} for site in sites]


def open_nodes(manifest, folder, **extra):
    """Deployed, with a policy that hides nothing from the cloud."""
    (folder / "open.toml").write_text('mask = "none"\nby_name = true')
    return deployed_nodes(manifest, policy=str(folder / "open.toml"), **extra)


def simulated_nodes(manifest, anchors=0):
    count = len(deployed_nodes(manifest)) + anchors
    settings = {"simulation-manifest": str(manifest), "num-partitions": count}
    return [{**settings, "partition-id": number} for number in range(count)]


class WiretappedGrid(InProcessGrid):
    """The in-process Grid, keeping every message; `meddle` may change or replace a reply."""

    def __init__(self, nodes, meddle=lambda message, reply: reply):
        super().__init__(client_app, nodes)
        self.meddle = meddle
        self.messages, self.replies = [], []

    def deliver(self, message):
        self.messages.append(message)
        self.replies.append(self.meddle(message, super().deliver(message)))
        return self.replies[-1]

    def federate(self, config):
        server_app(self, self.server_context(config))
        return self
