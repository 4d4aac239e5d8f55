"""What pushing and opening share: the list of a repository's files, and the Hub's errors in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager

from sigmaspace.errors import InputError

#: It marks a repository as a model of ours, and holds the SHA-256 of each file that was pushed.
MANIFEST = "sigmaspace.json"
LOG_IN = "Run `hf auth login`, or set HF_TOKEN."


@contextmanager
def talking_to_the_hub(failure: str) -> Iterator[None]:
    """`failure` is the sentence that a message starts with."""
    from huggingface_hub import errors

    try:
        yield
    except InputError:
        raise
    except errors.LocalTokenNotFoundError as error:
        raise InputError(f"{failure} You are not logged in. {LOG_IN}") from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"{failure} The repository has no such branch, tag or commit. Check the revision.") from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(
            f"{failure} The repository does not exist, or is private or gated. Check the name and your login. {LOG_IN}"
        ) from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        causes = {
            401: f"The token is not valid. {LOG_IN}",
            403: f"The token does not permit this. Check the name. To push, log in with write access. {LOG_IN}",
            412: "Another commit came first. Look at the repository, and try again.",
        }
        cause = causes.get(status, f"It answered {status}: {error.server_message or 'try again later'}.")
        raise InputError(f"{failure} {cause}") from error
    except ValueError as error:
        raise InputError(f"{failure} {error}") from error
    # The client's HTTP library differs between its releases, and a failed upload is a RuntimeError.
    except (*errors.HfHubHTTPError.__bases__, OSError, RuntimeError) as error:  # type: ignore[misc]
        raise InputError(
            f"{failure} The transfer failed ({type(error).__name__}). Check the name and the connection, and that "
            "HF_HUB_OFFLINE is not set."
        ) from error
