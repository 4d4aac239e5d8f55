"""Reading the data of a run, and telling it from other data."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sigmaspace.core.model_data import labels_for, read_for
from sigmaspace.data.dataset import Dataset, read_dataset
from sigmaspace.data.given import read_partners
from sigmaspace.data.statistics import fingerprint
from sigmaspace.errors import InputError
from sigmaspace.models.model import Model
from sigmaspace.training.options import Options


def read(source: Any, labels: Any, given: Any, asked: Mapping[str, Any], start: Model | None) -> Dataset:
    """The data as a run's options shape it, or as the model that it starts from needs it."""
    if asked.get("crop") and (given is not None or (start and start.given)):
        raise InputError("Crops cannot be paired with a condition. Cut the pairs first, or use --size.")
    if start:
        return _for_model(start, source, labels, given, asked)
    options = {name: asked[name] for name in ("size", "crop", "channels", "columns", "classes") if name in asked}
    resample = asked.get("resample", "nearest" if asked.get("discrete") else None)
    data = read_dataset(source, labels, resample=resample, **options)
    if names := asked.get("given_columns"):
        if given is not None:
            raise InputError("Give a condition from a file, or from columns, not both.")
        known = read_dataset(source, columns=names)
        rest = [index for index, name in enumerate(data.names) if name.casefold() not in map(str.casefold, names)]
        if not rest:
            raise InputError("Every column is given, which leaves none to learn.")
        learnt, whole = [data.names[index] for index in rest], [data.whole[index] for index in rest]
        return Dataset(data.examples[:, rest], data.labels, data.classes, names=learnt, whole=whole, given=known)
    return data if given is None else replace(data, given=read_partners(data, given, asked.get("resample")))


def _for_model(model: Model, source: Any, labels: Any, given: Any, asked: Mapping[str, Any]) -> Dataset:
    options: dict[str, Any] = {name: asked.get(name) for name in ("size", "crop", "resample")}
    data = read_for(model, source, labels, given, resize=True, **options)
    indices = labels_for(model, data)
    return replace(data, labels=None if indices is None else indices.numpy(), classes=model.classes)


def identity(data: Dataset) -> dict[str, Any]:
    def hashed(array: np.ndarray | None) -> str | None:
        return None if array is None else fingerprint(array)

    return {
        "count": len(data),
        "shape": list(data.examples.shape[1:]),
        "type": data.examples.dtype.name,
        "columns": list(data.names),
        "values": hashed(data.examples),
        "labels": hashed(data.labels),
        "conditions": hashed(data.given.examples if data.given else None),
    }


def difference(then: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """The first way in which two identities differ, in words."""
    for name, had in then.items():
        if had != now[name] and name in ("values", "labels", "conditions"):
            return f"it had {'no' if had is None else 'other' if now[name] else 'its own'} {name}"
        if had != now[name]:
            return f"the {name} of its examples was {had}, and is now {now[name]}"
    return None


def sources(data: Any, options: Options) -> dict[str, str | None]:
    """Where the data was, for a report. What came from memory has no path."""
    given = {"data": data, "labels": options.labels, "given": options.given}
    return {
        name: str(Path(value).absolute()) if isinstance(value, str | os.PathLike) else None
        for name, value in given.items()
        if value is not None
    }


def relative_to(run: Path, sources: Iterable[Path]) -> list[str]:
    """The way from a run to its data, which holds when both are moved together. Windows has none between drives."""
    start, places = run.resolve(), [source.resolve() for source in sources]
    return [Path(os.path.relpath(place, start)).as_posix() for place in places if place.drive == start.drive]
