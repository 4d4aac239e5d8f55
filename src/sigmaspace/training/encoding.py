"""Running a model's autoencoder and text encoder over the data once, before training."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import torch

from sigmaspace.core.base_model import BaseModel
from sigmaspace.data.autoencoder import Autoencoder, DiffusersAutoencoder
from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners.base import TEXT, TOKENS
from sigmaspace.data.conditioners.text import Text
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.latents import MOST_FROM_A_STREAM, CachedLatents, StreamedLatents, cached_latents
from sigmaspace.data.source import ArraySource, Source
from sigmaspace.data.text_encoder import TextEncoder, as_captions
from sigmaspace.errors import InputError
from sigmaspace.options.declaration import flag_for
from sigmaspace.progress import Progress
from sigmaspace.training.building import given_moments, new_codec
from sigmaspace.training.settings import Settings, settings_from
from sigmaspace.training.student import NoData


def embed_captions(data: Dataset, model: BaseModel | None, settings: Settings, device: torch.device) -> None:
    """Cache the embeddings of the data's captions. For a new model, they get their conditioner."""
    text = model.conditioners.get(TEXT) if model else None
    if not (isinstance(text, Text) if model else "text_encoder" in settings):
        return
    if TEXT not in data.conditions or not any(as_captions(captions := data.conditions[TEXT].examples)):
        raise InputError(f"The text encoder needs captions, and the data has none. {_how_to_caption(data)}")
    if not isinstance(text, Text):
        text = data.conditions[TEXT].conditioner = Text.of(
            TextEncoder(str(settings["text_encoder"]), device=device), captions
        )
    text.pretrained.device = device
    with Progress("Embedding captions", settings["quiet"]) as progress:
        if cut := text.remember(captions, progress.update):
            data.notes = [*data.notes, f"{cut:,} captions were cut to their first {text.length} tokens"]


def _how_to_caption(data: Dataset) -> str:
    if data.form != "images":
        return f"Give each example a '{TEXT}', or pass --condition {TEXT}=FILE.txt with a caption on each line."
    return (
        "Put a NAME.txt beside each image, or among them a metadata.jsonl or metadata.csv with the columns "
        "file_name and text."
    )


def as_latents(
    source: Source,
    data: Dataset,
    identity: Mapping[str, Any],
    model: BaseModel | None,
    settings: Settings,
    device: torch.device,
) -> Source:
    """The source to train on, which gives latents if there is an autoencoder. A new model's data gets its codec."""
    codec = model.codec if model else None
    if not (isinstance(codec, Autoencoder) if model else "autoencoder" in settings) or isinstance(source, NoData):
        return source
    _require_cacheable(data, settings)
    if not isinstance(codec, Autoencoder):
        unscaled = settings_from({name: one for name, one in settings.items() if name not in ("mean", "std")})
        codec = Autoencoder.of(
            DiffusersAutoencoder(str(settings["autoencoder"]), device=device), new_codec(data, unscaled).format
        )
    codec.pretrained.device = device
    if isinstance(source, ArraySource):
        views = []
        for flipped in [False, True][: 1 + settings["flip"]]:
            with Progress("Encoding mirror images" if flipped else "Encoding", settings["quiet"]) as progress:
                views.append(cached_latents(codec, data.examples, identity["values"], flipped, progress.update))
        source = CachedLatents(**{one.name: getattr(source, one.name) for one in fields(ArraySource)}, views=views)
    else:
        source = StreamedLatents(source, codec, settings["flip"])
    if not model:
        latents = views[0] if isinstance(source, CachedLatents) else source.head(MOST_FROM_A_STREAM).y.numpy()
        mean, std = given_moments(settings)
        latent = Codec.fit(latents, "first", mean=mean, std=std, bounds=(None, None), discrete=False)
        data.codec = codec.with_format(codec.format, latent).measured_on(data.examples)
    elif "init" in settings:
        model.codec = codec.measured_on(data.examples)
    return source


def _require_cacheable(data: Dataset, settings: Settings) -> None:
    if "codec" in settings:
        raise InputError("The autoencoder is the codec. Remove --codec or --autoencoder.")
    if varied := [flag_for(name) for name in ("crop", "augment") if settings.get(name)]:
        raise InputError(
            f"Latents are encoded once, and {varied[0]} would need new ones at each step. "
            f"Remove {varied[0]}. --size and --flip work with an autoencoder."
        )
    pictures = [name for name, one in data.conditions.items() if one.examples.ndim > 2 and name != TOKENS]
    if settings["flip"] and pictures:
        raise InputError("With an autoencoder, a paired image cannot be mirrored with its example. Remove --flip.")
