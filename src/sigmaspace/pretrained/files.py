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


class Missing(InputError):
    """An encoder lacks a file."""


@dataclass(frozen=True)
class Layout:
    """How one kind of encoder is saved.

    Attributes:
        part: its folder in a diffusers pipeline.
        stem: the name of its weights, without the suffix.
    """

    part: str
    stem: str
    has_tokenizer: bool = False

    def tokenizer_beside(self, folder: Path) -> Path:
        """A pipeline keeps `tokenizer_2` beside `text_encoder_2`. For any other folder, this is the folder itself."""
        return folder.parent / folder.name.replace(self.part, "tokenizer") if self.has_tokenizer else folder


@dataclass(frozen=True)
class EncoderFiles:
    """The files in `path`, or in its part if that is a pipeline. With a `snapshot`, they are fetched on demand.

    `subject` names the encoder at the start of a sentence.
    """

    subject: str
    layout: Layout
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
        """One file, or its shards in turn."""
        self._fetch(self.folder, self.whole.name)
        if self.whole.is_file():
            return [self.whole]
        names = self._shard_names()
        self._fetch(self.folder, *names)
        shards = [self.folder / name for name in names]
        if not shards:
            raise self.missing(
                f"has no {self.whole.name}, whole or in shards. "
                "Pickled weights are not opened, so convert those. A variant such as fp16 needs renaming."
            )
        for shard in shards:
            if not shard.is_file():
                raise self.missing(f"lacks {shard.name}, which is a shard of its weights. Copy it again.")
        return shards

    @property
    def whole(self) -> Path:
        """Where the weights are, unless they are in shards."""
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
        return self.snapshot.outage if self.snapshot else None

    def missing(self, predicate: str) -> Missing:
        return Missing(str(self.outage or f"{self.subject} {predicate}"))

    def _shard_names(self) -> list[str]:
        index = self.folder / f"{self.whole.name}.index.json"
        self._fetch(self.folder, index.name)
        if not index.is_file():
            return []
        try:
            return sorted({Path(name).name for name in json.loads(index.read_bytes())["weight_map"].values()})
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise InputError(f"{self.subject} has a damaged {index.name}. Copy it again.") from error

    def _fetch(self, folder: Path, *patterns: str) -> None:
        if self.snapshot:
            within = folder.relative_to(self.snapshot.folder)
            self.snapshot.fetch(*((within / pattern).as_posix() for pattern in patterns))


def _sha256(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
