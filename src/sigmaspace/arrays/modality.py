"""Signals, images and volumes as a kind of data."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sigmaspace.arrays.datasets import ArrayDataset
from sigmaspace.arrays.metrics import features
from sigmaspace.arrays.pictures import is_picture
from sigmaspace.arrays.previews import preview
from sigmaspace.arrays.provenance import SourceFiles
from sigmaspace.arrays.reading import is_readable, read_arrays
from sigmaspace.arrays.request import ArrayRequest, parse_size
from sigmaspace.arrays.training import ArrayDefaults
from sigmaspace.arrays.writers import array_writer
from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.format import Format
from sigmaspace.data.read_request import ReadRequest
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.data.transform_codec import data_codec_of, with_data_codec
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

    def fit_codec(self, data: Dataset, options: TrainOptions) -> BaseCodec:
        return codecs.fit_codec(data, options, ArrayDataset.of(data).resample, parse_size(options.get("crop")))

    def finetuned_codec(self, codec: BaseCodec, data: Dataset, options: TrainOptions) -> BaseCodec:
        data_codec = codecs.refitted(data_codec_of(codec), data, options)
        return with_data_codec(codec, data_codec.resizing(ArrayDataset.of(data).resample))

    def defaults(self) -> Defaults:
        return ArrayDefaults()

    def preview(self, examples: np.ndarray, format: Format) -> Image.Image:
        return preview(examples, format)

    # Sampling

    def writer(self, format: Format, out: Path) -> SampleWriter:
        return array_writer(format, out)

    def like_originals(self, samples: PendingSamples, originals: Originals) -> PendingSamples:
        """Results of examples that kept their size, or that are scans, are stored as those were."""
        data = ArrayDataset.of(originals.data)
        if not data.ending:
            return samples
        return replace(samples, provenance=SourceFiles(data.ending, data.placements, len(samples) // len(data)))

    # Scoring

    def standardised_metrics(self, y: Tensor, reference: Tensor, format: Format) -> dict[str, float]:
        """Marginals and correlations say little of an ordinary picture, so it has only the Wasserstein distance."""
        if is_picture(format) and format.bounds:
            return wasserstein_scores(y, reference)
        return super().standardised_metrics(y, reference, format)

    def extractor(self, choice: FeatureChoice, codec: BaseCodec, device: torch.device) -> Extractor:
        if is_picture(codec.format):
            return features.extractor(choice, codec, device)
        return super().extractor(choice, codec, device)
