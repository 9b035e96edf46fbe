"""A torch network's graph."""

import warnings
from io import BytesIO
from typing import Any

import onnx
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedfault.errors import InputError
from fedfault.models.graphs.builder import OPSET
from fedfault.models.neural import Network


class _Embedding(torch.nn.Module):
    """What a network's last layer is given."""

    def __init__(self, module: torch.nn.Module, head: torch.nn.Linear) -> None:
        super().__init__()
        self.module, self.head = module, head

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        seen: list[torch.Tensor] = []
        with self.head.register_forward_pre_hook(lambda layer, inputs: seen.append(inputs[0])):
            self.module(values)
        return seen[0]


class _LeanGroupNorm(TorchFunctionMode):
    """Traces GroupNorm's gain and offset as one node, which takes half the time of torch's two."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not functional.group_norm:
            return func(*args, **kwargs or {})
        gain, offset = kwargs.pop("weight"), kwargs.pop("bias")
        normal = func(*args, **kwargs)
        ones = torch.ones(int(normal.shape[1]))
        return functional.batch_norm(normal, 0 * ones, ones, gain, offset, eps=1e-30)


def traced(network: Network, embedding: bool = False) -> onnx.GraphProto:
    flat, architecture, content = network.flat, network.architecture, BytesIO()
    module = _Embedding(flat.module, flat.head) if embedding else flat.module
    example = torch.zeros(2, architecture.channels, architecture.length)
    try:
        # By tracing, as the newer exporter takes seconds for each network.
        with warnings.catch_warnings(action="ignore"), _LeanGroupNorm():
            torch.onnx.export(
                module.eval(),
                (example,),
                content,  # type: ignore[arg-type]
                dynamo=False,
                input_names=["input"],
                dynamic_axes={"input": {0: "windows"}},
                opset_version=OPSET,
            )
        graph = onnx.load_from_string(content.getvalue()).graph
        if not graph.input:
            raise ValueError("it does not read its input")
    except Exception as error:  # it runs the user's code, and must not cost them a trained model
        raise InputError(
            f"The network {architecture.name} has no ONNX form: {str(error)[:200]}"
        ) from error
    return graph
