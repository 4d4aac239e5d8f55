"""Choosing the commit on the Hub that has a model's encoder."""

from contextlib import suppress
from dataclasses import replace

from sigmaspace.pretrained.files import EncoderFiles, Layout, Missing
from sigmaspace.pretrained.hub.errors import NoSuchRevision
from sigmaspace.pretrained.hub.ids import HubId
from sigmaspace.pretrained.hub.snapshots import Repository, Snapshot
from sigmaspace.pretrained.reference import Reference


class Commits:
    """`subject` names the encoder at the start of a sentence."""

    def __init__(self, reference: Reference, hub_id: HubId, layout: Layout, subject: str, token: str | None) -> None:
        self.reference = reference
        self.hub_id = hub_id
        self.layout = layout
        self.subject = subject
        failure = f"{subject} is not a folder here, and the Hugging Face Hub did not provide it."
        self.repository = Repository(hub_id.repository, failure, token)

    def choose(self) -> EncoderFiles:
        reference = self.reference
        if reference.commit:
            with suppress(NoSuchRevision):  # a history can be squashed, and its last commit may then still do
                return self._pinned(reference.commit)
        elif reference.sha256 and not reference.fingerprint and not self.hub_id.revision:
            return self._with_the_weights()
        return self._files(self.repository.at(self.hub_id.revision))

    def _pinned(self, commit: str) -> EncoderFiles:
        """The Hub is not asked about files that the cache has whole."""
        if cached := self.repository.cached(commit):
            files = self._files(cached)
            with suppress(Missing):
                if self.reference.has_same_files(files):
                    return files
        return self._files(self.repository.at(commit))

    def _with_the_weights(self) -> EncoderFiles:
        """For a model that has only their hash: a cached commit that has them, or else the newest that does."""
        for snapshot in self.repository.all_cached():
            if self._has_the_weights(snapshot):
                return self._files(self.repository.at(snapshot.commit))
        head = self.repository.at(None)
        if head.outage:
            raise head.outage
        if self._has_the_weights(head):
            return self._files(head)
        failure = (
            f"{self.subject} is not the one that this model was trained with, and the Hugging Face Hub did not "
            "provide its earlier commits."
        )
        for snapshot in replace(self.repository, failure=failure).history():
            if self._has_the_weights(snapshot):
                return self._files(snapshot)
        return self._files(head)

    def _has_the_weights(self, snapshot: Snapshot) -> bool:
        """The Hub gives the hash of one large file, which then need not be downloaded."""
        files = self._files(snapshot)
        try:
            listed = snapshot.files.get(files.whole.relative_to(snapshot.folder).as_posix())
            return (listed or files.weights_sha256) == self.reference.sha256
        except Missing:
            return False

    def _files(self, snapshot: Snapshot) -> EncoderFiles:
        return EncoderFiles(self.subject, self.layout, snapshot.folder / self.hub_id.folder, snapshot)
