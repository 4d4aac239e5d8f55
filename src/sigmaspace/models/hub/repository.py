"""What pushing and opening share: the list of a repository's files, and the Hub's errors in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager

from sigmaspace.errors import InputError

#: It marks a repository as a model of ours, and holds the SHA-256 of each file that was pushed.
MANIFEST = "sigmaspace.json"
LOG_IN = "Run `hf auth login`, or set HF_TOKEN."
STATUSES = {
    401: f"The token is not valid. {LOG_IN}",
    403: f"The token does not permit this. Check the name. To push, log in with write access. {LOG_IN}",
    412: "Another commit came first. Look at the repository, and try again.",
}


@contextmanager
def talking_to_the_hub(failure: str) -> Iterator[None]:
    """`failure` is the sentence that a message starts with."""
    from huggingface_hub.errors import HfHubHTTPError

    try:
        yield
    except InputError:
        raise
    # The client's HTTP library differs between its releases, and a failed upload is a RuntimeError.
    except (*HfHubHTTPError.__bases__, OSError, ValueError, RuntimeError) as error:  # type: ignore[misc]
        raise InputError(f"{failure} {_cause(error)}") from error


def _cause(error: Exception) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalTokenNotFoundError):
        return f"You are not logged in. {LOG_IN}"
    if isinstance(error, errors.RevisionNotFoundError):
        return "The repository has no such branch, tag or commit. Check the revision."
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"The repository does not exist, or is private or gated. Check the name and your login. {LOG_IN}"
    if (response := getattr(error, "response", None)) is not None:
        said = getattr(error, "server_message", None) or "try again later"
        return STATUSES.get(response.status_code, f"It answered {response.status_code}: {said}.")
    if isinstance(error, ValueError) and not isinstance(error, OSError):
        return str(error)
    return (
        f"The transfer failed ({type(error).__name__}). Check the name and the connection, and that HF_HUB_OFFLINE "
        "is not set."
    )
