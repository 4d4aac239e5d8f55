"""A wrapper for diffusers' U-Net, the one network that can be loaded from and exported to its checkpoints."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from sigmaspace.errors import InputError, require_extra
from sigmaspace.registry import register

#: These are far beyond any published network. Even a network without weights takes time to build.
MAX_LEVELS = 16
MAX_LAYERS = 32


@register("diffusers", context=["shape"])
class DiffusersUNet(nn.Module):
    """A diffusers `UNet2DModel` as a network F(x, c_noise).

    Args:
        shape: The shape (C, H, W) of one example.
        width: The channels at the first U-Net level, a multiple of 8. `config` overrides it.
        config: The `UNet2DModel` config. By default the U-Net has up to three resolution levels.
        origin: The `pipeline` name and `scheduler` config of the checkpoint that it came from, for exporting.
    """

    def __init__(
        self,
        shape: Sequence[int],
        width: int = 32,
        config: dict[str, Any] | None = None,
        origin: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if len(shape) != 3 or width % 8:
            raise InputError(
                "diffusers' U-Net needs images of shape (C, H, W) and a width that is a multiple of 8, not shape "
                f"{tuple(shape)} and width {width}."
            )
        config = config or _default_config(shape, width)
        if len(config.get("block_out_channels", ())) > MAX_LEVELS or config.get("layers_per_block", 2) > MAX_LAYERS:
            raise InputError(
                f"The U-Net can have at most {MAX_LEVELS} block_out_channels and {MAX_LAYERS} layers_per_block."
            )
        self.origin = origin
        self.unet = require_extra("diffusers", "diffusers").UNet2DModel.from_config(config)

    def forward(self, x: Tensor, c_noise: Tensor) -> Tensor:
        """Map x [B, C, H, W] and c_noise [B] to an output shaped like x, dropping any predicted variances."""
        if c_noise.ndim > 1:
            raise InputError("diffusers' U-Net takes one noise level for each example. Use --net unet, dit or mlp.")
        return self.unet(x, c_noise.float()).sample[:, : x.shape[1]]


def _default_config(shape: Sequence[int], width: int) -> dict[str, Any]:
    channels, rows, columns = shape
    # diffusers does not pad, so each further level needs sides that can be halved once more.
    levels = 1 + sum(rows % stride == columns % stride == 0 for stride in (2, 4))
    sample_size: int | list[int] = rows
    if rows != columns:
        sample_size = [rows, columns]
    return {
        "sample_size": sample_size,
        "in_channels": channels,
        "out_channels": channels,
        "block_out_channels": [width, 2 * width, 2 * width][:levels],
        "down_block_types": ["DownBlock2D"] * levels,
        "up_block_types": ["UpBlock2D"] * levels,
        "layers_per_block": 1,
        "norm_num_groups": width // 8,
    }
