"""A shard and its records."""

import gzip
import hashlib
import io
import json
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sigmaspace.arrays.formats.array_files import GZIP_MAGIC
from sigmaspace.data.expansion import RECORD_ALLOWANCE, check_expansion, max_opened_bytes
from sigmaspace.data.names import tidy
from sigmaspace.files import text as texts
from sigmaspace.shards.fields import (
    CAPTION_KEYS,
    CLASS_KEYS,
    DOUBTFUL_MASK,
    ending,
    example_key,
    is_mask,
    mask_key,
    role,
    unzipped_name,
)
from sigmaspace.shards.outages import Unreachable
from sigmaspace.text.caption_files import MAX_CAPTION_BYTES

MAX_FIELD_BYTES = 2**30
MAX_JSON_BYTES = 2**24
#: A file is told from others by its size and by this many pieces of it, evenly spaced.
PIECES = 4
PIECE_BYTES = 2**14
#: What a record takes in memory apart from any content that it holds.
RECORD_BYTES = 1024
#: A function that is called with the name of something damaged, and the cause.
OnDamage = Callable[[str, object], None]
MAX_CACHED_BYTES = 64
_decode_once = lru_cache(maxsize=4096)(texts.decode)


def ignore_damage(name: str, cause: object) -> None:
    """For a pass that only looks. Damage is reported by the one that reads."""


class Shard:
    """Records that can be read in turn.

    Attributes:
        class_column, class_names: a column of Hugging Face's type `ClassLabel`, and the names of its classes.
        encoding: that of its texts, if it is not to be detected.
    """

    kind: ClassVar[str]
    name: str
    class_column: str | None = None
    class_names: Sequence[str] = ()
    encoding: str | None = None

    def records(self, on_damage: OnDamage, random: np.random.Generator | None = None) -> "Iterator[Record]":
        """Every record, undecoded. With `random` they are shuffled as far as the format makes that cheap."""
        raise NotImplementedError

    def class_counts(self) -> Counter[str | None] | None:
        """How many records each class has, if a column says so without the records being read."""
        return None

    def working_bytes(self) -> int:
        """The memory that reading it may take, where that is known to be much."""
        return 0

    def digest(self) -> str | None:
        """What tells this shard from another without reading it whole, if anything does."""
        return None


@dataclass(eq=False)
class FileShard(Shard):
    """A shard that is one file."""

    path: Path
    name: str

    @cached_property
    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except OSError as error:
            raise Unreachable(self.path, error) from error

    def digest(self) -> str:
        try:
            size = self.size
            digest = hashlib.sha256()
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
        return _file_or_array(fields, example_key(fields, column))

    def mask(self, column: str | None) -> bytes | np.ndarray | None:
        fields = _loaded(self.content)
        key = mask_key(fields, example_key(fields, column))
        if key is None:
            return None
        return _file_or_array(fields, key)

    def has_mask(self) -> bool:
        return any(map(is_mask, _loaded(self.content)))

    def has_doubtful_mask(self) -> bool:
        return any(role(key) == DOUBTFUL_MASK for key in _loaded(self.content))

    def label(self) -> str | None:
        column = self.shard.class_column
        keys = [column] if column else CLASS_KEYS
        return class_name(self._first_of(keys), self.shard.class_names)

    def label_if_sound(self) -> str | None:
        try:
            return self.label()
        except Unreachable:
            raise
        except (ValueError, OSError, RecursionError):  # which is reported when the record is decoded
            return None

    def caption(self) -> str:
        """Of several captions, the first."""
        caption = self._first_of(CAPTION_KEYS)
        if isinstance(caption, list) and caption:
            caption = caption[0]
        if not isinstance(caption, str):
            return ""
        if len(caption) > MAX_CAPTION_BYTES:
            raise ValueError(f"its caption is past the limit of {MAX_CAPTION_BYTES >> 10} KiB")
        return caption.strip()

    def decoded_caption(self) -> texts.Decoded | None:
        """Its caption's file with that file's encoding, if it has a sound one."""
        with suppress(ValueError):
            text = self._field(_loaded(self.content), CAPTION_KEYS)
            if isinstance(text, texts.Decoded):
                return text
        return None

    def has_caption(self) -> bool:
        try:
            return bool(self.caption())
        except (ValueError, RecursionError):
            return False

    def _first_of(self, keys: Sequence[str]) -> Any:
        """The first of these fields that the record has, or else that its JSON has."""
        fields = _loaded(self.content)
        value = _text_of(self._field(fields, keys))
        if value is not None:
            return value
        metadata = _text_of(self._field(fields, ["json"], MAX_JSON_BYTES))
        if isinstance(metadata, str):
            metadata = json.loads(metadata)
        if isinstance(metadata, Mapping):
            return self._field(metadata, keys)
        return None

    def _field(self, fields: Mapping[str, Any], keys: Sequence[str], max_bytes: int = MAX_CAPTION_BYTES) -> Any:
        """The value of the first of these keys that has one. Bytes are decoded."""
        for wanted in keys:
            for key in _keys_for(wanted, fields):
                value = _value(fields, key, max_bytes)
                if isinstance(value, bytes):
                    return _decode(value, self.shard.encoding, f"its '{key}'")
                if value is not None:
                    return value
        return None


