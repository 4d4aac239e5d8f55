"""The form in which an exported program takes each condition, and how its graph encodes that."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sigmaspace.data.codec import as_tensor
from sigmaspace.data.conditioners import Conditioner
from sigmaspace.data.format import Format
from sigmaspace.text.conditioners import Text, TokenEmbeddings
from sigmaspace.text.encoder import as_captions

PADDING_ID = -1


@dataclass(frozen=True)
class ConditionInput:
    """A condition as its conditioner encodes it, such as a class's index. Subclasses take forms nearer the user's."""

    conditioner: Conditioner

    def example(self) -> Tensor:
        """Return the input for one sample."""
        return self.conditioner.null()

    def of(self, conditions: np.ndarray) -> Tensor:
        """Return the input for conditions as `sample` takes them."""
        return self.conditioner.encode(conditions)

    def encode(self, values: Tensor) -> Tensor:
        """Inside the graph, turn the input into what the conditioner would make of the conditions."""
        return values

    def facts(self) -> dict[str, Any]:
        """Return, as JSON, what another program needs in order to make the input."""
        return {}


@dataclass(frozen=True)
class ArrayInput(ConditionInput):
    """Numbers or images in the user's units and layout."""

    conditioner: Any  # a conditioner that has a format encodes tensors too
    format: Format
    dtype: str

    def example(self) -> Tensor:
        return torch.zeros(self.format.data_shape, dtype=getattr(torch, self.dtype))

    def of(self, conditions: np.ndarray) -> Tensor:
        return as_tensor(conditions).to(self.example()).reshape(-1, *self.format.data_shape)

    def encode(self, values: Tensor) -> Tensor:
        return self.conditioner.encode(values)


class EmbeddingsInput(ConditionInput):
    """The user's own token embeddings [B, length, width], padded with zeros."""

    def example(self) -> Tensor:
        return super().example()[..., :-1]

    def of(self, conditions: np.ndarray) -> Tensor:
        return super().of(conditions)[..., :-1]

    def encode(self, values: Tensor) -> Tensor:
        is_present = (values != 0).any(2, keepdim=True)
        return torch.cat([values, is_present.to(values)], dim=2)


class TokenIdsInput(ConditionInput):
    """A prompt's token ids [B, length], which end in padding. The text encoder is in the graph."""

    conditioner: Text

    def example(self) -> Tensor:
        return torch.full((self.conditioner.length,), PADDING_ID)

    def of(self, conditions: np.ndarray) -> Tensor:
        text = self.conditioner
        prompts = as_captions(conditions)
        rows = self.example().repeat(len(prompts), 1)
        for row, prompt, ids in zip(rows, prompts, text.pretrained.token_ids(prompts, text.length), strict=True):
            if prompt:
                row[: len(ids)] = torch.tensor(ids)
        return rows

    def encode(self, values: Tensor) -> Tensor:
        text = self.conditioner
        ids = values.clamp(min=0)
        is_present = values != PADDING_ID
        is_attended = is_present | (torch.arange(values.shape[1]) == 0)  # attention to no token at all may be NaN
        states = text.pretrained.network(input_ids=ids, attention_mask=is_attended.long())[0]
        tokens = torch.cat([states, torch.ones_like(states[..., :1])], dim=2) * is_present[..., None]
        if not text.has_bag:
            return tokens
        bags = text.pretrained.bags_of_ids(ids, is_present, text.width)
        return torch.cat([tokens, functional.pad(bags, (0, 1))[:, None]], dim=1)

    def facts(self) -> dict[str, Any]:
        """The `tokenizers` package runs every tokenizer but the few that transformers has only in Python."""
        tokenizer = self.conditioner.pretrained.tokenizer
        if not tokenizer.is_fast:
            return {"tokenizer": None}
        truncation = {
            "direction": tokenizer.truncation_side.title(),
            "max_length": self.conditioner.length,
            "strategy": "LongestFirst",
            "stride": 0,
        }
        definition = json.loads(tokenizer.backend_tokenizer.to_str())
        return {"tokenizer": definition | {"padding": None, "truncation": truncation}}


def denoiser_input(conditioner: Conditioner) -> ConditionInput:
    """A denoiser is called at every step, so a text encoder is left out of it."""
    if conditioner.format:
        return ArrayInput(conditioner, conditioner.format, "float32")
    return ConditionInput(conditioner)


def sampler_input(conditioner: Conditioner) -> ConditionInput:
    if conditioner.format:
        return ArrayInput(conditioner, conditioner.format, conditioner.format.dtype)
    if isinstance(conditioner, Text):
        return TokenIdsInput(conditioner)
    if isinstance(conditioner, TokenEmbeddings):
        return EmbeddingsInput(conditioner)
    return ConditionInput(conditioner)
