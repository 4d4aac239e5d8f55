"""Frozen networks that a model names and does not hold, such as its autoencoder and its text encoder."""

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
from sigmaspace.pretrained.commits import Commits
from sigmaspace.pretrained.files import EncoderFiles, Layout
from sigmaspace.pretrained.fingerprints import Fingerprint, difference, hash_tensors, kept_values
from sigmaspace.pretrained.hub.snapshots import cache_of
from sigmaspace.pretrained.reference import Reference

Part = TypeVar("Part")


def full_name(model: Any) -> str:
    """A Hub id as it is, or a folder's absolute path."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"Give a Hub id or a folder, not a {type(model).__name__}. Save it with save_pretrained.")
    return os.fspath(Path(model).resolve() if Path(model).exists() else model)


class Pretrained:
    """A network in a folder or on the Hugging Face Hub. It is opened when it is first used, and runs on `device`.

    If its reference has a hash, any other network is refused. `token` is an access token for the Hub.
    """

    #: What it is called in messages, and the option that names it.
    title: ClassVar[str]
    option: ClassVar[str]
    layout: ClassVar[Layout]

    def __init__(self, reference: Reference, device: torch.device = CPU, token: str | None = None) -> None:
        self.reference = reference
        self.device = device
        self.token = token
        self._networks: dict[torch.device, nn.Module] = {}

    def __deepcopy__(self, memo: Any) -> Self:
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
        return f"The {self.title} {self.name}"

    @property
    def folders(self) -> list[Path]:
        """The folders that it is read from, which no output may replace. Nothing is opened to find them."""
        if hub_id := self.reference.hub_id:
            return [cache_of(hub_id.repository)]
        path = Path(self.name)
        return [folder for folder in dict.fromkeys([path, self.layout.tokenizer_beside(path)]) if folder.is_dir()]

    @cached_property
    def files(self) -> EncoderFiles:
        """They are not yet checked."""
        if hub_id := self.reference.hub_id:
            return Commits(self.reference, hub_id, self.layout, self.subject, self.token).choose()
        if not Path(self.name).is_dir():
            raise InputError(f"{self.subject} is not a folder here. Name one, or a Hub id, with {self.flag}.")
        return EncoderFiles(self.subject, self.layout, Path(self.name))

    @property
    def network(self) -> Any:
        self.require_same()
        return self._opened(self.device)

    @property
    def cache_key(self) -> list[str]:
        """The hashes of all the files that its results depend on."""
        self.require_same()
        return [self.files.settings_sha256, self.files.weights_sha256]

    def moved(self, reference: Reference) -> Self:
        return self if reference == self.reference else type(self)(reference, self.device, self.token)

    def found(self, recorded: str | None, beside: Path | None) -> Self:
        """With the full path of its folder, of which a saved model has only the name."""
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
        known, snapshot = self.reference, self.files.snapshot
        fingerprint = known.fingerprint or self._measured()
        sha256 = known.sha256 or self.files.weights_sha256
        commit = snapshot.commit if snapshot else None
        self.reference = replace(known, sha256=sha256, commit=commit, fingerprint=fingerprint)
        if not snapshot:
            self.reference.remember()

    def named_by(self, part: Part) -> Part:
        """A copy of a codec or a conditioner that uses this network, and is saved with its reference."""
        part = copy.copy(part)
        vars(part).update(asdict(self.reference.shareable()), pretrained=self)
        return part

    def require_same(self) -> None:
        if not self._difference:
            return
        raise self.files.outage or InputError(
            f"{self.subject} is not the one that this model was trained with: it has {self._difference}. "
            f"Name the original with {self.flag}."
        )

    def require_whole(self, missing: Iterable[str]) -> None:
        """The libraries leave a tensor that a file lacks at random, or empty."""
        if missing := sorted(missing):
            raise InputError(f"{self.subject} lacks {len(missing)} tensors, such as {missing[0]}.")

    def release(self) -> None:
        """Free its memory until it is used again."""
        self._networks.clear()

    @contextmanager
    def opening(self, failure: str = "cannot be opened") -> Iterator[None]:
        try:
            yield
        except (InputError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # each library has its own errors for a config or a file that is wrong
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(f"{self.subject} {failure}: {cause}. Check {self.flag}.") from error

    @cached_property
    def _difference(self) -> str | None:
        """What it has that the model was not trained with."""
        sha256, expected = self.reference.sha256, self.reference.fingerprint
        if sha256 is None or self.reference.has_same_files(self.files):
            return None
        if not expected:
            return "other weights"
        found = self._measured()
        if self.files.weights_sha256 == sha256:  # another version of the library may split them into other tensors
            found = {**found, "tensors": expected["tensors"]}
        return difference(expected, found)

    def _is_in(self, folder: Path) -> bool:
        try:
            return self.reference.has_same_files(EncoderFiles(self.subject, self.layout, folder))
        except InputError:
            return False

    def _measured(self) -> Fingerprint:
        """On the CPU, so that it does not depend on the device."""
        settings, tokenizer = self.files.settings_sha256, self._tokenizer_hash()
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
        raise NotImplementedError

    def _probe(self, network: Any) -> list[Tensor]:
        """Its outputs for an input that must never change, since saved models hold them."""
        raise NotImplementedError

    def _tokenizer_hash(self) -> str | None:
        return None


class TransformersModel(Pretrained):
    def _from_folder(self, transformers: Any, kind: Any, folder: Path) -> tuple[Any, list[str]]:
        """The network, and the names of the tensors that its files lack.

        Given a Hub id, even through an adapter, transformers may ask a Space to convert that repository's weights.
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
