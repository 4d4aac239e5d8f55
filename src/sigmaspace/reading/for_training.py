"""Opening the data of a run as a source, and telling it from other data."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sigmaspace import registry
from sigmaspace.arrays.windows import find_windows
from sigmaspace.data.codec import Codec, as_tensor
from sigmaspace.data.conditioners import Conditioner
from sigmaspace.data.conditioners.base import LABEL, TEXT, UNNAMED
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.duplicates import equal_groups
from sigmaspace.data.request import Request
from sigmaspace.data.source import LAYOUT, ArraySource, Source, checked
from sigmaspace.data.transform_codec import AnyCodec
from sigmaspace.distillation.student import NoData
from sigmaspace.errors import InputError
from sigmaspace.files import names_a_path
from sigmaspace.latents.sources import StreamedLatents
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import flag_for
from sigmaspace.reading.aligned import read_for_crops
from sigmaspace.reading.conditions import by_name, paired, read_condition, read_partners, require_aligned
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.reading.for_model import read_for
from sigmaspace.reading.unused_options import require_used
from sigmaspace.shards import Shards
from sigmaspace.tables.model.codec import TableCodec
from sigmaspace.text.captions import add_captions, captions_in, lists_captions
from sigmaspace.text.conditioners import Text
from sigmaspace.training.settings import Settings
from sigmaspace.training.streaming import open_shards, pictures_of, require_used_by_shards

READING_OPTIONS = (
    "size",
    "crop",
    "channels",
    "columns",
    "classes",
    "condition_columns",
    "resample",
    "types",
    "header",
    "encoding",
    "gaps",
    "min_count",
    "masks",
)
#: With any of these, a table is plain numbers.
AFFINE_OPTIONS = ("codec", "mean", "std", "bounds", "discrete", "channel_axis")


def as_source(data: Any) -> Source | None:
    """The user's own source, if `data` is one or names a registered one."""
    if isinstance(data, str) and data.partition(":")[0] in registry.names("source") and not names_a_path(data):
        return registry.create("source", data)
    return data if isinstance(data, Source) else None


def open_source(
    data: Any,
    labels: Any,
    condition: Any,
    asked: Mapping[str, Any],
    start: BaseModel | None,
    recorded: Mapping[str, Any] | None = None,
    codec: AnyCodec | None = None,
) -> Source:
    """The data as a run's options shape it, or as the model that it starts from needs it.

    For a run that exists, `recorded` is the identity of its data, and `codec` is its model's. The data is then
    read as it was at first.
    """
    if (source := as_source(data)) is not None:
        given = [name for name, one in (("labels", labels), ("condition", condition)) if one is not None]
        if unused := [*given, *(name for name in READING_OPTIONS if name in asked)]:
            raise InputError(
                f"A Source makes its own batches and conditions. Remove {', '.join(map(flag_for, unused))}."
            )
        if start and isinstance(source, NoData):
            return source.of(start)
        if start:
            _require_fitting(source, start)
        return source
    options = {name: asked[name] for name in READING_OPTIONS if name in asked}
    if "text_encoder" in asked and labels is None and not start:
        options.setdefault("classes", False)  # a class that is drawn at random would contradict a prompt
    options |= {"splits": "fit", "named_classes": asked.get("classes", False)}
    options["flat"] = recorded is not None and LAYOUT not in recorded
    if shards := _shards(data, labels, condition, asked, options, start):
        if recorded is None:
            require_used_by_shards(asked, shards)
        return shards
    if start:
        dataset = read_for(start, data, labels, condition, resize=True, **options)
        # A run's fingerprint is of the indices that its model gives the classes.
        dataset = dataset.with_classes(start.classes) if start.classes else dataset
    else:
        options.setdefault("resample", "nearest" if asked.get("discrete") else None)
        options["typed"] = not any(name in asked for name in AFFINE_OPTIONS)
        if codec and isinstance(codec.format, TableCodec):
            options["schema"] = codec.format.schema
        dataset = _read(data, labels, condition, asked, options)
    if recorded is None:
        require_used(asked, dataset, [data, labels, *by_name(condition).values()])
        for found in dataset.conditions.values():
            require_aligned(dataset, found, may_crop="size" in asked)
    if dataset.groups is None and dataset.held_out is None and dataset.form != "table" and not options["flat"]:
        dataset.groups = equal_groups(dataset)
        dataset.windows = find_windows(dataset.examples) if dataset.form == "array" else None
    return ArraySource(dataset, np.arange(len(dataset)), flat=options["flat"])


def _shards(
    data: Any, labels: Any, condition: Any, asked: Mapping[str, Any], options: dict[str, Any], start: BaseModel | None
) -> Shards | None:
    options = {"resample": "nearest" if asked.get("discrete") else None, **options}
    request = Request(labels, condition_names=[TEXT] if "text_encoder" in asked else [], **options)
    chosen = {} if condition is not None else chosen_conditioners(asked.get("conditioner"), ())
    return open_shards(data, request, condition, chosen, start)


