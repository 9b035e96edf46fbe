"""A 1D-CNN per class, one against the rest, all computed at once as grouped convolutions."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d, group_norm

from fedfault.models.networks.cnn1d import cnn1d
from fedfault.models.networks.layers import WIDTH
from fedfault.models.neural import Architecture


def one_specialist(architecture: Architecture) -> nn.Module:
    """Half as wide as a network for all classes, as it answers a single question."""
    return cnn1d(architecture.model_copy(update={"classes": 1}), WIDTH // 2)


class Specialists(nn.Module):
    """Row k of `rows` holds the flat parameters of specialist k, which gives score k."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        members = [one_specialist(architecture) for _ in architecture.specialists]
        rows = [nn.utils.parameters_to_vector(member.parameters()) for member in members]
        self.rows = nn.Parameter(torch.stack(rows).detach())
        # In a plain list, so that they give the shapes without adding parameters.
        self._layers = [layer for layer in members[0].modules() if not any(layer.children())]
        self._shapes = [each.shape for each in members[0].parameters()]

    def forward(self, values: Tensor) -> Tensor:
        count, groups = len(self.rows), 1  # the first convolutions all read the same input
        parts = self.rows.split([shape.numel() for shape in self._shapes], 1)
        weights = (part.view(count, *each) for part, each in zip(parts, self._shapes, strict=True))
        for layer in self._layers:
            if isinstance(layer, nn.Conv1d):
                weight, bias = next(weights).flatten(0, 1), next(weights).flatten()
                values = conv1d(values, weight, bias, layer.stride, layer.padding, groups=groups)
                groups = count
            elif isinstance(layer, nn.GroupNorm):
                weight, bias = next(weights).flatten(), next(weights).flatten()
                values = group_norm(values, count * layer.num_groups, weight, bias)
            elif isinstance(layer, nn.Flatten):
                values = values.reshape(values.shape[0], count, -1).transpose(0, 1)
            elif isinstance(layer, nn.Linear):
                weight, bias = next(weights), next(weights)
                values = torch.baddbmm(bias[:, None], values, weight.transpose(1, 2))
            else:
                values = layer(values)
        return values[..., 0].t()
