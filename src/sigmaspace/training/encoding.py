"""Running a model's autoencoder and text encoder over the data once, before training."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import torch

from sigmaspace import cluster
from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners.base import TEXT, TOKENS
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.source import ArraySource, Source
from sigmaspace.distillation.student import NoData
from sigmaspace.errors import InputError
from sigmaspace.latents.autoencoder import Autoencoder, DiffusersAutoencoder
from sigmaspace.latents.sources import MAX_FROM_A_STREAM, CachedLatents, StreamedLatents, cached_latents
from sigmaspace.model.base import BaseModel
from sigmaspace.model.encoders import use_encoder
from sigmaspace.options.declaration import flag_for
from sigmaspace.pretrained.encoder import Pretrained
from sigmaspace.pretrained.reference import Reference
from sigmaspace.progress import Progress
from sigmaspace.text.conditioners import Text
from sigmaspace.text.encoder import TextEncoder, as_captions
from sigmaspace.training.building import given_moments, new_codec
from sigmaspace.training.settings import Settings, settings_from


def encode(
    source: Source,
    data: Dataset,
    identity: Mapping[str, Any],
    model: BaseModel | None,
    settings: Settings,
    device: torch.device,
) -> Source:
    """The source to train on, which gives latents if there is an autoencoder. The captions' embeddings are cached.

    A new model's data gets its codec and its conditioner. Both encoders are tried before the data goes through either.
    """
    text = _text_conditioner(data, model, settings, device)
    codec = None if isinstance(source, NoData) else _autoencoder(data, model, settings, device)
    if text:
        _embed_captions(text, data, settings)
    return _as_latents(codec, source, data, identity, model, settings) if codec else source


def _pin(encoder: Pretrained, device: torch.device) -> None:
    """Machines round differently, and all processes must describe one model. So they take the first one's outputs."""
    encoder.device = device
    encoder.pin()
    fingerprint = encoder.reference.fingerprint
    assert fingerprint
    outputs = cluster.on_rank_zero(lambda: fingerprint["outputs"])
    encoder.reference = replace(encoder.reference, fingerprint={**fingerprint, "outputs": outputs})


def _text_conditioner(data: Dataset, model: BaseModel | None, settings: Settings, device: torch.device) -> Text | None:
    text = model.conditioners.get(TEXT) if model else None
    if not (isinstance(text, Text) if model else "text_encoder" in settings):
        return None
    if TEXT not in data.conditions or not any(as_captions(data.conditions[TEXT].examples)):
        raise InputError(f"The text encoder needs captions, and the data has none. {_how_to_caption(data)}")
    if model and isinstance(text, Text):
        _pin(text.pretrained, device)
        use_encoder(model, text.pretrained)
        return text
    encoder = TextEncoder(Reference(str(settings["text_encoder"])))
    _pin(encoder, device)
    text = Text.of(encoder, data.conditions[TEXT].examples)
    data.conditions[TEXT].conditioner = text
    return text


def _embed_captions(text: Text, data: Dataset, settings: Settings) -> None:
    with Progress("Embedding captions", settings["quiet"]) as progress:
        if cut := text.remember(data.conditions[TEXT].examples, progress.update):
            data.notes = [*data.notes, f"{cut:,} captions were cut to their first {text.limit} tokens"]


def _how_to_caption(data: Dataset) -> str:
    if data.form != "images":
        return f"Give each example a '{TEXT}', or pass --condition {TEXT}=FILE.txt with a caption on each line."
    return (
        "Put a NAME.txt or NAME.caption beside each image, or among them a metadata.jsonl or metadata.csv with "
        "the columns file_name and text."
    )


def _autoencoder(
    data: Dataset, model: BaseModel | None, settings: Settings, device: torch.device
) -> Autoencoder | None:
    codec = model.codec if model else None
    if not (isinstance(codec, Autoencoder) if model else "autoencoder" in settings):
        return None
    _require_cacheable(data, settings)
    if model and isinstance(codec, Autoencoder):
        _pin(codec.pretrained, device)
        codec = codec.pretrained.named_by(codec)
        model.codec = codec
    else:
        unscaled = settings_from({name: one for name, one in settings.items() if name not in ("mean", "std")})
        format = new_codec(data, unscaled).format
        encoder = DiffusersAutoencoder(Reference(str(settings["autoencoder"])))
        _pin(encoder, device)
        codec = Autoencoder.of(encoder, format)
    codec.require_round_trip(data.examples[:1])
    return codec


def _as_latents(
    codec: Autoencoder,
    source: Source,
    data: Dataset,
    identity: Mapping[str, Any],
    model: BaseModel | None,
    settings: Settings,
) -> Source:
    if isinstance(source, ArraySource):
        views = []
        for flipped in [False, True][: 1 + settings["flip"]]:
            with Progress("Encoding mirror images" if flipped else "Encoding", settings["quiet"]) as progress:
                views.append(cached_latents(codec, data.examples, identity["values"], flipped, progress.update))
        pictures = {one.name: getattr(source, one.name) for one in fields(ArraySource)}
        source = CachedLatents(**pictures, views=views, format=codec.format)
    else:
        source = StreamedLatents(source, codec, settings["flip"])
    if not model:
        latents = views[0] if isinstance(source, CachedLatents) else source.head(MAX_FROM_A_STREAM).y.numpy()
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
