"""Running a text encoder over the captions once, before training."""

import torch

from sigmaspace.arrays.datasets import ImageDataset
from sigmaspace.data.conditioners.base import TEXT
from sigmaspace.data.dataset import Dataset
from sigmaspace.errors import InputError
from sigmaspace.model.base import BaseModel
from sigmaspace.options.training import TrainOptions
from sigmaspace.pretrained.reference import Reference
from sigmaspace.progress import Progress
from sigmaspace.text.conditioners import Text
from sigmaspace.text.encoder import TextEncoder, as_captions
from sigmaspace.training.encoders import pin


def conditioner_for(data: Dataset, model: BaseModel | None, options: TrainOptions, device: torch.device) -> Text | None:
    """That of a `model` that exists, or else the one that the options ask for, with its encoder ready to run."""
    if model:
        conditioner = model.conditioners.get(TEXT)
        if not isinstance(conditioner, Text):
            return None
        _require_captions(data)
        pin(conditioner.pretrained, device)
        model.use_pretrained(conditioner.pretrained)
        return conditioner
    if "text_encoder" not in options:
        return None
    _require_captions(data)
    encoder = TextEncoder(Reference(str(options["text_encoder"])))
    pin(encoder, device)
    return Text.of(encoder, data.conditions[TEXT].examples)


def embed_captions(conditioner: Text, data: Dataset, quiet: bool) -> None:
    """Fill the cache of embeddings, and note in the data any captions that were too long."""
    with Progress("Embedding captions", quiet) as progress:
        cut_count = conditioner.remember(data.conditions[TEXT].examples, progress.update)
    if cut_count:
        data.notes = [*data.notes, f"{cut_count:,} captions were cut to their first {conditioner.limit} tokens"]


def _require_captions(data: Dataset) -> None:
    if TEXT in data.conditions and any(as_captions(data.conditions[TEXT].examples)):
        return
    remedy = f"Give each example a '{TEXT}', or pass --condition {TEXT}=FILE.txt with a caption on each line."
    if isinstance(data, ImageDataset):
        remedy = (
            "Put a NAME.txt or NAME.caption beside each image, or among them a metadata.jsonl or metadata.csv with "
            "the columns file_name and text."
        )
    raise InputError(f"The text encoder needs captions, and the data has none. {remedy}")
