"""`Modality`: all that depends on the kind of data."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.format import Format
from sigmaspace.data.read_request import ReadRequest
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.data.transform_codec import data_codec_of, with_data_codec
from sigmaspace.data.wording import shape_text
from sigmaspace.errors import InputError
from sigmaspace.mixture.defaults import MixtureDefaults
from sigmaspace.modality import codecs, plotting, summaries
from sigmaspace.modality.evaluation import Evaluation, measure_samples
from sigmaspace.modality.exhibits import Disclosure, Exhibits
from sigmaspace.modality.extractors import VALUES, FeatureChoice, general_extractor
from sigmaspace.modality.jobs import Originals, SamplePlan
from sigmaspace.modality.likelihood_notes import channel_notes
from sigmaspace.modality.writers import NpyWriter, SampleFolderWriter, SampleWriter, SingleSampleWriter
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import only
from sigmaspace.options.sampling import JobOptions
from sigmaspace.options.training import TrainOptions
from sigmaspace.posterior.given_values import GivenValues, can_be_given_values
from sigmaspace.posterior.inpainting import Inpainting, complete_each
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.scoring.comparison import SampleComparison, moment_scores, wasserstein_scores
from sigmaspace.scoring.features import Extractor
from sigmaspace.scoring.scored_data import ScoredData
from sigmaspace.training.defaults import Defaults

#: The options of reading that only some kinds of data have a use for.
KIND_SPECIFIC_OPTIONS = ("size", "crop", "channels", "columns", "condition_columns", "types", "header")
#: A preview has about this many values, on a square sheet with a side within these limits.
PREVIEW_ELEMENTS = 2**15
MIN_PREVIEW_SIDE = 2
MAX_PREVIEW_SIDE = 6


class Modality:
    """A kind of data, such as sound or point clouds: how it is read, modelled, completed, measured, shown and written.

    A subclass defines `reads` and `read`, and usually `preview`, `write` and `metrics`. Register it, and it is saved
    with its models. The engine never sees a modality: the entry points ask it for codecs, defaults and writers, and
    pass those down.

    The other members' defaults take an example as a vector, or as channels on a grid whose order matters. They give
    each channel its own scale, and a convolutional network. For a set, such as a point cloud, override `fit_codec`
    and `defaults` too.
    """

    kind: ClassVar[str] = "modality"
    #: Those of `KIND_SPECIFIC_OPTIONS` that your `read` looks for in `request.options`. The others are refused.
    read_options: ClassVar[Collection[str]] = ()
    #: The endings of the files that `write` writes. A folder of samples takes the first.
    endings: ClassVar[tuple[str, ...]] = (".npy",)
    #: Whether a model can run on overlapping tiles, to make and edit examples of another size.
    is_resizable: ClassVar[bool] = False
    #: How many samples `evaluate` compares by default, and the fewest and the most that `report` does.
    evaluation_count: ClassVar[int] = 1000
    report_counts: ClassVar[tuple[int, int]] = (0, 500)
    #: Whether its `evaluate` attacks the model. It then gets more samples, and the examples that the run held out.
    measures_membership: ClassVar[bool] = False
    #: Whether `evaluate` ranks real examples among samples of their own conditions. That is for vectors.
    checks_calibration: ClassVar[bool] = False

    # Reading

    def reads(self, source: Any) -> bool:
        """Whether `source` is data of this kind.

        Your own modality is asked before the built-in ones, and only about the `Path` of a file or folder that exists.
        """
        return False

    def read(self, source: Any, request: ReadRequest) -> Dataset | ArrayLike:
        """Return the examples [N, ...] of a `source` that it `reads`, or a `Dataset` that has their labels too.

        The user's own labels and conditions are attached afterwards, and the result is checked against any model.
        """
        raise NotImplementedError

    # Training

    def fit_codec(self, data: Dataset, options: TrainOptions) -> BaseCodec:
        """The codec of a new model. The default standardises each channel, unless `options` name another codec."""
        return codecs.fit_codec(data, options)

    def finetuned_codec(self, codec: BaseCodec, data: Dataset, options: TrainOptions) -> BaseCodec:
        """A model's codec, with the bounds, values and units of the data that it is to be fine-tuned on."""
        return with_data_codec(codec, codecs.refitted(data_codec_of(codec), data, options))

    def defaults(self) -> Defaults:
        """What a run chooses where the user does not. The default is EDM, beside a Gaussian mixture of the data.

        To change the network, or to add a transform that augments each batch, extend the `Defaults` that this returns.
        The mixture is fitted to the examples as they were read, with no augmentation.
        """
        return MixtureDefaults()

    def preview(self, examples: np.ndarray, format: Format) -> Image.Image:
        """A picture of examples [N, ...], in the data's own units. The default draws each one's values as a line."""
        return plotting.lines(np.asarray(examples).reshape(len(examples), -1), "value")

    def preview_count(self, format: Format) -> int:
        """How many samples a run's previews show."""
        elements = math.prod(format.shape)
        if elements > 16 * PREVIEW_ELEMENTS:
            return 1
        side = math.isqrt(PREVIEW_ELEMENTS // elements)
        return min(max(side, MIN_PREVIEW_SIDE), MAX_PREVIEW_SIDE) ** 2

    def describe_examples(self, data: Dataset, format: Format) -> str:
        """What a run's summary calls the data, after its count."""
        return f"examples of {shape_text(data.examples.shape[1:])}, {format.dtype}"

    def describe_codec(self, codec: BaseCodec) -> summaries.Rows:
        """The rows of a run's summary that say how the data is encoded: each a flag and its value."""
        return summaries.codec_rows(codec)

    # Sampling

    def write(self, sample: np.ndarray, path: Path) -> None:
        """Write one sample, in the data's own units and layout, to a path that has one of the `endings`.

        The path is a draft. sigmaspace moves it into place, protects existing files, and resumes a stopped job.
        """
        np.save(path, sample)

    def writer(self, format: Format, out: Path) -> SampleWriter:
        """The writer for a file or a folder. Override it only for a format that holds many samples in one file.

        By default a .npy file holds all of the samples, and any other file or a folder is written by `write`.
        """
        name = out.name.lower()
        if name.endswith(".npy"):
            return NpyWriter()
        if name.endswith(self.endings):
            return SingleSampleWriter(self.write)
        if out.suffix and not out.is_dir():
            endings = " or ".join(dict.fromkeys([".npy", *self.endings]))
            raise InputError(f"{out} is not a folder. Samples go to a folder, or to a {endings} file.")
        return SampleFolderWriter(self.write, self.endings[0])

    def collect(self, samples: PendingSamples, frame: bool | str | None = None) -> Any:
        """Make all of the samples, as what `Model.sample` returns. By default that is a tensor."""
        if frame:
            raise InputError(f"Samples of shape {samples.format.data_shape} are not rows of a table. Remove frame.")
        return samples.run()

    def plan_samples(self, model: BaseModel, n: int | None, options: Mapping[str, Any]) -> SamplePlan:
        """Plan `n` samples. The options are those of `Model.sample`, with their conditions and noise already read."""
        _refuse_row_options(model.codec.format, options)
        job = SamplingJob(model, n, **only(JobOptions, options))
        job.require_every_condition()
        return SamplePlan(job, job.samples())

    def complete(
        self, model: BaseModel, examples: np.ndarray, unknown: np.ndarray, options: Mapping[str, Any]
    ) -> PendingSamples:
        """Plan `n` completions of each example, with new values where `unknown`, which is shaped like the examples.

        By default a model that has learnt to be given values is given them. For any other, they are a measurement, and
        the rest is sampled from the posterior.
        """
        if not unknown.any():
            raise InputError("There is nothing to inpaint. Give a mask that is white there, or leave gaps.")
        method = GivenValues if can_be_given_values(model, options) else Inpainting
        return complete_each(method.of, model, examples, unknown, options)

    def open_to_edit(self, format: Format, source: object, encoding: str | None, has_gaps: bool) -> object:
        """What an edit reads its examples from. A modality opens the source here to keep more of it than arrays."""
        return source

    def like_originals(self, samples: PendingSamples, originals: Originals) -> PendingSamples:
        """The results of an edit, with the `provenance` that lets them be written as their originals were."""
        return samples

    # Scoring

    def metrics(self, samples: np.ndarray, real: np.ndarray, format: Format) -> dict[str, float]:
        """Measure samples against as many real examples, both [N, ...] in the data's own units.

        `evaluate` and `report` show each figure under its name, after the `standardised_metrics`, and beside what other
        real examples score in place of the samples. By default there are none.
        """
        return {}

    def standardised_metrics(self, y: Tensor, reference: Tensor, format: Format) -> dict[str, float]:
        """Measure samples against as many real examples, both standardised [N, C, ...].

        By default these are the sliced Wasserstein distance, and the errors of marginals and correlations.
        """
        return wasserstein_scores(y, reference) | moment_scores(y, reference)

    def extractor(self, choice: FeatureChoice, codec: BaseCodec, device: torch.device) -> Extractor:
        """The features for the Frechet distance, KID, precision and recall. `choice` is the option `features`."""
        extractor = general_extractor(choice or VALUES, codec)
        if extractor is None:
            raise InputError(
                f"Examples of shape {codec.format.data_shape} are not pictures. Use values, or FILE.py:FUNCTION."
            )
        return extractor

    def check_evaluation(self, format: Format, target: str | None, has_samples: bool) -> None:
        """Refuse a `target` to predict, or samples from another tool, unless `evaluate` can use them."""
        if target is not None or has_samples:
            flag = "--samples" if target is None else "--target"
            raise InputError(f"{flag} is for tables, and this model's examples are {format.data_shape}. Remove it.")

    def evaluate(self, comparison: SampleComparison, extractor: Extractor, target: str | None) -> Evaluation:
        """Take every measure of the samples: the distances in features, the `metrics`, and the check for copies."""
        return measure_samples(comparison, extractor, self.standardised_metrics, self.metrics, comparison.copies())

    def exhibits(self, comparison: SampleComparison, evaluation: Evaluation, shows_real: bool) -> Exhibits:
        """What a report shows beside the measures. By default that is the `preview` of samples and real examples."""
        return Exhibits(Disclosure.of(evaluation, shows_real))

    def example_scores(self, examples: ScoredData, seed: int) -> Mapping[str, Sequence[Any]]:
        """Further columns of `likelihood --out`, each with an entry for each example. By default there are none."""
        return {}

    def likelihood_notes(self, examples: np.ndarray, codec: BaseCodec) -> list[str]:
        """What the likelihood of these examples should be read with."""
        return channel_notes(data_codec_of(codec))


def _refuse_row_options(format: Format, options: Mapping[str, Any]) -> None:
    if "gaps" in options:
        raise InputError("Only the rows of a table have gaps. Remove --gaps or --no-gaps.")
    not_rows = f"is for tables, and this model's examples have shape {format.data_shape}."
    if "given" in options:
        raise InputError(f"--given {not_rows} Give a condition with --condition.")
    for name in ("balance", "where"):
        if options.get(name):
            raise InputError(f"--{name} {not_rows} Remove it.")


def modality_of(model: BaseModel) -> Modality:
    """A model's modality, whose type the engine does not know."""
    return model.modality
