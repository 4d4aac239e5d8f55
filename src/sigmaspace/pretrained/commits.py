"""Choosing the commit on the Hub that has a model's encoder."""

from contextlib import suppress
from dataclasses import replace

from sigmaspace.pretrained.files import EncoderFiles, EncoderLayout, MissingEncoderFile
from sigmaspace.pretrained.hub.errors import NoSuchRevision
from sigmaspace.pretrained.hub.ids import HubId
from sigmaspace.pretrained.hub.snapshots import Repository, Snapshot
from sigmaspace.pretrained.reference import Reference


class CommitFinder:
    """Finds the files of a reference in its repository. `subject` names the encoder at the start of a sentence."""

    def __init__(
        self, reference: Reference, hub_id: HubId, layout: EncoderLayout, subject: str, token: str | None
    ) -> None:
        self.reference = reference
        self.hub_id = hub_id
        self.layout = layout
        self.subject = subject
        failure = f"{subject} is not a folder here, and the Hugging Face Hub did not provide it."
        self.repository = Repository(hub_id.repository, failure, token)

    def find(self) -> EncoderFiles:
        """Take the pinned commit, or else one with the right weights, or else the revision that the id names."""
        reference = self.reference
        if reference.commit:
            with suppress(NoSuchRevision):  # a history can be squashed, and its last commit may then still do
                return self._at_pinned_commit(reference.commit)
        elif reference.sha256 and not reference.fingerprint and not self.hub_id.revision:
            return self._by_hash_of_weights()
        return self._files_in(self.repository.at(self.hub_id.revision))

    def _at_pinned_commit(self, commit: str) -> EncoderFiles:
        """The Hub is not asked if the cache has all the files."""
        cached = self.repository.cached(commit)
        if cached:
            files = self._files_in(cached)
            with suppress(MissingEncoderFile):
                if self.reference.has_same_files(files):
                    return files
        return self._files_in(self.repository.at(commit))

    def _by_hash_of_weights(self) -> EncoderFiles:
        """Take a cached commit that has the weights, or else the newest that does. Failing both, take the head."""
        for snapshot in self.repository.all_cached():
            if self._has_the_weights(snapshot):
                return self._files_in(self.repository.at(snapshot.commit))

        head = self.repository.at(None)
        if head.outage:
            raise head.outage
        if self._has_the_weights(head):
            return self._files_in(head)

        failure = (
            f"{self.subject} is not the one that this model was trained with, and the Hugging Face Hub did not "
            "provide its earlier commits."
        )
        for snapshot in replace(self.repository, failure=failure).history():
            if self._has_the_weights(snapshot):
                return self._files_in(snapshot)
        return self._files_in(head)

    def _has_the_weights(self, snapshot: Snapshot) -> bool:
        """The Hub lists the hash of a large file, which then need not be downloaded."""
        files = self._files_in(snapshot)
        try:
            name = files.unsharded_weights.relative_to(snapshot.folder).as_posix()
            sha256 = snapshot.files.get(name) or files.weights_sha256
        except MissingEncoderFile:
            return False
        return sha256 == self.reference.sha256

    def _files_in(self, snapshot: Snapshot) -> EncoderFiles:
        return EncoderFiles(self.subject, self.layout, snapshot.folder / self.hub_id.folder, snapshot)
