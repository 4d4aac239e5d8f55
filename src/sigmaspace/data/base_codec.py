"""The interface that every codec has."""

from typing import ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sigmaspace.data.format import Format
from sigmaspace.maths.capabilities import Capability, Part
from sigmaspace.maths.support import Support
from sigmaspace.pretrained.encoder import Pretrained

#: A batch of examples as the user has them: [N, ...] in the data's own units, type and layout.
Examples = Tensor | ArrayLike


class BaseCodec(Part):
    """A map between the user's data and the model's space, in which the data is standardised.

    Attributes:
        format: what the user's data is.
    """

    format: Format

    kind: ClassVar[str] = "codec"
    #: Whether each value is encoded alone, and keeps its place.
    elementwise: ClassVar[bool] = False
    #: The frozen network that it runs, if any. A saved model names that network, and does not hold it.
    pretrained: Pretrained | None = None
    #: The floating-point operations of that network in decoding one example and encoding it again.
    cost: float = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one example in the model's space. By default it is the format's."""
        return self.format.shape

    @property
    def is_affine(self) -> bool:
        """Whether encoding only shifts and scales."""
        return False

    def refusal(self, capability: Capability) -> str | None:
        if capability in ("inpainting", "resizing") and not self.elementwise:
            return f"needs a codec that is elementwise, and {type(self).__name__} is not."
        return None

    # Encoding and decoding

    def encode(self, examples: Examples) -> Tensor:
        """Turn the user's examples [N, ...] into standardised float32 [N, *shape]."""
        raise NotImplementedError

    def encode_known(self, examples: np.ndarray, known: Tensor) -> tuple[Tensor, Tensor]:
        """Encode examples of which only the values `known` [N, C, ...] count. Returns y, and which of y is known."""
        return self.encode(np.nan_to_num(examples)), known

    def to_data(self, y: Tensor) -> Tensor:
        """Turn [N, *shape] into floats in the user's units and layout, differentiably and on the same device."""
        raise NotImplementedError

    def round(self, values: Tensor, *, noisy: bool = False) -> Tensor:
        """Turn floats in the user's units and layout into the nearest examples of their type, on the CPU."""
        raise NotImplementedError

    def decode(self, y: Tensor, *, noisy: bool = False) -> Tensor:
        """Turn [N, *shape] into examples of the user's own units, type and layout, on the CPU.

        A `noisy` state is held only to its type, and not to the data's bounds or discrete values.
        """
        raise NotImplementedError

    def standardise(self, examples: Examples) -> Tensor:
        """The examples' own values, standardised where they lie: [N, *format.shape]. Distances are measured in these.

        It differs from `encode` only for a codec that first maps the data to another space.
        """
        return self.encode(examples)

    @property
    def for_batches(self) -> "BaseCodec":
        """The codec of a training source's batches. It is another only if the source does part of the encoding."""
        return self

    # The values that the model's space can hold. By default it is real-valued, and has no bounds.

    @property
    def support(self) -> Support:
        """The values that the data can take, as `VariationalBound` needs them."""
        raise NotImplementedError

    @property
    def bounded(self) -> bool:
        """Whether `clamp` does anything."""
        return False

    def clamp(self, y: Tensor) -> Tensor:
        """Hold y inside the part of the model's space that stands for data."""
        return y

    @property
    def dequantises(self) -> bool:
        """Whether `dequantise` does anything."""
        return False

    def dequantise(self, y: Tensor, generator: torch.Generator) -> Tensor:
        """Spread each value over the part of the model's space that decodes to it, so that it has a density."""
        return y

    def log_det_per_dimension(self, examples: Examples, y: Tensor) -> Tensor:
        """What the codec adds to each example's log-density, per dimension: [N]. y is their dequantised encoding.

        The scale of the standardisation is left out, since `support` holds that.
        """
        return torch.zeros(len(y))
