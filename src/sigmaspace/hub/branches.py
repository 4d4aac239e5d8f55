"""The branch that a push goes to: what is on it, and making it, so that a failed push leaves nothing behind."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sigmaspace.errors import InputError, notify
from sigmaspace.files import sha256_of
from sigmaspace.pretrained.hub.errors import talking_to_the_hub
from sigmaspace.store.document import MALFORMED

if TYPE_CHECKING:
    from huggingface_hub import HfApi, ModelInfo

#: It marks a repository as a model of ours, and holds the SHA-256 of each file that was pushed.
MANIFEST = "sigmaspace.json"
#: All that the Hub puts in a new repository.
INITIAL_FILES = {".gitattributes"}


@dataclass(frozen=True)
class Branch:
    """A branch of a repository, either of which may not exist yet. A new branch starts from main.

    Attributes:
        head: the commit that a push builds on, or None if there is no repository.
        files: the files of that commit.
        our_files: those of them that are still as sigmaspace pushed them.
    """

    api: "HfApi"
    repo_id: str
    name: str
    exists: bool = False
    head: str | None = None
    files: frozenset[str] = frozenset()
    our_files: frozenset[str] = frozenset()

    @classmethod
    def find(cls, api: "HfApi", repo_id: str, name: str, private: bool | None) -> "Branch":
        """Ask the Hub. A repository is refused if it is not as `private` says, since a push never changes that."""
        from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

        try:
            info = api.model_info(repo_id, revision=name, files_metadata=True)
            exists = True
        except RepositoryNotFoundError:
            return cls(api, repo_id, name)
        except RevisionNotFoundError:
            info = api.model_info(repo_id, files_metadata=True)
            exists = False
        if private is True and not info.private:
            raise InputError(f"{repo_id} exists, and is public. Change that in its settings, or remove --private.")
        if private is False and info.private:
            raise InputError(f"{repo_id} exists, and is private. Change that in its settings, or remove --no-private.")
        return cls(api, repo_id, name, exists, info.sha, _file_names(info), _our_files(api, repo_id, info))

    @property
    def source(self) -> str:
        """What `load` is given to open it."""
        if self.name == "main":
            return self.repo_id
        return f"{self.repo_id}@{self.name}"

    @property
    def url(self) -> str:
        url = f"{self.api.endpoint}/{self.repo_id}"
        if self.name == "main":
            return url
        return f"{url}/tree/{self.name}"

    def created(self, private: bool | None) -> AbstractContextManager[None]:
        """Return a context in which it exists. Whatever had to be made is removed again after an error."""
        if self.head is None:
            return self._new_repository(private)
        if not self.exists:
            return self._new_branch()
        return nullcontext()

    @contextmanager
    def _new_repository(self, private: bool | None) -> Iterator[None]:
        """A commit may arrive although its answer is lost, so only an empty repository is removed."""
        self.api.create_repo(self.repo_id, private=private)
        branches = ["main"]
        try:
            if self.name != "main":
                self.api.create_branch(self.repo_id, branch=self.name)
                branches.append(self.name)
            yield
        except BaseException:
            with _removing(f"The new repository {self.repo_id}"):
                commits = [self.api.model_info(self.repo_id, revision=branch) for branch in branches]
                if all(_file_names(commit) <= INITIAL_FILES for commit in commits):
                    self.api.delete_repo(self.repo_id)
            raise

    @contextmanager
    def _new_branch(self) -> Iterator[None]:
        """It is removed only if it has gained no commit."""
        self.api.create_branch(self.repo_id, branch=self.name, revision=self.head)
        try:
            yield
        except BaseException:
            with _removing(f"The new branch {self.name} of {self.repo_id}"):
                if self.api.model_info(self.repo_id, revision=self.name).sha == self.head:
                    self.api.delete_branch(self.repo_id, branch=self.name)
            raise


@contextmanager
def _removing(subject: str) -> Iterator[None]:
    """The push's own failure is the error, so a failure to clear up is only a notice."""
    try:
        with talking_to_the_hub(f"{subject} could not be removed again."):
            yield
    except InputError as error:
        notify(str(error))


def _file_names(info: "ModelInfo") -> frozenset[str]:
    return frozenset(file.rfilename for file in info.siblings or ())


def _our_files(api: "HfApi", repo_id: str, info: "ModelInfo") -> frozenset[str]:
    """Return the manifest, and the files that still have the hashes that it lists."""

    def download(name: str) -> Path:
        return Path(api.hf_hub_download(repo_id, name, revision=info.sha))

    if MANIFEST not in _file_names(info):
        return frozenset()
    pushed = _read_manifest(download(MANIFEST))
    if not pushed:
        return frozenset()
    ours = {MANIFEST}
    for file in info.siblings or ():
        if file.rfilename in pushed:
            sha256 = file.lfs.sha256 if file.lfs else sha256_of(download(file.rfilename))
            if sha256 == pushed[file.rfilename]:
                ours.add(file.rfilename)
    return frozenset(ours)


def write_manifest(folder: Path, names: list[str]) -> None:
    hashes = {name: sha256_of(folder / name) for name in names}
    (folder / MANIFEST).write_text(json.dumps({"files": hashes}, indent=2))


def _read_manifest(path: Path) -> Mapping[str, str]:
    try:
        return dict(json.loads(path.read_bytes())["files"])
    except MALFORMED:
        return {}
