"""Making the repository or the branch that a push needs, and leaving neither behind if the push fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sigmaspace.errors import InputError, notify
from sigmaspace.pretrained.hub.errors import talking_to_the_hub

#: All that the Hub puts in a new repository.
FIRST_FILES = {".gitattributes"}


@contextmanager
def new_repository(api: Any, repo_id: str, revision: str, private: bool | None) -> Iterator[None]:
    """With the branch `revision`. A commit may arrive although its answer is lost, so only an empty one is removed."""
    api.create_repo(repo_id, private=private)
    branches = ["main"]
    try:
        if revision != "main":
            api.create_branch(repo_id, branch=revision)
            branches.append(revision)
        yield
    except BaseException:
        with _removing(f"The new repository {repo_id}"):
            files = [file for one in branches for file in api.model_info(repo_id, revision=one).siblings]
            if {file.rfilename for file in files} <= FIRST_FILES:
                api.delete_repo(repo_id)
        raise


@contextmanager
def new_branch(api: Any, repo_id: str, revision: str, start: str) -> Iterator[None]:
    """From the commit `start`. It is removed only if it is still there."""
    api.create_branch(repo_id, branch=revision, revision=start)
    try:
        yield
    except BaseException:
        with _removing(f"The new branch {revision} of {repo_id}"):
            if api.model_info(repo_id, revision=revision).sha == start:
                api.delete_branch(repo_id, branch=revision)
        raise


@contextmanager
def _removing(subject: str) -> Iterator[None]:
    """The push's own failure is the error, so this one is a notice."""
    try:
        with talking_to_the_hub(f"{subject} could not be removed again."):
            yield
    except InputError as error:
        notify(str(error))
