"""An encoder: a frozen, pretrained network that a model names and does not hold."""

import copy
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch import Tensor, nn

from sigmaspace.devices import CPU, seeded
from sigmaspace.errors import InputError
from sigmaspace.pretrained.commits import CommitFinder
from sigmaspace.pretrained.files import EncoderFiles, EncoderLayout
from sigmaspace.pretrained.fingerprints import Fingerprint, difference, hash_tensors, kept_values
from sigmaspace.pretrained.hub.snapshots import cache_of
from sigmaspace.pretrained.reference import Reference

Part = TypeVar("Part")


def full_name(model: object) -> str:
    """A Hub id as it is, or a folder's absolute path."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"Give a Hub id or a folder, not a {type(model).__name__}. Save it with save_pretrained.")
    if Path(model).exists():
        return os.fspath(Path(model).resolve())
    return os.fspath(model)


class Pretrained:
    """A network in a folder or on the Hugging Face Hub. It is opened when it is first used, and runs on `device`.

    If its reference has a hash, any other network is refused. `token` is an access token for the Hub.

    A subclass sets the three class attributes, and defines `_loaded` and `_probe`.
    """

    #: What it is called in messages.
    title: ClassVar[str]
    #: The option that names it.
    option: ClassVar[str]
    layout: ClassVar[EncoderLayout]

    def __init__(self, reference: Reference, device: torch.device = CPU, token: str | None = None) -> None:
        self.reference = reference
        self.device = device
        self.token = token
        self._networks: dict[torch.device, nn.Module] = {}

    def __deepcopy__(self, memo: object) -> Self:
        """Copies of a model, such as its EMA, share the weights, and each has its own device."""
        return copy.copy(self)

    @property
    def name(self) -> str:
        return self.reference.name

    @property
    def flag(self) -> str:
        return "--" + self.option.replace("_", "-")

    @property
    def subject(self) -> str:
        """The words for it at the start of a sentence."""
        return f"The {self.title} {self.name}"

    @property
    def folders(self) -> list[Path]:
        """The folders that it is read from, which no output may replace. Nothing is opened to find them."""
        hub_id = self.reference.hub_id
        if hub_id:
            return [cache_of(hub_id.repository)]
        path = Path(self.name)
        return [folder for folder in dict.fromkeys([path, self.layout.tokenizer_beside(path)]) if folder.is_dir()]

    @cached_property
    def files(self) -> EncoderFiles:
        """Its files, which are not yet checked against the reference."""
        hub_id = self.reference.hub_id
        if hub_id:
            return CommitFinder(self.reference, hub_id, self.layout, self.subject, self.token).find()
        if not Path(self.name).is_dir():
            raise InputError(f"{self.subject} is not a folder here. Name one, or a Hub id, with {self.flag}.")
        return EncoderFiles(self.subject, self.layout, Path(self.name))

    @property
    def network(self) -> Any:
        """The other library's module, checked and on `device`."""
        self.require_same()
        return self._opened(self.device)

    @property
    def cache_key(self) -> list[str]:
        """The hashes of all the files that its results depend on."""
        self.require_same()
        return [self.files.settings_sha256, self.files.weights_sha256]

    def moved(self, reference: Reference) -> Self:
        """Return an encoder of this kind for another reference."""
        if reference == self.reference:
            return self
        return type(self)(reference, self.device, self.token)

    def found(self, recorded: str | None, beside: Path | None) -> Self:
        """Return it with the full path of its folder, of which a saved model has only the name."""
        if self.reference.hub_id:
            return self
        places = self.reference.places(recorded, beside)
        folders = list(dict.fromkeys(place.resolve() for place in places if place.is_dir()))
        if not folders and places[-1].is_absolute():  # so that the error can say where it was
            return self.moved(replace(self.reference, name=os.fspath(places[-1])))
        if not folders:
            return self
        if len(folders) > 1:
            folders.sort(key=self._is_in, reverse=True)
        reference = replace(self.reference, name=os.fspath(folders[0]))
        if not reference.fingerprint:
            reference.remember()  # format version 2 has the full path, and a copy that is saved now will not
        return self.moved(reference)

    def pin(self) -> None:
        """Check it, and complete its reference with all that will find it and recognise it again."""
        self.require_same()
        snapshot = self.files.snapshot
        fingerprint = self.reference.fingerprint or self._take_fingerprint()
        sha256 = self.reference.sha256 or self.files.weights_sha256
        commit = snapshot.commit if snapshot else None
        self.reference = replace(self.reference, sha256=sha256, commit=commit, fingerprint=fingerprint)
        if not snapshot:
            self.reference.remember()

    def named_by(self, part: Part) -> Part:
        """Return a copy of a model's part that uses this network, and is saved with its reference."""
        part = copy.copy(part)
        vars(part).update(asdict(self.reference.shareable()), pretrained=self)
        return part

    def require_same(self) -> None:
        """Refuse an encoder other than the one that the model was trained with."""
        if not self._difference:
            return
        if self.files.outage:
            raise self.files.outage
        raise InputError(
            f"{self.subject} is not the one that this model was trained with: it has {self._difference}. "
            f"Name the original with {self.flag}."
        )

    def require_whole(self, missing: Iterable[str]) -> None:
        """Refuse files that lack tensors, which the libraries would leave random or empty."""
        missing = sorted(missing)
        if missing:
            raise InputError(f"{self.subject} lacks {len(missing)} tensors, such as {missing[0]}.")

    def release(self) -> None:
        """Free its memory until it is used again."""
        self._networks.clear()

    @contextmanager
    def opening(self, failure: str = "cannot be opened") -> Iterator[None]:
        """Turn the other library's errors into an `InputError` that names this encoder."""
        try:
            yield
        except (InputError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # each library has its own errors for a config or a file that is wrong
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(f"{self.subject} {failure}: {cause}. Check {self.flag}.") from error

    @cached_property
    def _difference(self) -> str | None:
        """How it differs from the encoder that the model was trained with, or None."""
        sha256 = self.reference.sha256
        expected = self.reference.fingerprint
        if sha256 is None or self.reference.has_same_files(self.files):
            return None
        if not expected:
            return "other weights"
        found = self._take_fingerprint()
        if self.files.weights_sha256 == sha256:  # another version of the library may split them into other tensors
            found = {**found, "tensors": expected["tensors"]}
        return difference(expected, found)

    def _is_in(self, folder: Path) -> bool:
        try:
            return self.reference.has_same_files(EncoderFiles(self.subject, self.layout, folder))
        except InputError:
            return False

    def _take_fingerprint(self) -> Fingerprint:
        """On the CPU, so that it does not depend on the device."""
        settings = self.files.settings_sha256
        tokenizer = self._tokenizer_hash()
        network = self._opened(CPU)
        with self.opening(), torch.no_grad(), torch.autocast("cpu", enabled=False):
            outputs = kept_values(self._probe(network))
        if self.device != CPU:
            del self._networks[CPU]
        return {"settings": settings, "tensors": hash_tensors(network), "tokenizer": tokenizer, "outputs": outputs}

    def _opened(self, device: torch.device) -> nn.Module:
        if device not in self._networks:
            folder = self.files.weights[0].parent
            # Building a network draws its first weights, which must not move the user's random state.
            with self.opening(), seeded(0, CPU), torch.inference_mode(False):
                self._networks[device] = self._loaded(folder).eval().requires_grad_(False).to(device)
        return self._networks[device]

    def _loaded(self, folder: Path) -> nn.Module:
        """Build the network from the folder of its config and weights."""
        raise NotImplementedError

    def _probe(self, network: Any) -> list[Tensor]:
        """Its outputs for an input that must never change, since saved models hold them."""
        raise NotImplementedError

    def _tokenizer_hash(self) -> str | None:
        return None


class TransformersModel(Pretrained):
    """An encoder that the transformers library opens."""

    def _from_folder(self, transformers: Any, kind: Any, folder: Path) -> tuple[Any, list[str]]:
        """Return the network of the class `kind`, and the names of the tensors that its files lack.

        transformers gets only a folder. Given a Hub id, even through an adapter, it may ask a Space to convert weights.
        """
        if (folder / "adapter_config.json").exists():
            raise InputError(f"{self.subject} has an adapter. Merge that into the weights, and save them elsewhere.")
        options = {"use_safetensors": True, "trust_remote_code": False, "output_loading_info": True}
        transformers.logging.disable_progress_bar()
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # or it lists each tensor of the heads, which are not needed
        try:
            # A config may name a kernel on the Hub as its attention, which would be fetched and run.
            network, found = kind.from_pretrained(folder, attn_implementation=None, **options)
        finally:
            transformers.logging.set_verbosity(verbosity)
        return network, list(found["missing_keys"])
