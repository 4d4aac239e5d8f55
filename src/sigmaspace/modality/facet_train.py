"""The members of `Modality` for training."""

import math

import numpy as np
from PIL import Image

from sigmaspace.data.base_codec import by
from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.transform_codec import AnyCodec
from sigmaspace.mixture.defaults import MixtureDefaults
from sigmaspace.modality import codecs, plotting, summaries
from sigmaspace.options.training import TrainOptions
from sigmaspace.training.defaults import Defaults

#: A preview has about this many values, on a square sheet with a side within these limits.
PREVIEW_ELEMENTS = 2**15
MIN_PREVIEW_SIDE = 2
MAX_PREVIEW_SIDE = 6


class Training:
    def fit_codec(self, data: Dataset, options: TrainOptions) -> AnyCodec:
        """The codec of a new model. The default standardises each channel, unless `options` name another codec."""
        return codecs.fit_codec(data, options)

    def finetuned_format(self, format: Codec, data: Dataset, options: TrainOptions) -> Codec:
        """A model's format, with the bounds, values and units of the data that it is to be fine-tuned on."""
        format = format.refit_bounds(data.examples)
        if "bounds" in options:
            return format.with_limits(data.examples, options["bounds"])
        return format

    def defaults(self) -> Defaults:
        """What a run chooses where the user does not. The default is EDM, beside a Gaussian mixture of the data."""
        return MixtureDefaults()

    def preview(self, examples: np.ndarray, format: Codec) -> Image.Image:
        """A picture of examples [N, ...], in the data's own units. The default draws each one's values as a line."""
        return plotting.lines(np.asarray(examples).reshape(len(examples), -1), "value")

    def preview_count(self, format: Codec) -> int:
        """How many samples a run's previews show."""
        elements = math.prod(format.shape)
        if elements > 16 * PREVIEW_ELEMENTS:
            return 1
        side = math.isqrt(PREVIEW_ELEMENTS // elements)
        return min(max(side, MIN_PREVIEW_SIDE), MAX_PREVIEW_SIDE) ** 2

    def describe_examples(self, data: Dataset, format: Codec) -> str:
        """What a run's summary calls the data, after its count."""
        return f"examples of {by(data.examples.shape[1:])}, {format.dtype}"

    def describe_codec(self, codec: AnyCodec) -> summaries.Rows:
        """The rows of a run's summary that say how the data is encoded: each a flag and its value."""
        return summaries.codec_rows(codec)
