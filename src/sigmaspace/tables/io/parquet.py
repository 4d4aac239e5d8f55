"""Reading Parquet files, whose size on disk says little of what they open to."""

from pathlib import Path
from typing import Any

from sigmaspace.errors import InputError
from sigmaspace.tables.io.arrow import Array, Table, pa, pc, pq
from sigmaspace.tables.io.sources import require_cells, require_text, require_width

#: Texts that are stored as changes to the one before can be measured only by decoding them, so many rows at a time.
DELTA_ROWS, BATCH_ROWS = 256, 2**16


def read_parquet(path: Path) -> Table:
    try:
        # In Arrow's default of nanoseconds, Spark's INT96 times wrap round outside the years 1678 to 2261.
        with pq.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
            _require_within_limits(path, file)
            return file.read()
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as a Parquet file ({error}). Save it again.") from error


def _require_within_limits(path: Path, file: Any) -> None:
    metadata, width = file.metadata, len(file.schema_arrow)
    require_width(path, width)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [(place, group.column(place)) for group in groups for place in range(group.num_columns)]
    require_cells(path, max(metadata.num_rows * width, sum(chunk.num_values for _, chunk in chunks)))
    texts = [(place, chunk) for place, chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
    fixed = sum(chunk.num_values * file.schema.column(place).length for place, chunk in chunks if _is_fixed(chunk))
    require_text(path, fixed + sum(chunk.total_uncompressed_size for _, chunk in texts))
    if not texts:
        return
    # As dictionaries, repeated texts are counted without being copied.
    deltas = {place for place, chunk in texts if any(name.startswith("DELTA") for name in chunk.encodings)}
    with pq.ParquetFile(path, read_dictionary=sorted({place for place, _ in texts} - deltas)) as packed:
        size = fixed
        for batch in packed.iter_batches(DELTA_ROWS if deltas else BATCH_ROWS):
            size += sum(map(_text_size, batch.columns))
            require_text(path, size)


def _is_fixed(chunk: Any) -> bool:
    return bool(chunk.physical_type == "FIXED_LEN_BYTE_ARRAY")


def _text_size(array: Array) -> int:
    """The bytes of an array's texts, with each repeat counted."""
    type = array.type
    if isinstance(type, pa.BaseExtensionType):
        return _text_size(array.storage)
    if pa.types.is_struct(type):
        return sum(map(_text_size, array.flatten()))
    if pa.types.is_nested(type):
        return _text_size(array.values)
    if pa.types.is_primitive(type) or pa.types.is_fixed_size_binary(type) or pa.types.is_decimal(type):
        return 0
    if pa.types.is_dictionary(type) and not pa.types.is_primitive(type.value_type):
        lengths = pc.binary_length(array.dictionary.cast(pa.large_binary()))
        return pc.sum(lengths.take(array.indices)).as_py() or 0
    return array.nbytes
