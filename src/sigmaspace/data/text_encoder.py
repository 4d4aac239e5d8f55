"""A frozen text encoder from transformers, and the cache of its embeddings."""

import itertools
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from sigmaspace.data.cache import cached
from sigmaspace.data.pretrained import Pretrained
from sigmaspace.errors import InputError, require_extra

CAPTIONS_AT_A_TIME = 64
#: No token is longer than this, so a caption's later characters need not be read.
CHARACTERS_IN_A_TOKEN = 64


def as_captions(conditions: np.ndarray) -> list[str]:
    """The texts in one spelling, whatever their line ends and spaces. None is no caption."""
    texts = [text.tolist() if isinstance(text, np.ndarray) else text for text in conditions.tolist()]
    texts = ["" if text is None else text for text in texts]
    if others := [text for text in texts if not isinstance(text, str)]:
        raise InputError(
            f"A caption or a prompt must be one text, not {others[0]!r:.60}. Give any other condition a name of its "
            "own, as in --condition NAME=FILE."
        )
    # A surrogate, which is what a byte of another encoding becomes in a command, is refused by tokenizers.
    return [unicodedata.normalize("NFC", " ".join(text.split())).encode(errors="replace").decode() for text in texts]


class TextEncoder(Pretrained):
    """The encoder of a model such as T5, the text half of one such as CLIP, or else the whole model."""

    title, flag, part, stem = "text encoder", "--text-encoder", "text_encoder", "model"
    remembered: Mapping[str, np.ndarray] = MappingProxyType({})

    def _loaded(self) -> nn.Module:
        transformers = require_extra("transformers", "text")
        config = transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
        has_encoder = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        kind = transformers.AutoModelForTextEncoding if has_encoder else transformers.AutoModel
        options = {"use_safetensors": True, "trust_remote_code": False, "output_loading_info": True}
        transformers.logging.disable_progress_bar()
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # or it lists each tensor of the heads, which are not needed
        try:
            network, found = kind.from_pretrained(self.folder, **options)
        finally:
            transformers.logging.set_verbosity(verbosity)
        self.require_whole(name for name in found["missing_keys"] if "pooler" not in name)
        network = network.get_encoder() if network.config.is_encoder_decoder else network
        return getattr(network, "text_model", network).float()

    @cached_property
    def tokenizer(self) -> Any:
        """A diffusers pipeline keeps it in a folder beside the encoder's."""
        root, within = self.place
        beside = within.parent / within.name.replace(self.part, "tokenizer")
        is_local = Path(self.name).is_dir()
        folder = beside if not is_local or Path(root, beside).is_dir() else within
        place = {"subfolder": folder.as_posix()} if folder.parts and not is_local else {}
        transformers = require_extra("transformers", "text")
        with self.opening():
            source = Path(root, folder) if is_local else root
            tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False, **place)
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:  # which is what it makes of a folder with none
            raise InputError(f"The text encoder {self.name} has no tokenizer. Save that in the same folder.")
        return tokenizer

    @property
    def most_tokens(self) -> int:
        return int(self.tokenizer.model_max_length)

    @property
    def width(self) -> int:
        with self.opening():
            return int(next(self.embed(["a"], self.most_tokens)).shape[1])

    def token_ids(self, captions: Sequence[str], length: int) -> list[list[int]]:
        texts = [caption[: CHARACTERS_IN_A_TOKEN * length] for caption in captions]
        return self.tokenizer(texts, truncation=True, max_length=min(length, 2**20))["input_ids"] if texts else []

    def embed(self, captions: Sequence[str], length: int) -> Iterator[np.ndarray]:
        """The last hidden states of each caption's first `length` tokens, [tokens, width]."""
        for first in range(0, len(captions), CAPTIONS_AT_A_TIME):
            ids = self.token_ids(captions[first : first + CAPTIONS_AT_A_TIME], length)
            padded = nn.utils.rnn.pad_sequence([torch.tensor(one, dtype=torch.long) for one in ids], batch_first=True)
            mask = torch.arange(padded.shape[1]) < torch.tensor([len(one) for one in ids])[:, None]
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                states = self.network(input_ids=padded.to(self.device), attention_mask=mask.long().to(self.device))[0]
            yield from (state[: len(one)] for state, one in zip(states.cpu().numpy(), ids, strict=True))


@dataclass(frozen=True, eq=False)
class Embeddings(Mapping[str, np.ndarray]):
    """The embeddings of many captions, whose `tokens` lie end to end in one mapped file."""

    tokens: np.ndarray
    places: dict[str, slice]

    @classmethod
    def cached(
        cls, encoder: TextEncoder, captions: Sequence[str], length: int, width: int, report: Callable[[float], object]
    ) -> "Self | dict[str, np.ndarray]":
        if not captions:
            return {}
        ids, size = encoder.token_ids(captions, length), CAPTIONS_AT_A_TIME
        ends = [0, *itertools.accumulate(map(len, ids))]
        rows = [ends[min(first + size, len(ids))] - ends[first] for first in range(0, len(ids), size)]

        def block(index: int) -> np.ndarray:
            states = np.concatenate(list(encoder.embed(captions[index * size : (index + 1) * size], length)))
            report((index + 1) / len(rows))
            return states

        content = ["embeddings", encoder.sha256, ids]
        tokens = cached((ends[-1], width), np.float32, rows, block, content, content)
        return cls(tokens, dict(zip(captions, map(slice, ends, ends[1:]), strict=True)))

    def __getitem__(self, caption: str) -> np.ndarray:
        return self.tokens[self.places[caption]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)
