"""How a model names an encoder, and where on this machine a folder of that name is."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Self

from sigmaspace.files import atomic, cache_folder
from sigmaspace.pretrained.files import EncoderFiles
from sigmaspace.pretrained.fingerprints import Fingerprint, difference
from sigmaspace.pretrained.hub.ids import HubId

#: The cache remembers this many folders for each encoder.
MAX_PLACES = 16


@dataclass(frozen=True)
class Reference:
    """What finds an encoder, and recognises it.

    A new model's reference has only a name, until it is pinned. One of format version 2 has no commit or fingerprint.

    Attributes:
        name: the Hub id, or the folder's path.
        sha256: the hash of the files of its weights.
        commit: the commit on the Hub that it is fetched from.
        fingerprint: what tells it from another encoder, even if its files were saved again.
    """

    name: str
    sha256: str | None = None
    commit: str | None = None
    fingerprint: Fingerprint | None = None

    @property
    def hub_id(self) -> HubId | None:
        """None for a folder. A folder is preferred to a Hub id of the same name, unless a commit is pinned."""
        if self.commit is None and Path(self.name).exists():
            return None
        return HubId.parse(self.name)

    @property
    def place(self) -> str:
        """The name that finds exactly this encoder on this machine."""
        if self.hub_id and self.commit:
            return str(replace(self.hub_id, revision=self.commit))
        return self.name

    def shareable(self) -> Self:
        """Return it for a model file, which may be shared: with a folder's own name, and not the path to it."""
        if self.hub_id:
            return self
        return replace(self, name=f"./{_last_part(self.name)}")

    def at(self, name: str) -> Self:
        """Return the same encoder in another place. Naming its own Hub id again keeps its commit."""
        own_names = [self.name, self.place]
        if self.hub_id:
            own_names.append(str(replace(self.hub_id, revision=None)))
        if name in own_names:
            return self
        return replace(self, name=name, commit=None)

    def places(self, recorded: str | None, beside: Path | None) -> list[Path]:
        """Where its folder may be: where a run `recorded` it, or else where it was used, or `beside` the model."""
        folder_name = _last_part(self.name)
        if Path(self.name).is_absolute():
            recorded = self.name
        nearby = [beside / folder_name] if beside else []
        if not recorded or _last_part(recorded) != folder_name:
            return [*map(Path, self._remembered()), *nearby, Path(self.name)]
        if Path(recorded).is_dir():
            return [Path(recorded)]
        return [*nearby, Path(recorded)]

    def remember(self) -> None:
        """Note its folder in the cache, so that a model file opens on this machine without its run."""
        known = self._remembered()
        if known[:1] == [self.name]:
            return
        places = list(dict.fromkeys([self.name, *known]))[:MAX_PLACES]
        with suppress(OSError), atomic(self._places_file) as file:
            file.write(json.dumps(places).encode())

    def has_same_files(self, files: EncoderFiles) -> bool:
        if self.fingerprint and files.settings_sha256 != self.fingerprint["settings"]:
            return False
        return files.weights_sha256 == self.sha256

    def agrees_with(self, other: Self) -> bool:
        """Whether two encoders of the same weights have one tokenizer and config, as far as their references tell."""
        if not self.fingerprint or not other.fingerprint:
            return True
        is_same_files = self.fingerprint["settings"] == other.fingerprint["settings"]
        return is_same_files or not difference(self.fingerprint, other.fingerprint)

    def _remembered(self) -> list[str]:
        try:
            return [str(place) for place in json.loads(self._places_file.read_bytes())]
        except (OSError, ValueError, TypeError):
            return []

    @property
    def _places_file(self) -> Path:
        settings = self.fingerprint["settings"] if self.fingerprint else None
        key = hashlib.sha256(f"{self.sha256} {settings}".encode()).hexdigest()
        return cache_folder() / "encoders" / f"{key}.json"


def _last_part(path: str) -> str:
    return PureWindowsPath(path).name  # which takes either kind of slash
