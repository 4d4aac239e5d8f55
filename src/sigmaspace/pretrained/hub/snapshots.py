"""The files of one commit of a repository, which are downloaded into the Hub's cache as they are needed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from sigmaspace.errors import InputError
from sigmaspace.files import atomic, sha256_of
from sigmaspace.pretrained.hub.errors import NoSuchRevision, talking_to_the_hub
from sigmaspace.pretrained.hub.ids import COMMIT


def cache_of(repository: str) -> Path:
    """The folder of the Hub's cache that has all that was downloaded from a repository."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).expanduser() / f"models--{repository.replace('/', '--')}"


@dataclass(frozen=True)
class Repository:
    """A model's repository on the Hub. `failure` is the sentence that an error's message starts with."""

    id: str
    failure: str
    token: str | None = field(default=None, repr=False)

    @property
    def cache(self) -> Path:
        return cache_of(self.id)

    def at(self, revision: str | None) -> "Snapshot":
        """A branch, tag or commit as the Hub has it now, or as the cache has it if the Hub does not say."""
        revision = revision or "main"
        try:
            return self._listed(revision)
        except InputError as outage:
            is_deleted_branch = isinstance(outage, NoSuchRevision) and not COMMIT.fullmatch(revision)
            cached = self.cached(revision)
            if cached is None or is_deleted_branch:
                raise
            return replace(cached, outage=outage)

    def cached(self, revision: str) -> "Snapshot | None":
        """What the cache has of a revision. The Hub is not asked."""
        commit = revision
        ref_file = self.cache / "refs" / revision
        if ref_file.is_file():
            commit = ref_file.read_text(errors="replace").strip()
        snapshot = Snapshot(self, commit)
        if COMMIT.fullmatch(commit) and snapshot.folder.is_dir():
            return snapshot
        return None

    def all_cached(self) -> list["Snapshot"]:
        """The commits in the cache, the last to be downloaded first."""
        folders = sorted(self.cache.glob("snapshots/*"), key=lambda folder: folder.stat().st_mtime, reverse=True)
        return [Snapshot(self, folder.name) for folder in folders if COMMIT.fullmatch(folder.name)]

    def history(self) -> Iterator["Snapshot"]:
        """The commits before the head of the main branch, the newest first."""
        from huggingface_hub import HfApi

        with talking_to_the_hub(self.failure):
            commits = HfApi(token=self.token).list_repo_commits(self.id)
        for commit in commits[1:]:
            yield self.at(commit.commit_id)

    def _listed(self, revision: str) -> "Snapshot":
        """Ask the Hub for a revision's commit and its files."""
        from huggingface_hub import HfApi, constants

        api = HfApi(token=self.token)
        with talking_to_the_hub(self.failure):
            timeout = constants.HF_HUB_ETAG_TIMEOUT
            info = api.model_info(self.id, revision=revision, files_metadata=True, timeout=timeout)
        files: dict[str, str | None] = {}
        for file in info.siblings or ():
            files[file.rfilename] = file.lfs.sha256 if file.lfs else None
        return Snapshot(self, str(info.sha), files, revision)


@dataclass(frozen=True)
class Snapshot:
    """One commit. The client's own `snapshot_download` would hide an outage behind a folder that lacks files.

    Attributes:
        files: the name of each file that can be downloaded, with its SHA-256 if the Hub gives that.
        revision: the branch, tag or commit that it was asked for by.
        outage: why the Hub did not list its files. That is then the reason why any of them is missing.
    """

    repository: Repository
    commit: str
    files: Mapping[str, str | None] = field(default_factory=dict)
    revision: str | None = None
    outage: InputError | None = None

    @property
    def folder(self) -> Path:
        return self.repository.cache / "snapshots" / self.commit

    def fetch(self, *patterns: str) -> None:
        """Put the files that match any of the patterns in `folder`. A star does not match a slash."""
        for name in self.files:
            if any(PurePosixPath("/", name).match(f"/{pattern}") for pattern in patterns):
                self._download(name)
        self._remember_revision()

    def _download(self, name: str) -> None:
        from huggingface_hub import hf_hub_download

        repository = self.repository
        sha256 = self.files[name]
        # The client checks only a file's length, so a file with the wrong hash is fetched once more.
        for is_retry in (False, True):
            with talking_to_the_hub(repository.failure):
                path = hf_hub_download(
                    repository.id, name, revision=self.commit, token=repository.token, force_download=is_retry
                )
            if sha256 is None or sha256_of(Path(path)) == sha256:
                return
        Path(path).resolve().unlink()
        raise InputError(f"{repository.failure} {name} arrived damaged. Check the connection, and try again.")

    def _remember_revision(self) -> None:
        """Note the revision's commit in the cache, for use offline.

        The client does this only for a download by the branch's name, which may move between two files.
        """
        if self.revision in (None, self.commit) or not self.folder.is_dir():
            return
        with suppress(OSError), atomic(self.repository.cache / "refs" / str(self.revision)) as file:
            file.write(self.commit.encode())
