"""The JSON document in each saved file, which is {"format", "version", "content"}."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sigmaspace.errors import InputError
from sigmaspace.store import migrations
from sigmaspace.store.migrations import VERSION, Json

#: What reading JSON of the wrong form may raise.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


class Damaged(InputError):
    """A file that is corrupt or truncated."""


def wrap(kind: str, content: Mapping[str, Any]) -> Json:
    return {"format": kind, "version": VERSION, "content": content}


def require_readable(path: Path, document: Json, kind: str) -> None:
    """Refuse a document of another kind, or from a later release."""
    if document.get("format") != kind:
        raise InputError(f"{path} holds a {document.get('format')}, not a {kind}. Give a {kind}.")
    if document["version"] > VERSION:
        raise InputError(
            f"{path} has format version {document['version']}, and this release reads {VERSION}. Upgrade sigmaspace."
        )


def content_of(path: Path, document: Json) -> Json:
    """Return a document's content in today's form."""
    with interpreting(path):
        return migrations.upgrade(document["format"], document["content"], document["version"])


@contextmanager
def interpreting(path: Path) -> Iterator[None]:
    """Wrap code that trusts a file's content, so that malformed content is reported as a damaged file."""
    try:
        yield
    except InputError:
        raise
    except MALFORMED as error:
        raise Damaged(f"{path} is damaged: what it describes cannot be built ({error!r}). Copy it again.") from error
