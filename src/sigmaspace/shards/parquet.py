"""Parquet files of images, as Hugging Face writes them: a column of structs, each with an image's `bytes` or `path`."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sigmaspace.data.expansion import RECORD_ALLOWANCE, SHARD_ALLOWANCE, max_opened_bytes, past_expansion_limit
from sigmaspace.errors import InputError
from sigmaspace.shards.fields import CAPTION_KEYS, CLASS_KEYS, IMAGE_KEYS, class_column
from sigmaspace.shards.outages import MissingFile, Unreachable
from sigmaspace.shards.records import (
    RECORD_BYTES,
    FileShard,
    OnDamage,
    Record,
    class_name,
    ignore_damage,
    size_of,
)
from sigmaspace.tables.io.arrow import pa, pq

ENDINGS = (".parquet",)
READ_BYTES = 2**20
ROWS_AT_A_TIME = 64
#: Fewer rows are read at a time if they could open to more than this.
MAX_BATCH_BYTES = 2**28
#: What a row opens to at the least, even where the file stores a run of equal rows in a few bytes.
MIN_ROW_BYTES = 64


@dataclass(eq=False)
class ParquetShard(FileShard):
    """Its row groups are read in any order, and the rows of each in turn. `column` holds the images, if it is known."""

    column: str | None = None

    kind = "Parquet"

    def holds_images(self) -> bool | None:
        """None if the file is damaged."""
        with self._opened(ignore_damage) as file:
            if file is None:
                return None
            return bool(_image_columns(file.schema_arrow))

    def working_bytes(self) -> int:
        """One page may be most of a row group."""
        with self._opened(ignore_damage) as file:
            if file is None:
                return 0
            return max((group.total_byte_size for group in _row_groups(file)), default=0)

    def records(self, on_damage: OnDamage, random: np.random.Generator | None = None) -> Iterator[Record]:
        with self._opened(on_damage) as file:
            if file is None:
                return
            images = _image_columns(file.schema_arrow)
            if not images:
                on_damage(self.name, "it has no column of images")
                return
            columns = self._columns_to_read(images, file.schema_arrow.names)
            edges = list(itertools.accumulate((group.num_rows for group in _row_groups(file)), initial=0))
            order = list(range(file.num_row_groups))
            if random is not None:
                order = random.permutation(file.num_row_groups).tolist()
            for group in order:
                yield from self._rows(file, group, range(edges[group], edges[group + 1]), columns, on_damage)

    def class_counts(self) -> Counter[str | None] | None:
        with self._opened(ignore_damage) as file:
            if file is None:
                return Counter()
            if not self.class_column:
                return None
            counts = Counter[str | None]()
            with self._reading(lambda _: None):
                # As a dictionary, a name is held once however many rows have it.
                table = pq.read_table(self.path, columns=[self.class_column], read_dictionary=[self.class_column])
                for entry in table.column(0).value_counts().to_pylist():
                    counts[class_name(entry["values"], self.class_names)] += entry["counts"]
                return counts
        return None

    def _columns_to_read(self, images: list[str], names: list[str]) -> list[str]:
        if self.column in images:
            images = [self.column]
        usual = (*CLASS_KEYS, *CAPTION_KEYS, "json")
        return [*images, *(name for name in names if name == self.class_column or name.lower() in usual)]

    def _rows(
        self, file: "pq.ParquetFile", group: int, rows: range, columns: list[str], on_damage: OnDamage
    ) -> Iterator[Record]:
        """The records of one row group, up to any damage."""
        number = rows.start
        opened_bytes = 0
        causes: list[Exception] = []
        with self._reading(causes.append):
            batch_size = _rows_at_a_time(file.metadata.row_group(group))
            batches = file.iter_batches(batch_size, [group], columns, use_threads=False)
            for row in itertools.chain.from_iterable(batch.to_pylist() for batch in batches):
                fields = {name: with_file(value, self._read_beside) for name, value in row.items()}
                record = Record(self, number, f"row-{number}", fields, RECORD_BYTES + size_of(fields))
                opened_bytes += record.size
                if opened_bytes > max(self.size, RECORD_ALLOWANCE):  # only reading shows how often a value repeats
                    self._require_within_limit(opened_bytes / (number + 1 - rows.start) * len(rows))
                yield record
                number += 1
        if number < rows.stop:
            cause = causes[0] if causes else "they are missing"
            on_damage(f"{self.name}, rows {number:,} to {rows.stop - 1:,}", cause)

    def _require_within_limit(self, opened: float) -> None:
        if opened > max_opened_bytes(self.size, SHARD_ALLOWANCE):
            raise InputError(f"{self.path} is refused: {past_expansion_limit(SHARD_ALLOWANCE)}. Save it uncompressed.")

    def _read_beside(self, name: str) -> bytes:
        return read_file(self.path.parent / name)

    @contextmanager
    def _opened(self, on_damage: OnDamage) -> "Iterator[pq.ParquetFile | None]":
        """The file, or None if it is damaged. It is read a page at a time."""
        with ExitStack() as stack:
            file = None
            with self._reading(partial(on_damage, self.name)):
                options = {"buffer_size": READ_BYTES, "pre_buffer": False, "page_checksum_verification": True}
                opened = stack.enter_context(pq.ParquetFile(self.path, **options))
                schema = opened.schema_arrow
                self.class_column, self.class_names = class_column(_declared_classes(schema), schema.names)
                file = opened
            if file is not None and _image_columns(file.schema_arrow):  # a table has limits of its own
                self._require_within_limit(_declared_bytes(file))
            yield file

    @contextmanager
    def _reading(self, on_error: Callable[[Exception], None]) -> Iterator[None]:
        """Arrow reports damage as an OSError too, but with no number."""
        try:
            yield
        except InputError:
            raise
        except (pa.ArrowException, OSError, ValueError, TypeError) as error:
            if getattr(error, "errno", None) or isinstance(error, MemoryError):
                raise Unreachable(self.path, error) from error
            on_error(error)


def _row_groups(file: "pq.ParquetFile") -> "list[pq.RowGroupMetaData]":
    return [file.metadata.row_group(index) for index in range(file.num_row_groups)]


def _declared_bytes(file: "pq.ParquetFile") -> int:
    return sum(group.total_byte_size + group.num_rows * MIN_ROW_BYTES for group in _row_groups(file))


def _rows_at_a_time(group: "pq.RowGroupMetaData") -> int:
    """Through a dictionary, every row may repeat one value that is as large as all that the group stores."""
    return min(max(MAX_BATCH_BYTES // max(group.total_byte_size, 1), 1), ROWS_AT_A_TIME)


def with_file(value: Any, read: Callable[[str], bytes]) -> Any:
    """An image that has a path and no bytes is read when it is needed."""
    if isinstance(value, dict) and value.get("bytes", b"") is None and value.get("path"):
        return {"bytes": partial(read, value["path"])}
    return value


def read_file(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise MissingFile(f"its image is at {path}, which is not a file")
        return path.read_bytes()
    except OSError as error:
        raise Unreachable(path, error) from error


def _features(schema: "pa.Schema") -> dict[str, dict[str, Any]]:
    """The types that Hugging Face gave the columns, if it wrote the file."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: feature for name, feature in features.items() if isinstance(feature, dict)}
    return {}


def _declared_classes(schema: "pa.Schema") -> dict[str, list[str]]:
    """The names of the classes of each column that has Hugging Face's type `ClassLabel`."""
    names = {column: feature.get("names") for column, feature in _features(schema).items()}
    return {column: classes for column, classes in names.items() if isinstance(classes, list)}


def _image_columns(schema: "pa.Schema") -> list[str]:
    """Audio and video are stored in the same struct. img2dataset stores bare bytes, in a column such as `jpg`."""
    features = _features(schema)

    def holds_images(field: "pa.Field") -> bool:
        if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0:
            return features.get(field.name, {}).get("_type", "Image") == "Image"
        is_binary = pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)
        return is_binary and field.name.lower() in (*IMAGE_KEYS, "image", "images", "img")

    return [field.name for field in schema if holds_images(field)]
