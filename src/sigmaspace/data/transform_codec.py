"""Codecs of a user's own, which transform the data before it is standardised."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from sigmaspace.data.base_codec import BaseCodec, Examples
from sigmaspace.data.codec import Codec, as_tensor
from sigmaspace.data.gaps import complete
from sigmaspace.errors import InputError
from sigmaspace.maths.capabilities import Capability
from sigmaspace.maths.support import Support
from sigmaspace.registry import fitted

#: Examples are transformed this many at a time while the codec is fitted.
CHUNK = 64


class TransformCodec(BaseCodec):
    """A codec that maps the data to another space, such as its logarithms or its principal components.

    A subclass defines `transform` and `inverse`. They take float32 tensors [B, C, ...], with the
    channels first, on any device. sigmaspace reads the data, standardises the result of `transform`,
    and rounds the result of `inverse` to the data's own type and bounds.

    Attributes:
        elementwise: set this to True if each value is transformed alone. Inpainting, masks, flips and
            augmentation need that.
        format: once it is fitted, what the user's data is.
        data_codec: once it is fitted, the affine codec of the data's own values, which rounds the result of `inverse`.
        latent: once it is fitted, the affine codec that standardises the result of `transform`.
    """

    data_codec: Codec
    latent: Codec

    def fit(self, values: Tensor) -> "TransformCodec":
        """Return the codec to use for these training examples. By default that is this one."""
        return self

    def transform(self, values: Tensor) -> Tensor:
        """Map examples in the data's units to the model's space. The shape may change, but starts with [B, C]."""
        raise NotImplementedError

    def inverse(self, z: Tensor) -> Tensor:
        """Map back to the data's units. It must be differentiable for guidance by a reward."""
        raise NotImplementedError

    def log_det(self, values: Tensor) -> Tensor:
        """ln |det J| of `transform` for each example, [B]. Only likelihoods need it."""
        raise InputError(f"A likelihood needs the Jacobian of the codec {type(self).__name__}. Define its `log_det`.")

    def fitted_to(
        self,
        examples: Any,
        data_codec: Codec | None = None,
        *,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
    ) -> "TransformCodec":
        """A codec that is ready for a `Model`. `train` calls this, so only a loop of your own needs to.

        `mean` and `std` replace those that are measured on the transformed examples.
        """
        data_codec = data_codec or Codec.fit(examples)
        values = data_codec.format.channels_first(as_tensor(examples)).float()
        codec = fitted(self, values)
        with torch.no_grad():
            z = torch.cat([codec.transform(chunk) for chunk in values.split(CHUNK)])
            back = codec.inverse(z[:2].float())
        name = type(self).__name__
        if z.ndim < 2 or len(z) != len(values) or not z.isfinite().all():
            raise InputError(f"{name}.transform must give finite values of shape [B, C, ...] for all of the data.")
        if back.shape != values[:2].shape:
            raise InputError(f"{name}.inverse gives the shape {list(back.shape[1:])}, not {list(values.shape[1:])}.")
        latent = Codec.fit(z.float(), "first", mean=mean, std=std, bounds=(None, None), discrete=False)
        return codec.with_codecs(data_codec, latent)

    def with_codecs(self, data_codec: Codec, latent: Codec) -> Self:
        """A copy with these affine codecs on the two sides of its transform."""
        codec = copy.copy(self)
        # A subclass may be a frozen dataclass.
        vars(codec).update(format=data_codec.format, data_codec=data_codec, latent=latent)
        return codec

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one example in the model's space."""
        return self.latent.shape

    @property
    def support(self) -> Support:
        return self.latent.support

    def values(self, examples: Examples) -> Tensor:
        """The user's examples [N, ...], as `transform` takes them."""
        if not isinstance(examples, Tensor):
            examples = as_tensor(complete(examples))
        self.format.require_shape(examples)
        return self.format.channels_first(examples).float()

    def encode(self, examples: Examples) -> Tensor:
        """Turn the user's examples [N, ...] into standardised float32 [N, *shape]."""
        return self.latent.encode(self.transform(self.values(examples)))

    def to_data(self, y: Tensor) -> Tensor:
        """Turn [N, *shape] into floats in the user's units and layout, differentiably and on the same device."""
        return self.format.as_users(self.inverse(self.latent.to_data(y)))

    def decode(self, y: Tensor, *, noisy: bool = False) -> Tensor:
        """Turn [N, *shape] into examples of the user's own type, on the CPU."""
        with torch.no_grad():
            values = self.to_data(y.float())
        if not noisy and not values.isfinite().all():
            raise InputError(f"{type(self).__name__}.inverse gave values that are not finite. It must take any input.")
        return self.round(values, noisy=noisy)

    def round(self, values: Tensor, *, noisy: bool = False) -> Tensor:
        return self.data_codec.round(values, noisy=noisy)

    def standardise(self, examples: Examples) -> Tensor:
        return self.data_codec.encode(examples)

    def log_det_per_dimension(self, examples: Examples, y: Tensor) -> Tensor:
        values = self.values(examples)
        return self.log_det(values) / values[0].numel()

    def refusal(self, capability: Capability) -> str | None:
        if capability != "likelihood":
            return super().refusal(capability)
        name = type(self).__name__
        if self.format.bounds or self.format.whole:
            return f"needs real values. Integers have no density under the codec {name}."
        if math.prod(self.shape) != math.prod(self.format.shape) or not all(self.latent.scale):
            return f"needs a codec that is one to one, and {name} is not."
        return None


def data_codec_of(codec: BaseCodec) -> Codec:
    """The affine codec of the data's own values, given either it or a transform of that data."""
    if isinstance(codec, TransformCodec):
        return codec.data_codec
    assert isinstance(codec, Codec)
    return codec


def with_data_codec(codec: BaseCodec, data_codec: Codec) -> BaseCodec:
    """`codec`, with another in the place of its `data_codec_of`."""
    if isinstance(codec, TransformCodec):
        return codec.with_codecs(data_codec, codec.latent)
    return data_codec
