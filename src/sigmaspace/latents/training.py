"""Running an autoencoder over the pictures once, before training."""

from collections.abc import Mapping
from typing import Any

import torch

from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners.base import TOKENS
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.source import ArraySource, Source
from sigmaspace.data.wording import shape_text
from sigmaspace.errors import InputError
from sigmaspace.latents.autoencoder import Autoencoder, DiffusersAutoencoder
from sigmaspace.latents.sources import MAX_FROM_A_STREAM, CachedLatents, StreamedLatents, cached_latents
from sigmaspace.modality import Modality
from sigmaspace.modality.codecs import Standardisation
from sigmaspace.modality.summaries import Rows
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import flag_for
from sigmaspace.options.training import TrainOptions
from sigmaspace.pretrained.reference import Reference
from sigmaspace.progress import Progress
from sigmaspace.training.encoders import pin


def autoencoder_for(
    data: Dataset, modality: Modality, model: BaseModel | None, options: TrainOptions, device: torch.device
) -> Autoencoder | None:
    """That of a `model` that exists, or else the one that the options ask for, once it has been tried on the data."""
    if model and isinstance(model.codec, Autoencoder):
        _require_cacheable(data, options)
        pin(model.codec.pretrained, device)
        model.use_pretrained(model.codec.pretrained)
        codec = model.codec
    elif model is None and "autoencoder" in options:
        _require_cacheable(data, options)
        pictures = modality.fit_codec(data, _for_pictures(options))
        encoder = DiffusersAutoencoder(Reference(str(options["autoencoder"])))
        pin(encoder, device)
        codec = Autoencoder.of(encoder, pictures)
    else:
        return None
    codec.require_round_trip(data.examples[:1])
    return codec


def _for_pictures(options: TrainOptions) -> TrainOptions:
    """--mean and --std are those of the latents."""
    options = options.copy()
    options.pop("mean", None)
    options.pop("std", None)
    return options


def _require_cacheable(data: Dataset, options: TrainOptions) -> None:
    if "codec" in options:
        raise InputError("The autoencoder is the codec. Remove --codec or --autoencoder.")
    for name in ("crop", "augment"):
        if options.get(name):
            raise InputError(
                f"Latents are encoded once, and {flag_for(name)} would need new ones at each step. "
                f"Remove {flag_for(name)}. --size and --flip work with an autoencoder."
            )
    has_paired_image = any(found.examples.ndim > 2 and name != TOKENS for name, found in data.conditions.items())
    if options["flip"] and has_paired_image:
        raise InputError("With an autoencoder, a paired image cannot be mirrored with its example. Remove --flip.")


def latent_source(codec: Autoencoder, pictures: Source, identity: Mapping[str, Any], options: TrainOptions) -> Source:
    """Pictures in memory are encoded now, into the cache. Those of a stream are encoded as they come."""
    if not isinstance(pictures, ArraySource):
        return StreamedLatents(pictures, codec, options["flip"])
    examples = pictures.data.examples
    with Progress("Encoding", options["quiet"]) as progress:
        views = [cached_latents(codec, examples, identity["values"], flipped=False, report=progress.update)]
    if options["flip"]:
        with Progress("Encoding mirror images", options["quiet"]) as progress:
            views.append(cached_latents(codec, examples, identity["values"], flipped=True, report=progress.update))
    return CachedLatents(
        pictures.data, pictures.rows, ignores_layout=pictures.ignores_layout, views=views, format=codec.format
    )


def standardised(codec: Autoencoder, source: Source, data: Dataset, options: TrainOptions) -> Autoencoder:
    """The codec of a new model: with the mean and the scale of a `latent_source`, and its error on the data."""
    latents = source.views[0] if isinstance(source, CachedLatents) else source.head(MAX_FROM_A_STREAM).y.numpy()
    mean, std = Standardisation.of(options)
    latent_codec = Codec.fit(latents, "first", mean=mean, std=std, bounds=(None, None), discrete=False)
    return codec.with_codecs(codec.data_codec, latent_codec).measured_on(data.examples)


def autoencoder_rows(codec: Autoencoder) -> Rows:
    """What a run's summary says of it."""
    error = f"The reconstruction error is {codec.error} (root mean square), a PSNR of {codec.psnr:.1f} dB"
    return [
        ("--autoencoder", f"{codec.summary()}, to {shape_text(codec.shape)}"),
        ("", f"{error}. No sample is truer than that; a larger --size lowers it"),
    ]
