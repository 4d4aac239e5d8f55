"""Telling the user how images were read."""

from collections.abc import Iterator

from sigmaspace.arrays.formats.header import Header

#: For each resampling method that `guess_resample` may choose.
GUESSES = {
    "nearest": "The images look like label maps, and were resized by nearest neighbour (--resample lanczos blends)",
    "lanczos": "The images look like pictures, and were resized by Lanczos (--resample nearest keeps labels)",
    "area": "The images look like measurements, and were resized by averaging (--resample nearest keeps labels)",
}


def caveats(header: Header, channels: int, asked_channels: int | None, is_grey: bool, is_flat: bool) -> Iterator[str]:
    """What reading did to a file. Each phrase completes "3 of 10 images ...".

    The file was decoded with `channels`, of which only one was kept if the data set `is_grey`. Its examples are single
    pages if it `is_flat`, and otherwise volumes.
    """
    stored = header.stored
    yield from header.caveats
    if stored.alpha and channels in (1, 3):
        yield "had transparency, and were composited on white (--channels 4 keeps it)"
    elif stored.alpha and asked_channels is None:
        yield f"have alpha, which was kept as a channel (--channels {stored.colours} composites them on white)"
    if stored.bands and channels < header.channels:
        yield f"have {header.channels} bands, of which only red, green and blue were read (--channels)"
    if header.channels == 1 and not is_grey:
        yield f"were grey, and were given {channels} channels like the rest"
    if header.pages > 1 or stored.bands:
        kept = "1 channel" if is_grey else f"{channels} channels"
        phrase = f"were each read as {_describe_examples(header, is_flat)}, with {kept}"
        if header.axes:
            phrase = f"have the axes {header.axes}, and {phrase}"
        yield phrase


def _describe_examples(header: Header, is_flat: bool) -> str:
    if is_flat and header.pages > 1:
        return f"{header.pages:,} examples"
    if is_flat:
        return "one example"
    if header.frames > 1:
        return f"{header.frames:,} volumes of depth {header.pages:,}"
    return f"one volume of depth {header.pages:,}"
