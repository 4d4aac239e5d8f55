"""The interface that every codec has."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sigmaspace.maths.capabilities import Capability, Part
from sigmaspace.pretrained.encoder import Pretrained

#: A batch of examples as the user has them: [N, ...] in the data's own units, type and layout.
Examples = Tensor | ArrayLike


class BaseCodec(Part):
    """A map between the user's data and the model's space, in which the data is standardised."""

    kind: ClassVar[str] = "codec"
    #: Whether each value is encoded alone, and keeps its place.
    elementwise: ClassVar[bool] = False
    #: The frozen network that it runs, if any. A saved model names that network, and does not hold it.
    pretrained: Pretrained | None = None
    #: The floating-point operations of that network in decoding one example and encoding it again.
    cost: float = 0.0

    def encode(self, examples: Examples) -> Tensor:
        """Turn the user's examples [N, ...] into standardised float32 [N, *shape]."""
        raise NotImplementedError

    def encode_known(self, examples: np.ndarray, known: Tensor) -> tuple[Tensor, Tensor]:
        """Encode examples of which only the values `known` [N, C, ...] count. Returns y, and which of y is known."""
        return self.encode(np.nan_to_num(examples)), known

    def log_det_per_dimension(self, examples: Examples, y: Tensor) -> Tensor:
        """What the codec adds to each example's log-density, per dimension: [N]. y is their dequantised encoding.

        The scale of the standardisation is left out, since `support` holds that.
        """
        return torch.zeros(len(y))

    def refusal(self, capability: Capability) -> str | None:
        if capability in ("inpainting", "resizing") and not self.elementwise:
            return f"needs a codec that is elementwise, and {type(self).__name__} is not."
        return None


def by(shape: Sequence[int]) -> str:
    """(3, 32, 32) -> "3x32x32"."""
    return "x".join(map(str, shape))


def some(texts: Sequence[str], limit: int = 10) -> str:
    """The first few texts, separated by commas."""
    shown = ", ".join(texts[:limit])
    return f"{shown}, ..." if len(texts) > limit else shown