def class_name(label: Any, names: Sequence[str] = ()) -> str | None:
    """A name, a whole number, or an index among `names`. Hugging Face gives an unlabelled example the index -1."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if not isinstance(label, int | str):
        return None
    if isinstance(label, str) or not names:
        return tidy(str(label)) or None
    if 0 <= label < len(names):
        return tidy(names[label])
    return None


def _keys_for(wanted: str, fields: Mapping[str, Any]) -> list[str]:
    """The field of this name, or else those that end in it, as `png.txt` does in `txt`."""
    if wanted in fields:
        return [wanted]
    return [key for key in fields if ending(key) == wanted]


def _file_or_array(fields: Mapping[str, Any], key: str) -> bytes | np.ndarray:
    value = _value(fields, key, MAX_FIELD_BYTES)
    if isinstance(value, Mapping):
        value = _loaded(value.get("bytes"))
    if not isinstance(value, bytes | np.ndarray):
        raise ValueError(f"its '{key}' holds no image")
    return value


def _value(fields: Mapping[str, Any], key: str, max_bytes: int) -> Any:
    """A field, read and unzipped. `datasets` unzips a field itself, and keeps its name."""
    value = _loaded(fields[key])
    if not isinstance(value, bytes):
        return value
    if key != unzipped_name(key) and value.startswith(GZIP_MAGIC):
        value = _unzipped(value, max_bytes)
    if len(value) > max_bytes:
        raise ValueError(f"its '{key}' is past the limit of {max_bytes:,} bytes")
    return value


def _unzipped(content: bytes, max_bytes: int) -> bytes:
    """No more than one byte past the limit. The size that the last four bytes declare is a quick first check."""
    check_expansion(int.from_bytes(content[-4:], "little"), len(content), RECORD_ALLOWANCE)
    limit = min(max_opened_bytes(len(content), RECORD_ALLOWANCE), max_bytes)
    try:
        unzipped = gzip.GzipFile(fileobj=io.BytesIO(content)).read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"a gzipped file of it is damaged ({error})") from error
    check_expansion(len(unzipped), len(content), RECORD_ALLOWANCE)
    return unzipped


def _decode(content: bytes, encoding: str | None, owner: str) -> texts.Decoded:
    """Classes are short and few, so their encoding is detected once."""
    decode = _decode_once if len(content) <= MAX_CACHED_BYTES else texts.decode
    return decode(content, encoding, owner)


def _text_of(value: Any) -> Any:
    if isinstance(value, texts.Decoded):
        return value.text
    return value


def _loaded(value: Any) -> Any:
    if callable(value):
        return value()
    return value


def size_of(value: Any) -> int:
    """About the bytes that a record's content holds in memory."""
    if isinstance(value, dict):
        return sum(map(size_of, value.values()))
    if isinstance(value, bytes | str):
        return len(value)
    return getattr(value, "nbytes", 0)
