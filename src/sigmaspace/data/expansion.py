"""The limit on how much a small compressed file may open to."""

#: Deflate reaches 1,030 on a constant, and real measurements seldom pass 20.
MAX_EXPANSION = 200
#: Up to these bytes, an array, a shard or one record may have been compressed by any factor.
ARRAY_ALLOWANCE = 2**30
SHARD_ALLOWANCE = 2**28
RECORD_ALLOWANCE = 2**26


def max_opened_bytes(stored: int, allowance: int) -> int:
    return max(MAX_EXPANSION * stored, allowance)


def past_expansion_limit(allowance: int) -> str:
    """The cause, for a message."""
    return f"it opens to over {allowance >> 20:,} MiB, and past the limit of {MAX_EXPANSION} times its stored size"


def check_expansion(opened: int, stored: int, allowance: int) -> None:
    """Raise a ValueError if too many bytes are `opened`. The reader adds the file's name."""
    if opened > max_opened_bytes(stored, allowance):
        raise ValueError(f"{past_expansion_limit(allowance)}; save it uncompressed and in full")
