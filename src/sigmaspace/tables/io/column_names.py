"""Finding a column by the name that a user typed."""

from collections.abc import Sequence

from sigmaspace.data.names import tidy
from sigmaspace.errors import InputError, suggestion

MAX_LISTED = 50


def place_of(name: object, names: Sequence[str]) -> int | None:
    """The index of the exact name, or else of the only one that differs from it in letter case."""
    wanted = tidy(str(name))
    if wanted in names:
        return names.index(wanted)
    places = [place for place, other in enumerate(names) if other.casefold() == wanted.casefold()]
    if len(places) == 1:
        return places[0]
    return None


def find(name: object, names: Sequence[str], owner: str) -> int:
    """`place_of`, for a name that must be there. The error calls the table `owner`."""
    place = place_of(name, names)
    if place is not None:
        return place
    hint = suggestion(str(name), names)
    if any(other.startswith(f"{name}=") for other in names):
        hint += " In a flag, write an equals sign within a column's name as \\=."
    raise InputError(f"{owner} has no column '{name}'.{hint} Its columns: {listed(names)}.")


def listed(names: Sequence[str]) -> str:
    """The first names, for a message."""
    if len(names) > MAX_LISTED:
        names = [*names[:MAX_LISTED], "..."]
    return ", ".join(names)
