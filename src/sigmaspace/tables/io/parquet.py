"""Reading Parquet files, which may open to far more than their size on disk."""

from pathlib import Path
from typing import Any, TypeAlias

from sigmaspace.errors import InputError
from sigmaspace.tables.io.arrow import Array, Table, pa, pc, pq
from sigmaspace.tables.io.limits import require_cells, require_text, require_width

ParquetFile: TypeAlias = Any

BATCH_ROWS = 2**16
#: Texts that are stored as changes to the one before can be measured only by decoding them, so many rows at a time.
DELTA_BATCH_ROWS = 256


def read_parquet(path: Path) -> Table:
    try:
        # In Arrow's default of nanoseconds, Spark's INT96 times wrap round outside the years 1678 to 2261.
        with pq.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
            _require_within_limits(path, file)
            return file.read()
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as a Parquet file ({error}). Save it again.") from error


def _require_within_limits(path: Path, file: ParquetFile) -> None:
    width = len(file.schema_arrow)
    require_width(path, width)

    groups = [file.metadata.row_group(index) for index in range(file.metadata.num_row_groups)]
    chunks = [(place, group.column(place)) for group in groups for place in range(group.num_columns)]
    values = sum(chunk.num_values for _, chunk in chunks)  # in which each item of a list counts
    require_cells(path, max(file.metadata.num_rows * width, values))

    fixed_size = sum(
        chunk.num_values * file.schema.column(place).length
        for place, chunk in chunks
        if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY"
    )
    text_chunks = [(place, chunk) for place, chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
    require_text(path, fixed_size + sum(chunk.total_uncompressed_size for _, chunk in text_chunks))

    text_columns = {place for place, _ in text_chunks}
    delta_columns = {place for place, chunk in text_chunks if any(name.startswith("DELTA") for name in chunk.encodings)}
    if text_columns:
        _require_decoded_text(path, text_columns, delta_columns, fixed_size)


def _require_decoded_text(path: Path, text_columns: set[int], delta_columns: set[int], size: int) -> None:
    """Add the decoded texts to `size`, batch by batch. As dictionaries, repeats are counted without being copied."""
    batch_rows = DELTA_BATCH_ROWS if delta_columns else BATCH_ROWS
    with pq.ParquetFile(path, read_dictionary=sorted(text_columns - delta_columns)) as file:
        for batch in file.iter_batches(batch_rows):
            size += sum(map(_text_size, batch.columns))
            require_text(path, size)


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
