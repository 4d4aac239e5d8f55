"""The form in which an exported program takes each condition, and how its graph encodes that."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sigmaspace.data.codec import Codec, as_tensor
from sigmaspace.data.conditioners import Conditioner
from sigmaspace.text.conditioners import Text, TokenEmbeddings
from sigmaspace.text.encoder import as_captions

PADDING = -1


@dataclass(frozen=True)
class Input:
    """A condition as its conditioner encodes it, such as a class's index."""

    conditioner: Any

    def example(self) -> Tensor:
        """The input for one sample."""
        return self.conditioner.null()

    def of(self, conditions: np.ndarray) -> Tensor:
        """The input for conditions as `sample` takes them."""
        return self.conditioner.encode(conditions)

    def encode(self, values: Tensor) -> Tensor:
        """What the graph makes of the input, which is what the conditioner would of the conditions."""
        return values

    def facts(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class Array(Input):
    """Numbers or images in the user's units and layout."""

    format: Codec
    dtype: str

    def example(self) -> Tensor:
        return torch.zeros(self.format.data_shape, dtype=getattr(torch, self.dtype))

    def of(self, conditions: np.ndarray) -> Tensor:
        return as_tensor(conditions).to(self.example()).reshape(-1, *self.format.data_shape)

    def encode(self, values: Tensor) -> Tensor:
        return self.conditioner.encode(values)


class Embeddings(Input):
    """The user's own token embeddings [B, length, width], padded with zeros."""

    def example(self) -> Tensor:
        return super().example()[..., :-1]

    def of(self, conditions: np.ndarray) -> Tensor:
        return super().of(conditions)[..., :-1]

    def encode(self, values: Tensor) -> Tensor:
        return torch.cat([values, (values != 0).any(2, keepdim=True).to(values)], dim=2)


class TokenIds(Input):
    """A prompt's token ids [B, length], which end in padding. The text encoder is in the graph."""

    def example(self) -> Tensor:
        return torch.full((self.conditioner.length,), PADDING)

    def of(self, conditions: np.ndarray) -> Tensor:
        text, prompts = self.conditioner, as_captions(conditions)
        rows = self.example().repeat(len(prompts), 1)
        for row, prompt, ids in zip(rows, prompts, text.pretrained.token_ids(prompts, text.length), strict=True):
            if prompt:
                row[: len(ids)] = torch.tensor(ids)
        return rows

    def encode(self, values: Tensor) -> Tensor:
        text = self.conditioner
        ids, present = values.clamp(min=0), values != PADDING
        seen = present | (torch.arange(values.shape[1]) == 0)  # attention to no token at all may be NaN
        states = text.pretrained.network(input_ids=ids, attention_mask=seen.long())[0]
        tokens = torch.cat([states, torch.ones_like(states[..., :1])], dim=2) * present[..., None]
        if not text.has_bag:
            return tokens
        bags = text.pretrained.bags_of_ids(ids, present, text.width)
        return torch.cat([tokens, functional.pad(bags, (0, 1))[:, None]], dim=1)

    def facts(self) -> dict[str, Any]:
        """The `tokenizers` package runs every tokenizer but the few that transformers has only in Python."""
        tokenizer = self.conditioner.pretrained.tokenizer
        if not tokenizer.is_fast:
            return {"tokenizer": None}
        side, length = tokenizer.truncation_side.title(), self.conditioner.length
        cut = {"direction": side, "max_length": length, "strategy": "LongestFirst", "stride": 0}
        return {"tokenizer": json.loads(tokenizer.backend_tokenizer.to_str()) | {"padding": None, "truncation": cut}}


def for_a_denoiser(conditioner: Conditioner) -> Input:
    """A denoiser is called at every step, so a text encoder is left out of it."""
    return Array(conditioner, conditioner.format, "float32") if conditioner.format else Input(conditioner)


def for_a_sampler(conditioner: Conditioner) -> Input:
    if conditioner.format:
        return Array(conditioner, conditioner.format, conditioner.format.dtype)
    kind = (
        TokenIds if isinstance(conditioner, Text) else Embeddings if isinstance(conditioner, TokenEmbeddings) else Input
    )
    return kind(conditioner)
