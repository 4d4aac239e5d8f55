"""diffusers' U-Net: what its checkpoints hold, and the one network that can be exported to it."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from sigmaspace.errors import InputError, require_extra
from sigmaspace.registry import register

#: Far beyond any published network. Even one without weights takes time to build.
MOST_LEVELS, MOST_LAYERS = 16, 32


@register("diffusers", context=["shape"])
class DiffusersUNet(nn.Module):
    """A UNet2DModel as F(x, c_noise), without the variances that some predict as well.

    It follows `config`, or else has up to three levels, the first of `width` channels. `origin` holds the
    `pipeline` name and the `scheduler` settings of the checkpoint that it came from, for exporting it again.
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
            raise InputError(f"diffusers' U-Net needs images and a width in eights, not {tuple(shape)} and {width}.")
        channels, height, breadth = shape
        levels = 1 + sum(height % side == breadth % side == 0 for side in (2, 4))
        plain: dict[str, Any] = {
            "sample_size": height if height == breadth else [height, breadth],
            "in_channels": channels,
            "out_channels": channels,
            "block_out_channels": [width, 2 * width, 2 * width][:levels],
            "down_block_types": ["DownBlock2D"] * levels,
            "up_block_types": ["UpBlock2D"] * levels,
            "layers_per_block": 1,
            "norm_num_groups": width // 8,
        }
        config, self.origin = config or plain, origin
        if len(config.get("block_out_channels", ())) > MOST_LEVELS or config.get("layers_per_block", 2) > MOST_LAYERS:
            raise InputError(
                f"The U-Net can have at most {MOST_LEVELS} block_out_channels and {MOST_LAYERS} layers_per_block."
            )
        self.unet = require_extra("diffusers", "diffusers").UNet2DModel.from_config(config)

    def forward(self, x: Tensor, c_noise: Tensor) -> Tensor:
        return self.unet(x, c_noise.float()).sample[:, : x.shape[1]]
