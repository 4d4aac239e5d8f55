"""Frozen networks that a model names and does not hold: its autoencoder and its text encoder."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import nn

from sigmaspace.devices import CPU, seeded
from sigmaspace.errors import InputError

#: A repository, and a folder within it.
HUB_ID = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)((?:/\w[\w.-]*)*)")


def full_name(model: Any) -> str:
    """A Hub id as it is, or a folder's absolute path."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"Give a Hub id or a folder, not a {type(model).__name__}. Save it with save_pretrained.")
    return os.fspath(Path(model).resolve() if Path(model).exists() else model)


class Pretrained:
    """A network in a folder or on the Hugging Face Hub. It is opened when it is first used, and runs on `device`.

    Attributes:
        name: the Hub id, or the folder's absolute path.
        sha256: the hash of its safetensors weights. If one is given, other weights are refused.
    """

    #: What it is called in messages, its flag, its folder in a diffusers pipeline, and the stem of its weights.
    title: ClassVar[str]
    flag: ClassVar[str]
    part: ClassVar[str]
    stem: ClassVar[str]

    def __init__(self, name: str, sha256: str | None = None, device: torch.device = CPU) -> None:
        self.name, self.expected, self.device = name, sha256, device
        self._networks: dict[torch.device, nn.Module] = {}

    def __deepcopy__(self, memo: Any) -> Self:
        """Copies of a model, such as its EMA, share the weights, and each has its own device."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        return copy

    @property
    def sha256(self) -> str:
        return self.expected or self._digest

    @property
    def folders(self) -> list[Path]:
        """The user's own folders that it is read from, which no output may replace. Nothing is opened to find them."""
        path = Path(self.name)
        tokenizer = path.parent / path.name.replace(self.part, "tokenizer")
        return [folder for folder in dict.fromkeys([path, tokenizer]) if folder.is_dir()]

    @property
    def network(self) -> Any:
        if self.device not in self._networks:
            self.require_same_weights()
            # Building a network draws its first weights, which must not move the user's random state.
            with self.opening(), seeded(0, CPU), torch.inference_mode(False):
                self._networks[self.device] = self._loaded().eval().requires_grad_(False).to(self.device)
        return self._networks[self.device]

    def require_same_weights(self) -> None:
        if self._digest != self.sha256:
            raise InputError(
                f"The {self.title} {self.name} is not the one that this model was trained with: its weights have "
                f"the SHA-256 {self._digest[:16]}, and not {self.sha256[:16]}. Name the original with {self.flag}."
            )

    def release(self) -> None:
        """Free its memory until it is used again."""
        self._networks.clear()

    def _loaded(self) -> nn.Module:
        raise NotImplementedError

    @contextmanager
    def opening(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # each library has its own errors for a config or a file that is wrong
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(f"The {self.title} {self.name} cannot be opened: {cause}. Check {self.flag}.") from error

    def require_whole(self, missing: Iterable[str]) -> None:
        """The libraries leave a tensor that a file lacks at random, or empty."""
        if missing := sorted(missing):
            raise InputError(f"The {self.title} {self.name} lacks {len(missing)} tensors, such as {missing[0]}.")

    @cached_property
    def place(self) -> tuple[str, Path]:
        """The folder or the repository, and its own folder within that. A diffusers pipeline stands for its part."""
        if (path := Path(self.name)).is_dir():
            root, within = os.fspath(path.parent), Path(path.name)
        elif (match := HUB_ID.fullmatch(self.name)) and not path.exists():
            root, within = match[1], Path(match[2].lstrip("/"))
        else:
            raise InputError(
                f"The {self.title} {self.name} is not a folder here. Name one, or a Hub id, with {self.flag}."
            )
        for folder in (within, within / self.part):
            if self._fetched(root, folder / "config.json"):
                return root, folder
        absent = "has no config.json" if path.is_dir() else "is not a folder here, or a model that the Hub can provide"
        raise InputError(f"The {self.title} {self.name} {absent}. Check {self.flag}, and for a Hub id the connection.")

    def _fetched(self, root: str, name: Path) -> Path | None:
        """A file on this machine, or None if there is no such file."""
        if Path(self.name).is_dir():
            return path if (path := Path(root, name)).is_file() else None
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(hf_hub_download(root, name.as_posix()))
        except errors.EntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise InputError(
                f"The {self.title} {self.name} is not a folder here, and the Hugging Face Hub did not provide it "
                f"({type(error).__name__}). Check the name and the connection."
            ) from error

    @cached_property
    def _weights(self) -> list[Path]:
        """One file, or its shards in turn."""
        root, within = self.place
        if whole := self._fetched(root, within / f"{self.stem}.safetensors"):
            return [whole]
        index = self._fetched(root, within / f"{self.stem}.safetensors.index.json")
        with self.opening():
            names = {Path(name).name for name in json.loads(index.read_bytes())["weight_map"].values()} if index else ()
        if not (shards := [self._fetched(root, within / name) for name in sorted(names)]) or None in shards:
            raise InputError(
                f"The {self.title} {self.name} has no {self.stem}.safetensors, whole or in shards. "
                "Pickled weights are not opened, so convert those. A variant such as fp16 needs renaming."
            )
        return list(filter(None, shards))

    @property
    def folder(self) -> Path:
        """Where its config and its weights are on this machine."""
        return self._weights[0].parent

    @cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256()
        for path in self._weights:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()
