"""Opening the data of a run as a source, and telling it from other data."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from sigmaspace import registry
from sigmaspace.data.codec import as_tensor
from sigmaspace.data.condition_option import by_name
from sigmaspace.data.conditioners import Conditioner
from sigmaspace.data.conditioners.base import LABEL, TEXT, UNNAMED
from sigmaspace.data.conditioners.learned import OwnModule
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.source import LAYOUT, ArraySource, Source, checked
from sigmaspace.distillation.no_data import NoData
from sigmaspace.errors import InputError
from sigmaspace.files import names_a_path
from sigmaspace.modality import modality_of
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import flag_for
from sigmaspace.reading.aligned import read_for_crops
from sigmaspace.reading.conditions import paired, read_condition, read_partners, require_aligned
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.reading.for_model import read_for
from sigmaspace.reading.streams import open_shards, with_classes_of
from sigmaspace.reading.unused_options import require_used, require_used_by_shards
from sigmaspace.tables.format import TableFormat
from sigmaspace.text.captions import add_captions, captions_in, lists_captions
from sigmaspace.text.conditioners import Text

#: The options of `train` that it hands on to whatever reads the data.
OPTIONS_PASSED_TO_READERS = (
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

Options = Mapping[str, Any]


def as_source(data: Any) -> Source | None:
    """The user's own source, if `data` is one or names a registered one."""
    if isinstance(data, Source):
        return data
    if isinstance(data, str) and data.partition(":")[0] in registry.names("source") and not names_a_path(data):
        return registry.create("source", data)
    return None


def open_source(
    data: Any,
    labels: Any,
    condition: Any,
    options: Options,
    start: BaseModel | None,
    resumed: BaseModel | None = None,
    ignores_layout: bool = False,
) -> Source:
    """The data as the options of `train` shape it.

    Args:
        start: the model that the run started from, if any, which the data must then fit.
        resumed: the model of the run, if that exists already. The data is then read as it was at first.
        ignores_layout: whether splits, masks and groups count for nothing, as the run's record may say.
    """
    source = as_source(data)
    if source is not None:
        _refuse_reading_options(labels, condition, options)
        return _fitting(source, start) if start else source

    reading = _reading_options(options, labels, start) | {"ignores_layout": ignores_layout}
    if start or resumed:
        reading["modality"] = modality_of(start or resumed)  # type: ignore[arg-type]
    chosen = chosen_conditioners(options.get("conditioner"), ()) if condition is None else {}
    shards = open_shards(data, labels, condition, options, reading, chosen, start)
    if shards and resumed:
        return with_classes_of(resumed, shards)
    if shards:
        require_used_by_shards(options, shards)
        return shards

    if start:
        dataset = _read_for_finetuning(start, data, labels, condition, reading)
    else:
        dataset = _read(data, labels, condition, options, reading | _new_model_options(options, resumed))
    if not resumed:
        require_used(options, dataset, [data, labels, *by_name(condition).values()])
        for found in dataset.conditions.values():
            require_aligned(dataset, found, may_crop="size" in options)
    if not ignores_layout:
        dataset.find_related_examples()
    return ArraySource(dataset, np.arange(len(dataset)), ignores_layout=ignores_layout)


def _refuse_reading_options(labels: Any, condition: Any, options: Options) -> None:
    given = {"labels": labels, "condition": condition} | {name: options.get(name) for name in OPTIONS_PASSED_TO_READERS}
    unused = [flag_for(name) for name, value in given.items() if value is not None]
    if unused:
        raise InputError(f"A Source makes its own batches and conditions. Remove {', '.join(unused)}.")


def _fitting(source: Source, model: BaseModel) -> Source:
    """The source, which must give what the model takes."""
    if isinstance(source, NoData):
        return source.of(model)
    batch = checked(source.head(2))
    model.codec.format.require_shape(as_tensor(batch.y))
    model.conditioners.require_known(batch.condition)
    for name in model.conditioners.from_data:
        if name != LABEL and name not in batch.condition:
            raise InputError(f"The model needs the condition '{name}'. Add it to {type(source).__name__}'s batches.")
    return source


def _reading_options(options: Options, labels: Any, start: BaseModel | None) -> dict[str, Any]:
    reading = {name: options[name] for name in OPTIONS_PASSED_TO_READERS if name in options}
    if "text_encoder" in options and labels is None and not start:
        reading.setdefault("classes", False)  # a class that is drawn at random would contradict a prompt
    if options.get("discrete"):
        reading.setdefault("resample", "nearest")
    return reading | {"splits": "fit", "sets_gaps_aside": True, "named_classes": options.get("classes", False)}


