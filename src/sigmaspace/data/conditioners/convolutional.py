"""A small convolutional network, for a picture or a signal that conditions data of another shape."""

import math

import torch
from torch import Tensor, nn

from sigmaspace.data.conditioners.learned import Learned
from sigmaspace.errors import InputError, require_positive
from sigmaspace.registry import register

#: Levels halve the grid until it has at most so many positions, and double the channels up to this multiple.
MAX_POSITIONS = 16
MAX_MULTIPLE = 4


@register("convolutional")
class Convolutional(Learned):
    """Strided convolutions down to a coarse grid, and a linear map from that grid and from its mean to `values`.

    The grid says where things are, and the mean how much there is of them.

    Args:
        channels: those of the first level.
        width: the length of the vector that the network receives, but for its last entry.
        dropout: the probability of dropping a feature of the coarse grid in training.
    """

    def __init__(self, channels: int = 16, width: int = 64, dropout: float = 0.1) -> None:
        super().__init__()
        require_positive(channels=channels, width=width)
        self.channels = channels
        self.width = width
        self.dropout = dropout

    def build(self, shape: tuple[int, ...]) -> nn.Module:
        inputs, *size = shape
        if not 1 <= len(size) <= 3:
            raise InputError(f"A convolutional conditioner needs 1 to 3 spatial axes, and {shape} has {len(size)}.")
        convolution = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(size) - 1]
        layers: list[nn.Module] = []
        outputs = self.channels
        while not layers or math.prod(size) > MAX_POSITIONS:
            layers += [convolution(inputs, outputs, 3, stride=2, padding=1), nn.SiLU()]
            nn.init.kaiming_normal_(layers[-2].weight)  # type: ignore[arg-type]
            size = [math.ceil(length / 2) for length in size]
            inputs = outputs
            outputs = min(2 * outputs, MAX_MULTIPLE * self.channels)
        features = inputs * (math.prod(size) + 1)
        return nn.Sequential(*layers, GridAndMean(), nn.Dropout(self.dropout), nn.Linear(features, self.width))


class GridAndMean(nn.Module):
    """[B, C, *grid] -> [B, C (positions + 1)]."""

    def forward(self, h: Tensor) -> Tensor:
        h = h.flatten(2)
        return torch.cat([h, h.mean(2, keepdim=True)], dim=2).flatten(1)
