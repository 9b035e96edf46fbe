"""Flower's FedAvg and `Strategy.start`, on features that were made and scaled beforehand."""

from pathlib import Path

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch.utils.data import DataLoader, TensorDataset

from fedfault.models.networks import build
from fedfault.models.neural import Architecture

ARCHITECTURE = Architecture(name="cnn1d", channels=3, length=64, classes=6, waveform=False)
server = ServerApp()
client = ClientApp()


def load(message: Message, context: Context, part: str) -> tuple[torch.nn.Module, TensorDataset]:
    network = build(ARCHITECTURE)
    network.load_state_dict(message.content["arrays"].to_torch_state_dict())
    data = np.load(f"{context.run_config['folder']}/{context.node_config['partition-id']}.npz")
    return network, TensorDataset(torch.tensor(data[f"x_{part}"]), torch.tensor(data[f"y_{part}"]))


@client.train()
def train(message: Message, context: Context) -> Message:
    network, data = load(message, context, "train")
    optimizer = torch.optim.SGD(network.parameters(), lr=0.05)
    for _ in range(2):
        for features, labels in DataLoader(data, batch_size=32, shuffle=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(features), labels).backward()
            optimizer.step()
    content = {
        "arrays": ArrayRecord(network.state_dict()),
        "metrics": MetricRecord({"num-examples": len(data)}),
    }
    return Message(RecordDict(content), reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    network, data = load(message, context, "held")
    with torch.no_grad():
        accuracy = (network(data.tensors[0]).argmax(1) == data.tensors[1]).float().mean().item()
    metrics = MetricRecord({"num-examples": len(data), "accuracy": accuracy})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    rounds, nodes = int(context.run_config["rounds"]), int(context.run_config["nodes"])
    folder = Path(str(context.run_config["folder"]))
    strategy = FedAvg(min_train_nodes=nodes, min_evaluate_nodes=nodes, min_available_nodes=nodes)
    result = strategy.start(
        grid,
        ArrayRecord(build(ARCHITECTURE).state_dict()),
        rounds,
        evaluate_fn=lambda number, arrays: (folder / f"round-{number}").touch(),
    )
    accuracy = result.evaluate_metrics_clientapp[rounds]["accuracy"]
    (folder / "accuracy").write_text(str(accuracy))