def _new_model_options(options: Options, resumed: BaseModel | None) -> dict[str, Any]:
    """Whether a table's columns get types, and those that they were given when the run began."""
    reading: dict[str, Any] = {"typed": not any(name in options for name in AFFINE_OPTIONS)}
    if resumed and isinstance(resumed.codec.format, TableFormat):
        reading["schema"] = resumed.codec.format.schema
    return reading


def _read_for_finetuning(start: BaseModel, data: Any, labels: Any, condition: Any, reading: Options) -> Dataset:
    reading = {name: value for name, value in reading.items() if name != "modality"}
    dataset = read_for(start, data, labels, condition, resize=True, **reading)
    if start.classes:  # a run's fingerprint is of the indices that its model gives the classes
        return dataset.with_classes(start.classes)
    return dataset


def _read(data: Any, labels: Any, condition: Any, options: Options, reading: Options) -> Dataset:
    names = condition if isinstance(condition, Mapping) else options.get("condition_columns", ())
    chosen = chosen_conditioners(options.get("conditioner"), names)
    if "text_encoder" in options:
        chosen[TEXT] = Text()
    given = by_name(condition, chosen)
    if LABEL in given and labels is not None:
        raise InputError(f"The classes are given both as labels and as the condition '{LABEL}'. Remove one of them.")
    if UNNAMED in given and options.get("condition_columns"):
        raise InputError("Give a condition from a file, or from columns, not both.")

    labels = given.pop(LABEL, labels)
    dataset = read_dataset(data, labels, condition_names=chosen.keys() - given.keys(), **reading)
    if "text_encoder" in options and TEXT not in given:
        add_captions(dataset, data, options.get("encoding"), reading["ignores_layout"])
    for name, source in given.items():
        found = _read_condition(dataset, name, source, chosen.get(name), options)
        dataset.conditions[name] = paired(dataset, found)
        dataset.notes = [*dataset.notes, *(f"--condition: {note}" for note in found.plain_notes)]
    return dataset


def _read_condition(
    dataset: Dataset, name: str, source: Any, conditioner: Conditioner | None, options: Options
) -> Dataset:
    encoding = options.get("encoding")
    if isinstance(source, str):
        source = Path(source)
    if isinstance(conditioner, Text) and lists_captions(source):
        return captions_in(source, dataset, encoding)
    if conditioner is not None:
        return read_condition(name, source, conditioner, encoding)
    if options.get("crop"):
        dataset.channel_axis = dataset.channel_axis or options.get("channel_axis")
        return read_for_crops(dataset, source, options["crop"], options.get("resample"), encoding=encoding)
    return read_partners(dataset, source, options.get("resample"), encoding)


def chosen_conditioners(choice: Any, names: Iterable[str]) -> dict[str, Conditioner]:
    """The option `conditioner`, by the name of each condition. One without a name is for the only one of `names`."""
    is_a_description = isinstance(choice, Mapping) and "options" in choice
    if is_a_description:
        choice = registry.create("conditioner", choice)
    return {name: _as_conditioner(part) for name, part in by_name(choice, names).items()}


def _as_conditioner(choice: Any) -> Conditioner:
    if isinstance(choice, nn.Module) and not isinstance(choice, Conditioner):
        return OwnModule(choice)
    return registry.create("conditioner", choice)


def identity_of(source: Source) -> dict[str, Any]:
    """A source's identity, as it will be once it is read back from the run's record."""
    identity = json.loads(json.dumps(source.identity()))
    if isinstance(identity, dict):
        return identity
    return {"identity": identity}


def difference(then: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """The first way in which two identities differ, in words."""
    for name in {**then, **now}:
        if then.get(name) != now.get(name):
            return _change(name, then.get(name), now.get(name))
    return None


def _change(name: str, then: Any, now: Any) -> str:
    if name == LAYOUT:
        return "it had other masks, or another validation split"
    if name == "shards":
        return f"it had {then or 'no'} shards, and now has {now or 'none'}"
    if name not in ("values", "labels", "conditions"):
        return f"the {name} of its examples was {then}, and is now {now}"
    if then is None:
        return f"it had no {name}"
    return f"it had other {name}" if now else f"it had its own {name}"


def paths_of(data: Any, labels: Any, condition: Any) -> dict[str, Any]:
    """Where the data is, for a report and a config file. What came from memory has no path."""
    paths: dict[str, Any] = {"data": None}
    if as_source(data) is None:
        paths["data"] = _path(data)
    if labels is not None:
        paths["labels"] = _path(labels)
    if isinstance(condition, Mapping):
        paths["condition"] = {name: _path(source) for name, source in condition.items()}
    elif condition is not None:
        paths["condition"] = _path(condition)
    return paths


def _path(source: Any) -> str | None:
    return str(Path(source).absolute()) if isinstance(source, str | os.PathLike) else None
