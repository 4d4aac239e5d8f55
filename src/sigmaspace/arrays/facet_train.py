"""The members of `Arrays` for training."""

import numpy as np
from PIL import Image

from sigmaspace.arrays.datasets import ArrayDataset
from sigmaspace.arrays.previews import preview
from sigmaspace.arrays.request import parse_size
from sigmaspace.arrays.training import ArrayDefaults
from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.transform_codec import AnyCodec
from sigmaspace.modality import codecs
from sigmaspace.modality.facet_train import Training
from sigmaspace.options.training import TrainOptions
from sigmaspace.training.defaults import Defaults


class ArraysTraining(Training):
    def fit_codec(self, data: Dataset, options: TrainOptions) -> AnyCodec:
        return codecs.fit_codec(data, options, ArrayDataset.of(data).resample, parse_size(options.get("crop")))

    def finetuned_format(self, format: Codec, data: Dataset, options: TrainOptions) -> Codec:
        return super().finetuned_format(format, data, options).resizing(ArrayDataset.of(data).resample)

    def defaults(self) -> Defaults:
        return ArrayDefaults()

    def preview(self, examples: np.ndarray, format: Codec) -> Image.Image:
        return preview(examples, format)
