"""Refusing a table that is too large, before it is opened."""

from sigmaspace.errors import InputError

MAX_COLUMNS = 4096
MAX_CELLS = 2**29
#: So many cells fit in any machine's memory, which is then not checked.
MAX_UNCHECKED_CELLS = 2**24
MAX_TEXT_BYTES = 2**31 - 1
#: What a short cell takes while it is read: its text, its value, and the work on its column.
BYTES_PER_CELL = 16


def require_width(owner: object, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{owner} is past the limit of {MAX_COLUMNS:,} columns. Save it as .npy.")


def require_cells(owner: object, cells: int) -> None:
    """Refuse more cells, the empty ones too, than the limit or the memory allows."""
    remedy = "Use some of its rows or columns."
    if cells > MAX_CELLS:
        raise InputError(f"{owner} is past the limit of {MAX_CELLS:,} cells. {remedy}")
    if cells > MAX_UNCHECKED_CELLS:
        from sigmaspace.devices import CPU, require_memory  # it imports torch, which a small table does not need

        require_memory(cells * BYTES_PER_CELL, CPU, f"The {cells:,} cells of {owner}", remedy)


def require_text(owner: object, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(f"{owner} opens to more than the limit of 2 GiB of text. Use some of its rows or columns.")
