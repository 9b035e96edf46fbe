"""A torch module whose parameters are views of one flat tensor, as are their gradients.

Sending, averaging and stepping a model is then one operation, not one per layer.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

import numpy as np
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from fedfault import turns
from fedfault.codec import Array
from fedfault.errors import InputError
from fedfault.models.networks import build
from fedfault.models.neural import Architecture, Weights
from fedfault.plugins import is_import_path

_SCORING_VALUES = 2**19  # of input at a time
_ONE_THREAD_VALUES = 4096  # up to this size of input, threads cost more than they gain
_NEVER = -1e6  # the score of a class that was not shown; weights must stay finite


def choose_device(name: str, light: bool) -> torch.device:
    """A `light` network's steps take longer to launch on a GPU than to compute on the CPU."""
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("The recipe's device is cuda, but torch finds no GPU. Set device=auto.")
    if name == "auto":
        name = "cuda" if not light and torch.cuda.is_available() else "cpu"
    return torch.device(name)


class FlatNetwork:
    def __init__(self, architecture: Architecture, device: str, seed: int = 0) -> None:
        self.architecture = architecture
        self.device = choose_device(device, self._light)
        with self.repeatable(seed):  # built on the CPU, so it starts the same on every device
            self.module = build(architecture).to(self.device)
        layers = [layer for layer in self.module.parameters() if layer.requires_grad]
        self.parameters = nn.utils.parameters_to_vector(layers).detach()
        self.gradient = torch.zeros_like(self.parameters)
        sizes = [layer.numel() for layer in layers]
        views = zip(layers, self.parameters.split(sizes), self.gradient.split(sizes), strict=True)
        for layer, values, gradient in views:
            layer.data, layer.grad = values.view_as(layer), gradient.view_as(layer)

    def weights(self) -> Weights:
        weights = {"parameters": self.parameters.cpu().numpy().copy()}
        if buffers := self._buffers():
            weights["buffers"] = nn.utils.parameters_to_vector(buffers).cpu().numpy()
        return weights

    def load(self, weights: Weights) -> Self:
        self.parameters.copy_(self.tensor(weights["parameters"]))
        if buffers := self._buffers():
            parts = self.tensor(weights["buffers"]).split([each.numel() for each in buffers])
            for buffer, values in zip(buffers, parts, strict=True):
                buffer.copy_(values.view_as(buffer))
        return self

    def tensor(self, values: Array) -> torch.Tensor:
        return torch.from_numpy(values.astype(np.float32)).to(self.device)

    def scores(self, features: Array) -> Array:
        self.module.eval()
        batches = self.tensor(features).split(max(1, _SCORING_VALUES // features[0].size))
        with torch.no_grad(), self.repeatable(0):
            return torch.cat([self.module(batch) for batch in batches]).double().cpu().numpy()

    @property
    def head(self) -> nn.Linear:
        """The last layer."""
        layers = [layer for layer in self.module.modules() if isinstance(layer, nn.Linear)]
        if (
            not layers
            or layers[-1].out_features != self.architecture.classes
            or (layers[-1].bias is None)
        ):
            raise InputError(
                f"{self.architecture.name} does not end in a Linear layer with a bias and an "
                "output per class, so its last layer cannot be refitted. Set refit=false."
            )
        return layers[-1]

    def embeddings(self, features: Array) -> Array:
        """What the last layer is given."""
        seen: list[torch.Tensor] = []
        with self.head.register_forward_pre_hook(lambda layer, inputs: seen.append(inputs[0])):
            self.scores(features)
        return torch.cat(seen).double().cpu().numpy()

    def set_head(self, weights: Array, bias: Array) -> None:
        self.head.weight.data.copy_(self.tensor(weights))
        self.head.bias.data.copy_(self.tensor(bias.clip(min=_NEVER)))

    @contextmanager
    def repeatable(self, seed: int) -> Iterator[None]:
        """Seeded, with deterministic kernels, and leaving the caller's settings as they were."""
        on_gpu = self.device.type == "cuda"
        with ExitStack() as restore:
            restore.enter_context(torch.random.fork_rng([self.device] if on_gpu else []))
            torch.default_generator.manual_seed(seed)
            if on_gpu:
                torch.cuda.manual_seed(seed)
                restore.enter_context(
                    torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
                )
                restore.enter_context(sdpa_kernel(SDPBackend.MATH))
            restore.enter_context(self._threads())
            yield

    @contextmanager
    def epoch(self, seed: int) -> Iterator[None]:
        """Our own networks draw no random numbers, so small ones can train side by side."""
        if turns.taken() and self._light and self.device.type == "cpu":
            with self._threads(), turns.overlapping():
                yield
        else:
            with self.repeatable(seed):
                yield

    @property
    def _light(self) -> bool:
        """One of our own networks on a small input. A plug-in may be of any size."""
        return self._small and not is_import_path(self.architecture.name)

    @property
    def _small(self) -> bool:
        return self.architecture.channels * self.architecture.length <= _ONE_THREAD_VALUES

    @contextmanager
    def _threads(self) -> Iterator[None]:
        threads = torch.get_num_threads()
        torch.set_num_threads(1 if self._small else threads)
        try:
            yield
        finally:
            torch.set_num_threads(threads)

    def _buffers(self) -> list[torch.Tensor]:
        return [buffer for buffer in self.module.buffers() if buffer.is_floating_point()]
