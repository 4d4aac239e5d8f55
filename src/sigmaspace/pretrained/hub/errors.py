"""The Hub's errors in plain words."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sigmaspace.errors import InputError

LOG_IN = "Run `hf auth login`, or set HF_TOKEN."
STATUS_MESSAGES = {
    401: f"The token is not valid (401). {LOG_IN}",
    403: f"Access was denied (403). Check the name and the token, which needs write access to push. {LOG_IN}",
    412: "Another commit came first. Look at the repository, and try again.",
    429: f"There were too many requests (429). Wait some minutes, and try again. A login raises the limit. {LOG_IN}",
}


class NoSuchRevision(InputError):
    """The repository is there, without this branch, tag or commit."""


@contextmanager
def talking_to_the_hub(failure: str) -> Iterator[None]:
    """Wrap calls of the Hub's client. `failure` is the sentence that a message starts with."""
    from huggingface_hub import errors

    try:
        yield
    except InputError:
        raise
    except errors.RevisionNotFoundError as error:
        raise NoSuchRevision(
            f"{failure} The repository has no such branch, tag or commit. Check the revision."
        ) from error
    except Exception as error:  # the client's HTTP library differs between its releases, and Xet has errors of its own
        raise InputError(f"{failure} {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    """Say what went wrong, and the remedy."""
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        return _cause(error.__cause__)  # the client looked in its cache only because of that
    if isinstance(error, errors.LocalTokenNotFoundError):
        return f"You are not logged in. {LOG_IN}"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set, which forbids a connection. Unset it."
    if isinstance(error, errors.GatedRepoError):
        return f"The repository is gated. Ask for access on its page, and log in. {LOG_IN}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"The repository does not exist, or is private or gated. Check the name and your login. {LOG_IN}"
    if getattr(error, "response", None) is not None:
        return _cause_of_status(error)
    if any("Timeout" in kind.__name__ for kind in type(error).__mro__):
        return "The connection timed out. Check the connection, and try again."
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        return f"A file on this machine could not be used: {error}. HF_HOME moves the Hub's cache."
    if isinstance(error, ValueError) and not isinstance(error, OSError | json.JSONDecodeError):
        return str(error)
    return f"The transfer failed ({type(error).__name__}). Check the connection, and try again."


def _cause_of_status(error: Any) -> str:
    status = error.response.status_code
    if status in STATUS_MESSAGES:
        return STATUS_MESSAGES[status]
    if status >= 500:
        return f"The Hub is unavailable ({status}). Try again later."
    reason = getattr(error, "server_message", None) or "no reason was given"
    return f"It answered {status}: {reason}."
