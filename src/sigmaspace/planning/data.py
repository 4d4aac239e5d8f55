"""A run's data, made ready for its model: through any pretrained encoders, and split for validation."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch

from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.conditioners import Conditioner
from sigmaspace.data.conditioners.base import TEXT
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.format import Format
from sigmaspace.data.source import Fetching, Source
from sigmaspace.distillation.no_data import NoData
from sigmaspace.errors import InputError
from sigmaspace.latents import training as latents
from sigmaspace.modality import Modality, modality_of
from sigmaspace.model.base import BaseModel
from sigmaspace.options.training import TrainOptions
from sigmaspace.reading.for_training import identity_of
from sigmaspace.reading.kinds import modality_for_data
from sigmaspace.text import training as text
from sigmaspace.training.plan import Plan


class Holdout(NamedTuple):
    """The fraction of the examples to validate on, and the cap on their count."""

    fraction: float
    max_count: int | None


class Split(NamedTuple):
    training: Source
    held_out: Source | None


@dataclass(frozen=True)
class TrainingData:
    """What a run learns from.

    Attributes:
        source: gives the batches. With an autoencoder, those are latents.
        dataset: all of the data if it is in memory, and otherwise the first examples of its stream.
        identity: JSON that tells it from other data.
        codec, conditioners: for a new model, those that pretrained encoders have already settled.
    """

    source: Source
    dataset: Dataset
    identity: dict[str, Any]
    modality: Modality
    codec: BaseCodec | None = None
    conditioners: Mapping[str, Conditioner] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Source, model: BaseModel | None) -> Self:
        """`model` is the one that is to learn it, unless that is new."""
        dataset = source.dataset()
        if model:
            modality = modality_of(model)
        else:
            modality = dataset.modality or modality_for_data(dataset)
        return cls(source, dataset, identity_of(source), modality)

    def through_encoders(self, model: BaseModel | None, options: TrainOptions, device: torch.device) -> Self:
        """Run any text encoder and autoencoder over the data. Both are tried before the data goes through either."""
        captions = text.conditioner_for(self.dataset, model, options, device)
        autoencoder = None
        if not isinstance(self.source, NoData):
            autoencoder = latents.autoencoder_for(self.dataset, self.modality, model, options, device)

        if autoencoder is not None and self.dataset.present is not None:
            raise InputError("An autoencoder needs every value, and the data has gaps. Remove --autoencoder.")

        data = self
        if captions:
            text.embed_captions(captions, self.dataset, options["quiet"])
            data = replace(data, conditioners={TEXT: captions})
        if autoencoder is None:
            return data
        source = latents.latent_source(autoencoder, self.source, self.identity, options)
        if model is None:
            return replace(data, source=source, codec=latents.standardised(autoencoder, source, self.dataset, options))
        if "init" in options:
            model.codec = autoencoder.measured_on(self.dataset.examples)
        return replace(data, source=source)

    def split(self, format: Format, holdout: Holdout, workers: int = 1, pinned: bool = False) -> Split:
        fetching = Fetching(format.data_shape, workers, pinned)
        return Split(*self.source.fetched_as(fetching).split(*holdout))

    def split_for(self, model: BaseModel, plan: Plan) -> Split:
        """As a planned run has it, with batches that are ready to be sent to the model's device."""
        holdout = Holdout(plan.holdout, plan.max_held_out)
        return self.split(model.codec.format, holdout, plan.workers, pinned=model.device.type == "cuda")