def _require_fitting(source: Source, model: BaseModel) -> None:
    batch = checked(source.head(2))
    model.codec.format.require_shape(as_tensor(batch.y))
    model.conditioners.require_known(batch.condition)
    if lacking := [name for name in model.conditioners.from_data if name not in (LABEL, *batch.condition)]:
        raise InputError(f"The model needs the condition '{lacking[0]}'. Add it to {type(source).__name__}'s batches.")


def _read(data: Any, labels: Any, condition: Any, asked: Mapping[str, Any], options: dict[str, Any]) -> Dataset:
    names = condition if isinstance(condition, Mapping) else asked.get("condition_columns", ())
    chosen = chosen_conditioners(asked.get("conditioner"), names) | ({TEXT: Text()} if "text_encoder" in asked else {})
    given = by_name(condition, chosen)
    encoding = asked.get("encoding")
    if LABEL in given and labels is not None:
        raise InputError(f"The classes are given both as labels and as the condition '{LABEL}'. Remove one of them.")
    if UNNAMED in given and asked.get("condition_columns"):
        raise InputError("Give a condition from a file, or from columns, not both.")
    dataset = read_dataset(data, given.pop(LABEL, labels), condition_names=chosen.keys() - given.keys(), **options)
    if "text_encoder" in asked and TEXT not in given:
        add_captions(dataset, data, encoding, options["flat"])
    for name, source in given.items():
        source = Path(source) if isinstance(source, str) else source
        if isinstance(chosen.get(name), Text) and lists_captions(source):
            found = captions_in(source, dataset, encoding)
        elif name in chosen:
            found = read_condition(name, source, chosen[name], encoding)
        elif crop := asked.get("crop"):
            dataset.channel_axis = dataset.channel_axis or asked.get("channel_axis")
            found = read_for_crops(dataset, source, crop, asked.get("resample"), encoding=encoding)
        else:
            found = read_partners(dataset, source, asked.get("resample"), encoding)
        dataset.conditions[name] = paired(dataset, found)
        dataset.notes = [*dataset.notes, *(f"--condition: {note}" for note in found.plain_notes)]
    return dataset


def chosen_conditioners(choice: Any, names: Iterable[str]) -> dict[str, Conditioner]:
    """The `conditioner` option by the name of each condition. One without a name is for the only one of `names`."""
    choice = registry.create("conditioner", choice) if isinstance(choice, Mapping) and "options" in choice else choice
    return {name: registry.create("conditioner", one) for name, one in by_name(choice, names).items()}


def split(source: Source, format: Codec, settings: Settings, device: torch.device) -> tuple[Source, Source | None]:
    """The sources to train and to validate on."""
    if isinstance(source, ArraySource | Shards):
        source = replace(source, window=format.data_shape, workers=settings["workers"], pinned=device.type == "cuda")
    elif isinstance(source, StreamedLatents) and isinstance(source.pictures, Shards):
        source = replace(source, pictures=replace(source.pictures, workers=settings["workers"]))
    training, held_out = source.split(settings["holdout"], most := settings.get("most_held_out"))
    if (
        settings["holdout"]
        and most is None
        and held_out is None
        and not isinstance(pictures_of(source), ArraySource | Shards)
    ):
        raise InputError(f"{type(source).__name__} holds nothing out. Define its `split`, or remove --holdout.")
    return training, held_out


def identity_of(source: Source) -> dict[str, Any]:
    """As it will be once it is read back from the run's record."""
    identity = json.loads(json.dumps(source.identity()))
    return identity if isinstance(identity, dict) else {"identity": identity}


def difference(then: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """The first way in which two identities differ, in words."""
    for name in {**then, **now}:
        had, has = then.get(name), now.get(name)
        if had != has and name in ("values", "labels", "conditions"):
            return f"it had {'no' if had is None else 'other' if has else 'its own'} {name}"
        if had != has and name == LAYOUT:
            return "it had other masks, or another validation split"
        if had != has and name == "shards":
            return f"it had {had or 'no'} shards, and now has {has or 'none'}"
        if had != has:
            return f"the {name} of its examples was {had}, and is now {has}"
    return None


def places(data: Any, labels: Any, condition: Any) -> dict[str, Any]:
    """Where the data was, for a report and a config file. What came from memory has no path."""

    def place(value: Any) -> Any:
        return str(Path(value).absolute()) if isinstance(value, str | os.PathLike) else None

    found = {"data": None if as_source(data) is not None else place(data)}
    found |= {} if labels is None else {"labels": place(labels)}
    if isinstance(condition, Mapping):
        return found | {"condition": {name: place(one) for name, one in condition.items()}}
    return found if condition is None else found | {"condition": place(condition)}


def relative_to(run: Path, sources: Iterable[Path]) -> list[str]:
    """The way from a run to its data, which holds when both are moved together. Windows has none between drives."""
    start, places = run.resolve(), [source.resolve() for source in sources]
    return [Path(os.path.relpath(place, start)).as_posix() for place in places if place.drive == start.drive]
