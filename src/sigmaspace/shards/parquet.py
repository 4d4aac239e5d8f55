"""Parquet files of images, as Hugging Face writes them: a column of structs, each with an image's `bytes` or `path`."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sigmaspace.arrays.item_keys import EXAMPLE_KEYS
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
ROWS_AT_A_TIME, READ_BYTES = 64, 2**20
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
            return None if file is None else bool(_image_columns(file.schema_arrow))

    def working_bytes(self) -> int:
        """One page may be most of a row group."""
        with self._opened(ignore_damage) as file:
            groups = range(0 if file is None else file.num_row_groups)
            return max((file.metadata.row_group(group).total_byte_size for group in groups), default=0)

    def records(self, on_damage: OnDamage, random: np.random.Generator | None = None) -> Iterator[Record]:
        with self._opened(on_damage) as file:
            if file is None:
                return
            if not (images := _image_columns(file.schema_arrow)):
                on_damage(self.name, "it has no column of images")
                return
            others = (*CLASS_KEYS, *CAPTION_KEYS, "json")
            images = [self.column] if self.column in images else images
            columns = [*images, *(n for n in file.schema_arrow.names if n == self.class_column or n.lower() in others)]
            firsts = np.cumsum([0, *(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))]).tolist()
            for group in range(file.num_row_groups) if random is None else random.permutation(file.num_row_groups):
                yield from self._rows(file, int(group), range(*firsts[group : group + 2]), columns, on_damage)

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

    def _rows(self, file: Any, group: int, rows: range, columns: list[str], on_damage: OnDamage) -> Iterator[Record]:
        number, causes = rows.start, list[Exception]()
        opened = 0
        with self._reading(causes.append):
            for batch in file.iter_batches(
                _rows_at_a_time(file.metadata.row_group(group)), [group], columns, use_threads=False
            ):
                for row in batch.to_pylist():
                    fields = {name: with_file(value, self._beside) for name, value in row.items()}
                    record = Record(self, number, f"row-{number}", fields, RECORD_BYTES + size_of(fields))
                    opened += record.size
                    if opened > max(self.size, RECORD_ALLOWANCE):  # only reading shows how often a value repeats
                        self._require_within_limit(opened / (number + 1 - rows.start) * len(rows))
                    yield record
                    number += 1
        if number < rows.stop:
            on_damage(f"{self.name}, rows {number:,} to {rows.stop - 1:,}", causes[0] if causes else "they are missing")

    def _require_within_limit(self, opened: float) -> None:
        if opened > max_opened_bytes(self.size, SHARD_ALLOWANCE):
            raise InputError(f"{self.path} is refused: {past_expansion_limit(SHARD_ALLOWANCE)}. Save it uncompressed.")

    def _beside(self, name: str) -> bytes:
        return read_file(self.path.parent / name)

    @contextmanager
    def _opened(self, on_damage: OnDamage) -> Iterator[Any]:
        """The file, or None if it is damaged. It is read a page at a time."""
        with ExitStack() as stack:
            file = None
            with self._reading(partial(on_damage, self.name)):
                options = {"buffer_size": READ_BYTES, "pre_buffer": False, "page_checksum_verification": True}
                opened = stack.enter_context(pq.ParquetFile(self.path, **options))
                features = _features(opened.schema_arrow).items()
                declared = {name: one["names"] for name, one in features if isinstance(one.get("names"), list)}
                self.class_column, self.class_names = class_column(declared, opened.schema_arrow.names)
                file = opened
            if file is not None and _image_columns(file.schema_arrow):  # a table has limits of its own
                self._require_within_limit(_declared_bytes(file.metadata))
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


def _declared_bytes(metadata: Any) -> int:
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    return sum(group.total_byte_size + group.num_rows * MIN_ROW_BYTES for group in groups)


def _rows_at_a_time(group: Any) -> int:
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


def _features(schema: Any) -> dict[str, dict[str, Any]]:
    """The types that Hugging Face gave the columns, if it wrote the file."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: feature for name, feature in features.items() if isinstance(feature, dict)}
    return {}


def _image_columns(schema: Any) -> list[str]:
    """Audio and video are stored in the same struct. img2dataset stores bare bytes, in a column such as `jpg`."""

    def holds_images(field: Any) -> bool:
        if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0:
            return features.get(field.name, {}).get("_type", "Image") == "Image"
        is_binary = pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)
        return is_binary and field.name.lower() in (*IMAGE_KEYS, *EXAMPLE_KEYS[:3])

    features = _features(schema)
    return [field.name for field in schema if holds_images(field)]
