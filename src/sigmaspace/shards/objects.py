"""The objects of Hugging Face's `datasets` as shards. The library is never imported: whoever has one has done that."""

import io
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from sigmaspace.arrays.item_keys import TARGET_KEYS
from sigmaspace.data.conditioners.base import UNNAMED
from sigmaspace.data.gaps import as_array
from sigmaspace.errors import InputError
from sigmaspace.shards.fields import class_column
from sigmaspace.shards.outages import MissingFile, Unreachable, retried
from sigmaspace.shards.parquet import read_file, with_file
from sigmaspace.shards.records import RECORD_BYTES, OnDamage, Record, Shard, class_name, size_of

PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
#: The statuses by which a server says that it is up, and has no such file.
GONE = (404, 410)


def training_split(source: Any) -> Any:
    """Of a DatasetDict, the split "train" or the only one. Anything else is returned as it is."""
    if not _is_one_of(source, "DatasetDict", "IterableDatasetDict"):
        return source
    if "train" in source:
        return source["train"]
    if len(source) == 1:
        return next(iter(source.values()))
    splits = ", ".join(map(str, source)) or "none"
    raise InputError(f"The DatasetDict has no split 'train'. Give one of its splits, which are: {splits}.")


def shards_of(source: Any) -> list[Shard]:
    """Empty for what is read whole: rows of numbers, items with a condition, and a Dataset that gives no images."""
    if not _is_one_of(source, "Dataset", "IterableDataset"):
        return []
    is_indexed = _is_one_of(source, "Dataset")
    features = source.features or {}
    images = {name: feature for name, feature in features.items() if _is_one_of(feature, "Image")}
    first_item = {}
    if not images and not is_indexed:  # after `map`, no features are declared
        first_item = _first_fields(source)
    columns = [*features, *first_item]
    has_examples = bool(images) or any(map(_is_example, first_item.values()))
    is_formatted = is_indexed and source.format["type"] is not None
    if not has_examples or UNNAMED in columns or is_formatted:
        return []

    if images:
        source = _undecoded(source, images)
    shards: list[Shard]
    if is_indexed:
        shards = [IndexedShard(source)]
    else:
        shards = [IterableShard(source, index) for index in range(source.num_shards)]
    declared = _declared_classes(features, first_item)
    for shard in shards:
        shard.class_column, shard.class_names = class_column(declared, columns)
    return shards


def _undecoded(dataset: Any, images: Mapping[str, Any]) -> Any:
    """The data set with its images as the bytes of their files, unless the user has asked for a conversion."""
    dataset = dataset.with_format(None)
    for name, feature in images.items():
        if feature.decode and not feature.mode:
            dataset = dataset.cast_column(name, sys.modules["datasets"].Image(decode=False))
    return dataset


def _declared_classes(features: Mapping[str, Any], first_item: Mapping[str, Any]) -> dict[str, Sequence[str]]:
    """The columns that may hold classes, with the names of those if they are known."""
    declared = {name: feature.names for name, feature in features.items() if _is_one_of(feature, "ClassLabel")}
    for key in TARGET_KEYS:
        if isinstance(first_item.get(key), int):
            declared.setdefault(key, ())
    return declared


class IndexedShard(Shard):
    """A whole Dataset. Its rows are read in any order, and only when they are needed."""

    kind = name = "Dataset"

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def records(self, on_damage: OnDamage, random: np.random.Generator | None = None) -> Iterator[Record]:
        numbers: Iterable[int] = range(len(self.dataset))
        if random is not None:
            numbers = map(int, random.permutation(len(self.dataset)))
        for number in numbers:
            yield Record(self, number, f"row-{number}", partial(self._row, number))

    def class_counts(self) -> Counter[str | None] | None:
        if not self.class_column:
            return None
        labels = self.dataset.select_columns([self.class_column])[:][self.class_column]
        return Counter(class_name(label, self.class_names) for label in labels)

    def _row(self, number: int) -> dict[str, Any]:
        return _fields(_fetched(f"Row {number:,} of the Dataset", lambda: self.dataset[number]))


