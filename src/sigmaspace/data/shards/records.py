"""A shard, its records, and which fields of a record hold its example, its class and its caption."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sigmaspace.data.captions import CAPTION_COLUMNS
from sigmaspace.data.folders import EXTENSIONS, OTHER_IMAGES
from sigmaspace.data.item_keys import EXAMPLE_KEYS, LABEL_KEYS
from sigmaspace.data.tables import tidy
from sigmaspace.errors import InputError

CLASS_KEYS, CAPTION_KEYS = ("cls", *LABEL_KEYS), ("txt", *CAPTION_COLUMNS)
IMAGE_KEYS = tuple(ending[1:] for ending in (*EXTENSIONS, *OTHER_IMAGES))
#: A file is told from others by its size and by this many pieces of it, evenly spaced.
PIECES, PIECE_BYTES = 4, 2**14
#: What a record takes in memory apart from any content that it holds.
RECORD_BYTES = 1024
#: Is told the name of something that is damaged, and the cause.
OnDamage = Callable[[str, object], None]


class Unreachable(InputError):
    """A shard cannot be read at present. Unlike damage, that may pass, so skipping it would change the batches."""

    def __init__(self, name: object, error: Exception) -> None:
        cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        super().__init__(f"{name} cannot be read ({cause}). Put that right, and run the same command again.")


class Shard:
    """Records that can be read in turn.

    Attributes:
        class_column, class_names: a column of Hugging Face's type `ClassLabel`, and the names of its classes.
    """

    kind: ClassVar[str]
    name: str
    class_column: str | None = None
    class_names: Sequence[str] = ()

    def records(self, on_damage: OnDamage, random: np.random.Generator | None = None) -> "Iterator[Record]":
        """Every record, undecoded. With `random` they are shuffled as far as the format makes that cheap."""
        raise NotImplementedError

    def labels(self, most: int) -> tuple[list[str | None], bool]:
        """The classes of the first `most` records, or of all if that is cheap, and whether those are all."""
        records = list(islice(self.records(lambda *_: None), most + 1))
        return [record.label_if_sound() for record in records], len(records) <= most

    def working_bytes(self) -> int:
        """The memory that reading it may take, where that is known to be much."""
        return 0

    def digest(self) -> str | None:
        """What tells this shard from another without reading it whole, if anything does."""
        return None


@dataclass(eq=False)
class FileShard(Shard):
    path: Path
    name: str

    def digest(self) -> str:
        try:
            size, digest = self.path.stat().st_size, hashlib.sha256()
            with self.path.open("rb") as file:
                for piece in range(PIECES):
                    file.seek(max(size - PIECE_BYTES, 0) * piece // (PIECES - 1))
                    digest.update(file.read(PIECE_BYTES))
        except OSError as error:
            raise Unreachable(self.path, error) from error
        return f"{size} {digest.hexdigest()}"


class Record(NamedTuple):
    """The record with this `number` in its shard. Its `content`, or a field of that, may be a function that reads it.

    `size` is the bytes that it holds in memory.
    """

    shard: Shard
    number: int
    key: str
    content: Any
    size: int = RECORD_BYTES

    @property
    def name(self) -> str:
        return f"{self.shard.name}/{self.key}"

    def example(self, column: str | None) -> bytes | np.ndarray:
        """The content of an image file, or an array."""
        fields = _loaded(self.content)
        value = _loaded(fields[key := example_key(fields, column)])
        if isinstance(value, Mapping):
            value = _loaded(value.get("bytes"))
        if not isinstance(value, bytes | np.ndarray):
            raise ValueError(f"its '{key}' holds no image")
        return value

    def label(self) -> str | None:
        column, names = self.shard.class_column, self.shard.class_names
        return class_name(self._first_of([column] if column else CLASS_KEYS), names)

    def label_if_sound(self) -> str | None:
        try:
            return self.label()
        except Unreachable:
            raise
        except (ValueError, RecursionError):  # which is reported when the record is decoded
            return None

    def caption(self) -> str:
        """Of several captions, the first."""
        caption = self._first_of(CAPTION_KEYS)
        caption = caption[0] if isinstance(caption, list) and caption else caption
        return caption.strip() if isinstance(caption, str) else ""

    def has_caption(self) -> bool:
        try:
            return bool(self.caption())
        except (ValueError, RecursionError):
            return False

    def _first_of(self, keys: Sequence[str]) -> Any:
        """The first of these fields that the record has, or else that its JSON has."""
        fields = _loaded(self.content)
        if (value := _field(fields, keys)) is None and (described := _field(fields, ["json"])) is not None:
            described = json.loads(described) if isinstance(described, str) else described
            return _field(described, keys) if isinstance(described, Mapping) else None
        return value


def class_name(label: Any, names: Sequence[str] = ()) -> str | None:
    """A name, a whole number, or an index among `names`. Hugging Face gives an unlabelled example the index -1."""
    label = int(label) if isinstance(label, float) and label.is_integer() else label
    if names and isinstance(label, int):
        return tidy(names[label]) if 0 <= label < len(names) else None
    return tidy(str(label)) or None if isinstance(label, int | str) else None


def example_key(fields: Mapping[str, Any], column: str | None) -> str:
    """The field that was asked for, or the only image, or else the only array. A usual name settles a doubt."""
    present = {key: value for key, value in fields.items() if value is not None}
    if column is not None and column not in present:
        raise ValueError(f"it has no '{column}' (--columns), but only {', '.join(present)}")
    found = [column] if column else [key for key, value in present.items() if _is_image(key, value)]
    found = found or [key for key, value in present.items() if _ending(key) == "npy" or isinstance(value, np.ndarray)]
    found = [key for key in found if key.lower() in (*EXAMPLE_KEYS, *IMAGE_KEYS)] or found
    if not found:
        raise ValueError(f"it has no image, but only {', '.join(present) or 'empty fields'}")
    if found[1:]:
        raise ValueError(f"its example may be any of {', '.join(found[:5])}, so name one with --columns")
    return found[0]


def _is_image(key: str, value: Any) -> bool:
    if isinstance(value, Mapping):
        return "bytes" in value
    return (callable(value) or isinstance(value, bytes)) and _ending(key) in (*IMAGE_KEYS, *EXAMPLE_KEYS)


def _ending(key: str) -> str:
    """A field of a tar is named by all that follows the first dot, as in `front.jpg`."""
    return key.rpartition(".")[2].lower()


def _field(fields: Mapping[str, Any], keys: Sequence[str]) -> Any:
    for wanted in keys:
        for key in [wanted] if wanted in fields else [key for key in fields if _ending(key) == wanted]:
            if (value := _loaded(fields[key])) is not None:
                return _as_text(value) if isinstance(value, bytes) else value
    return None


def _as_text(content: bytes) -> str:
    return content.decode("utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace")


def _loaded(value: Any) -> Any:
    return value() if callable(value) else value


def size_of(value: Any) -> int:
    """About the bytes that a record's content holds in memory."""
    if isinstance(value, dict):
        return sum(map(size_of, value.values()))
    return len(value) if isinstance(value, bytes | str) else getattr(value, "nbytes", 0)


def class_column(declared: Mapping[str, Sequence[str]], columns: Sequence[str]) -> tuple[str | None, Sequence[str]]:
    """The column of classes and their names. It has a usual name, or else is the first that `declared` its classes."""
    column = next((key for key in (*CLASS_KEYS, *declared) if key in columns), None)
    return column, declared.get(column or "", ())
