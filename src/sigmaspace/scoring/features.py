"""The features that samples and data are compared in."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sigmaspace.data.codec import Codec
from sigmaspace.data.pictures import channels_last, is_picture, stretched
from sigmaspace.errors import InputError, require_extra
from sigmaspace.registry import load_function

DINO, VALUES = "facebook/dinov2-small", "values"
#: ImageNet's, which DINOv2 was trained with.
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
#: Images of up to 64 pixels a side are enlarged only to half of the usual size, which is four times quicker.
SIDE, SMALL_IMAGE = 224, 64
BATCH = 32

#: Examples [B, ...] in the data's own units and layout -> features [B, d].
Extract = Callable[[Tensor], Tensor]


class Extractor(NamedTuple):
    name: str
    extract: Extract

    def __call__(self, examples: Tensor, after_batch: Callable[[], object] = lambda: None) -> Tensor:
        parts: list[Tensor] = []
        for batch in examples.split(BATCH):
            parts.append(part := torch.as_tensor(self.extract(batch)).cpu())
            rows = part.ndim == 2 and part.shape == (len(batch), max(parts[0].shape[1], 1))
            if not rows or part.is_complex() or not part.float().isfinite().all():
                raise InputError(
                    f"{self.name} must give a row of real, finite features for each example, "
                    f"not {part.dtype} of shape {list(part.shape)}."
                )
            after_batch()
        return torch.cat(parts)


def extractor(choice: str | Extract | None, codec: Codec, device: torch.device) -> Extractor:
    """A function, `FILE.py:FUNCTION`, "values", or a DINOv2 model's id or folder. Only pictures default to DINOv2."""
    if callable(choice):
        return Extractor(getattr(choice, "__name__", type(choice).__name__), choice)
    choice = choice or (DINO if is_picture(codec) and codec.bounds else VALUES)
    if choice == VALUES:
        return Extractor("the standardised values", lambda examples: 2 * codec.encode(examples).flatten(1))
    if not (function := load_function(choice)):
        return _dino(choice, codec, device)

    def extract(examples: Tensor) -> Tensor:
        try:
            return torch.as_tensor(function(examples))
        except Exception as error:
            raise InputError(f"{choice} failed with {type(error).__name__}: {error}") from error

    return Extractor(choice, extract)


def _dino(name: str, codec: Codec, device: torch.device) -> Extractor:
    if not is_picture(codec):
        raise InputError(f"Examples of shape {codec.data_shape} are not pictures. Use values, or FILE.py:FUNCTION.")
    transformers = require_extra("transformers", "metrics")
    transformers.logging.disable_progress_bar()
    try:
        network = transformers.AutoModel.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"The extractor {name} is not a folder here, and the Hugging Face Hub did not provide it. "
            "Check the name and the connection, or pass --features values."
        ) from error
    side = SIDE if max(codec.shape[1:]) > SMALL_IMAGE else SIDE // 2
    network, mean, std = (
        network.to(device).eval(),
        *(torch.tensor(x, device=device)[:, None, None] for x in (MEAN, STD)),
    )

    def extract(examples: Tensor) -> Tensor:
        pixels = torch.from_numpy(stretched(channels_last(examples, codec), codec)).to(device).movedim(-1, 1) / 255
        pixels = functional.interpolate(
            pixels[:, : 3 if codec.shape[0] > 2 else 1], (side, side), mode="bicubic", antialias=True
        )
        return network(pixel_values=(pixels.clamp(0, 1) - mean) / std).pooler_output.flatten(1)

    return Extractor(f"{name} at {side} pixels", extract)
