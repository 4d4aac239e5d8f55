"""Finding an encoder's config, weights and tokenizer, in a folder or in a commit on the Hub."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sigmaspace.errors import InputError
from sigmaspace.pretrained.hub.snapshots import Snapshot

CONFIG = "config.json"
#: Each kind of tokenizer has its own names for its files, and they all end in one of these ways.
TOKENIZER_FILES = ("*.json", "*.txt", "*.model", "*.spm", "*.codes", "*.tokenizer")


class MissingEncoderFile(InputError):
    """An encoder lacks a file."""


@dataclass(frozen=True)
class EncoderLayout:
    """How one kind of encoder is saved.

    Attributes:
        part: its folder in a diffusers pipeline.
        stem: the name of its weights' file, without the suffix.
        has_tokenizer: whether a tokenizer belongs to it.
    """

    part: str
    stem: str
    has_tokenizer: bool = False

    def tokenizer_beside(self, folder: Path) -> Path:
        """A pipeline keeps `tokenizer_2` beside `PART_2`. For any other folder, this is the folder itself."""
        if not self.has_tokenizer:
            return folder
        return folder.parent / folder.name.replace(self.part, "tokenizer")


@dataclass(frozen=True)
class EncoderFiles:
    """An encoder's files, in a folder of its own or in a pipeline's. With a `snapshot`, they are fetched on demand.

    `subject` names the encoder at the start of a sentence.
    """

    subject: str
    layout: EncoderLayout
    path: Path
    snapshot: Snapshot | None = None

    @cached_property
    def folder(self) -> Path:
        """Where the config and the weights are."""
        for folder in (self.path, self.path / self.layout.part):
            self._fetch(folder, CONFIG)
            if (folder / CONFIG).is_file():
                return folder
        raise self.missing(f"has no {CONFIG}. Check its name.")

    @cached_property
    def tokenizer_folder(self) -> Path:
        beside = self.layout.tokenizer_beside(self.folder)
        self._fetch(beside, *TOKENIZER_FILES)
        if beside.is_dir():
            return beside
        self._fetch(self.folder, *TOKENIZER_FILES)
        return self.folder

    @cached_property
    def weights(self) -> list[Path]:
        """The one file of weights, or else their shards in order."""
        self._fetch(self.folder, self.unsharded_weights.name)
        if self.unsharded_weights.is_file():
            return [self.unsharded_weights]
        names = self._shard_names()
        self._fetch(self.folder, *names)
        shards = [self.folder / name for name in names]
        if not shards:
            raise self.missing(
                f"has no {self.unsharded_weights.name}, whole or in shards. "
                "Pickled weights are not opened, so convert those. A variant such as fp16 needs renaming."
            )
        for shard in shards:
            if not shard.is_file():
                raise self.missing(f"lacks {shard.name}, which is a shard of its weights. Copy it again.")
        return shards

    @property
    def unsharded_weights(self) -> Path:
        return self.folder / f"{self.layout.stem}.safetensors"

    @cached_property
    def weights_sha256(self) -> str:
        return _sha256(self.weights)

    @cached_property
    def settings_sha256(self) -> str:
        """The hash of the config, and of all that may be the tokenizer's."""
        paths = [self.folder / CONFIG]
        if self.layout.has_tokenizer:
            paths += sorted(path for pattern in TOKENIZER_FILES for path in self.tokenizer_folder.glob(pattern))
        hashes = [(path.name, _sha256([path])) for path in paths if path.is_file()]
        return hashlib.sha256(json.dumps(hashes).encode()).hexdigest()

    @property
    def outage(self) -> InputError | None:
        """The Hub's failure, if these are only the files that the cache happened to have."""
        if self.snapshot is None:
            return None
        return self.snapshot.outage

    def missing(self, predicate: str) -> MissingEncoderFile:
        """After an outage, that is the cause to report."""
        return MissingEncoderFile(str(self.outage or f"{self.subject} {predicate}"))

    def _shard_names(self) -> list[str]:
        index = self.folder / f"{self.unsharded_weights.name}.index.json"
        self._fetch(self.folder, index.name)
        if not index.is_file():
            return []
        try:
            shard_of_tensor = json.loads(index.read_bytes())["weight_map"]
            return sorted({Path(shard).name for shard in shard_of_tensor.values()})
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise InputError(f"{self.subject} has a damaged {index.name}. Copy it again.") from error

    def _fetch(self, folder: Path, *patterns: str) -> None:
        if self.snapshot:
            within = folder.relative_to(self.snapshot.folder)
            self.snapshot.fetch(*((within / pattern).as_posix() for pattern in patterns))


def _sha256(paths: Iterable[Path]) -> str:
    """The hash of the files' contents, one after another."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