class IterableShard(Shard):
    """One of the shards of an IterableDataset. Its items can be read only in turn."""

    kind = "IterableDataset"

    def __init__(self, dataset: Any, index: int) -> None:
        self.dataset = dataset
        self.index = index
        self.name = f"shard-{index}"

    def records(self, on_damage: OnDamage, random: np.random.Generator | None = None) -> Iterator[Record]:
        dataset = self.dataset
        if dataset.num_shards > 1:
            dataset = dataset.shard(dataset.num_shards, self.index)
        for number, item in enumerate(_RetriedItems(dataset, f"Shard {self.index} of the IterableDataset")):
            key = str(item.get("__key__", f"row-{number}"))
            fields = _fields(item)
            yield Record(self, number, key, fields, RECORD_BYTES + size_of(fields))


class _RetriedItems(Iterator[Any]):
    """The items of a stream. The library cannot go on after an error, so it is started again and brought back there.

    No error is taken for damage: a download that breaks off raises the same ones as a file that was cut short.
    """

    def __init__(self, dataset: Any, name: str) -> None:
        self.dataset = dataset
        self.name = name
        self.count = 0
        self.items: Iterator[Any] | None = None

    def __next__(self) -> Any:
        item = retried(self._next)
        self.count += 1
        return item

    def _next(self) -> Any:
        try:
            if self.items is None:
                self.items = islice(self.dataset, self.count, None)
            return next(self.items)
        except StopIteration:
            raise
        except Exception as error:  # the user's own code, or a download
            self.items = None
            raise Unreachable(f"{self.name}, at row {self.count:,},", error) from error


def _is_one_of(source: Any, *classes: str) -> bool:
    """Whether an object is of one of these classes of `datasets`."""
    return any(isinstance(source, getattr(sys.modules.get("datasets"), name, ())) for name in classes)


def _first_fields(dataset: Any) -> dict[str, Any]:
    return _fields(next(_RetriedItems(dataset, "The IterableDataset"), {}))


def _is_example(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (isinstance(value, dict) and "bytes" in value)


def _fields(item: Mapping[str, Any]) -> dict[str, Any]:
    return {str(name): _plain(value) for name, value in item.items()}


def _plain(value: Any) -> Any:
    """An image as a file's content, so that one set of rules decodes it, and numbers as an array or a scalar."""
    if isinstance(value, Image.Image):
        return {"bytes": _encoded_if_sound(value)}
    if isinstance(value, list | np.ndarray | np.generic | torch.Tensor):
        with suppress(InputError):
            array = as_array(value)
            holds_numbers = array.ndim > 0 and array.dtype.kind in "buif"
            if holds_numbers:
                return array.copy()
            return array.tolist()
    return with_file(value, _at_path)


def _encoded(image: Image.Image) -> bytes:
    file = io.BytesIO()
    file_format = "PNG" if image.mode in PNG_MODES else "TIFF"
    image.save(file, file_format, compress_level=0)
    return file.getvalue()


def _encoded_if_sound(image: Image.Image) -> bytes:
    """Pillow decodes an image only now. One that is damaged costs its own record, which then has no image."""
    try:
        return _encoded(image)
    except (OSError, SyntaxError):
        return b""


def _at_path(path: str) -> bytes:
    """The library opens its own addresses, such as those inside a zip."""
    if "://" not in path:
        return read_file(Path(path))
    download = partial(sys.modules["datasets"].Image().decode_example, {"bytes": None, "path": path})
    return _encoded(_fetched(path, download))


def _fetched(name: str, fetch: Callable[[], Any]) -> Any:
    """The library downloads and decodes in one call, so only where an error arose tells damage from an outage."""
    try:
        return fetch()
    except Exception as error:  # each file system raises its own exception types
        modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
        if any(module.startswith("PIL.") for module in modules):
            raise
        cause = _first_cause(error)
        if _says_absent(cause):
            raise MissingFile(f"{name} is not there") from error
        raise Unreachable(name, cause) from error


def _first_cause(error: BaseException) -> BaseException:
    """fsspec reports any failure of a request as a missing file."""
    while isinstance(error, FileNotFoundError) and error.__cause__ is not None:
        error = error.__cause__
    return error


def _says_absent(error: BaseException) -> bool:
    status = getattr(error, "status", None) or getattr(getattr(error, "response", None), "status_code", None)
    if status is not None:
        return status in GONE
    return isinstance(error, FileNotFoundError | KeyError)  # the latter is a zip's
