"""Signals, images and volumes as a kind of data."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from sigmaspace.arrays.datasets import ArrayDataset
from sigmaspace.arrays.metrics import features
from sigmaspace.arrays.pictures import is_picture
from sigmaspace.arrays.previews import preview
from sigmaspace.arrays.provenance import SourceFiles
from sigmaspace.arrays.reading import is_readable, read_arrays
from sigmaspace.arrays.request import ArrayRequest, parse_size
from sigmaspace.arrays.training import ArrayDefaults
from sigmaspace.arrays.writers import array_writer
from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.read_request import ReadRequest
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.data.transform_codec import AnyCodec
from sigmaspace.modality import Modality, codecs
from sigmaspace.modality.extractors import FeatureChoice
from sigmaspace.modality.jobs import Originals
from sigmaspace.modality.writers import SampleWriter
from sigmaspace.options.training import TrainOptions
from sigmaspace.registry import register
from sigmaspace.scoring.comparison import wasserstein_scores
from sigmaspace.scoring.features import Extractor
from sigmaspace.training.defaults import Defaults


@register("arrays")
@dataclass(frozen=True)
class Arrays(Modality):
    """Examples with channels on a grid of one or more axes."""

    is_resizable = True

    # Reading

    def reads(self, source: Any) -> bool:
        """Files of images, scans or arrays. Anything in memory is tried as an array."""
        return not isinstance(source, Path) or is_readable(source)

    def read(self, source: Any, request: ReadRequest) -> Dataset:
        return read_arrays(source, request.as_type(ArrayRequest))

    # Training

    def fit_codec(self, data: Dataset, options: TrainOptions) -> AnyCodec:
        return codecs.fit_codec(data, options, ArrayDataset.of(data).resample, parse_size(options.get("crop")))

    def finetuned_format(self, format: Codec, data: Dataset, options: TrainOptions) -> Codec:
        return super().finetuned_format(format, data, options).resizing(ArrayDataset.of(data).resample)

    def defaults(self) -> Defaults:
        return ArrayDefaults()

    def preview(self, examples: np.ndarray, format: Codec) -> Image.Image:
        return preview(examples, format)

    # Sampling

    def writer(self, format: Codec, out: Path) -> SampleWriter:
        return array_writer(format, out)

    def like_originals(self, samples: PendingSamples, originals: Originals) -> PendingSamples:
        """Results of examples that kept their size, or that are scans, are stored as those were."""
        data = ArrayDataset.of(originals.data)
        if not data.ending:
            return samples
        return replace(samples, provenance=SourceFiles(data.ending, data.placements, len(samples) // len(data)))

    # Scoring

    def metrics(self, samples: np.ndarray, real: np.ndarray, format: Codec) -> dict[str, float]:
        """Marginals and correlations say little of an ordinary picture, so it has only the Wasserstein distance."""
        if is_picture(format) and format.bounds:
            return wasserstein_scores(format.encode(samples), format.encode(real))
        return super().metrics(samples, real, format)

    def extractor(self, choice: FeatureChoice, format: Codec, device: torch.device) -> Extractor:
        if is_picture(format):
            return features.extractor(choice, format, device)
        return super().extractor(choice, format, device)
