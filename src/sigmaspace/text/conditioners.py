"""Conditioning on a sequence of tokens, by cross-attention: a caption, or the user's own token embeddings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sigmaspace.data.conditioners.base import Conditioner
from sigmaspace.data.statistics import require_finite_numbers
from sigmaspace.errors import InputError, notify
from sigmaspace.mixture.words import bag_of_words
from sigmaspace.pretrained.fingerprints import Fingerprint
from sigmaspace.pretrained.reference import Reference
from sigmaspace.registry import register
from sigmaspace.text.encoder import MAX_TOKENS, CachedEmbeddings, TextEncoder, as_captions

#: A prompt may be this many times as long as the longest training caption.
ROOM_FOR_PROMPTS = 1.25
MIN_TOKENS = 16
CONDITIONS_AT_A_TIME = 64


@dataclass(frozen=True)
class Tokens(Conditioner):
    """Up to `length` embeddings of this `width`, which reach the network as `tokens`, [B, length, width + 1].

    The last channel is 1 for a token and 0 for padding, so that all zeros stand for no condition.
    """

    length: int = 0
    width: int = 0

    argument = "tokens"
    is_shareable = True

    def summary(self) -> str:
        return f"up to {self.length} tokens of width {self.width}"

    @property
    def condensed_width(self) -> int:
        return self.width

    def null(self) -> Tensor:
        return torch.zeros(self.length, self.width + 1)

    def condense(self, conditions: np.ndarray) -> Tensor:
        """One token [B, 1, width + 1] with the bag of words of each condition, which is all that a mixture reads."""
        return functional.pad(self._bags(conditions), (0, 1), value=1.0)[:, None]

    def _bags(self, conditions: np.ndarray) -> Tensor:
        bags = []
        for start in range(0, len(conditions), CONDITIONS_AT_A_TIME):
            tokens = self.encode(conditions[start : start + CONDITIONS_AT_A_TIME])
            bags.append(bag_of_words(tokens))
        return torch.cat(bags)


@register("token-embeddings")
@dataclass(frozen=True)
class TokenEmbeddings(Tokens):
    """The user's own embeddings, [N, tokens, width]. A token that is all zeros is padding."""

    flag = "--token-embeddings"
    option = "token_embeddings"

    def fit(self, conditions: np.ndarray) -> Self:
        if conditions.ndim != 3 or not conditions.size:
            raise InputError(f"Token embeddings must have the shape [N, tokens, width], not {list(conditions.shape)}.")
        require_finite_numbers(conditions)
        return replace(self, length=conditions.shape[1], width=conditions.shape[2])

    def encode(self, conditions: np.ndarray) -> Tensor:
        if conditions.ndim != 3 or conditions.shape[1] > self.length or conditions.shape[2] != self.width:
            raise InputError(
                f"This model's token embeddings have the shape [N, {self.length}, {self.width}], or fewer tokens, "
                f"and not {list(conditions.shape)}."
            )
        require_finite_numbers(conditions)
        tokens = np.zeros((len(conditions), self.length, self.width + 1), np.float32)
        tokens[:, : conditions.shape[1], :-1] = conditions
        tokens[..., -1] = tokens.any(-1)
        return torch.from_numpy(tokens)


@register("text-encoder")
@dataclass(frozen=True)
class Text(Tokens):
    """Captions, as the last hidden states of a frozen text encoder. An empty caption is no condition.

    Attributes:
        name, sha256, commit, fingerprint: the encoder's `Reference`.
        has_bag: whether one more row of padding follows the tokens, and holds the sum of the words' input embeddings.
    """

    name: str = field(default="", compare=False)
    sha256: str | None = None
    commit: str | None = field(default=None, compare=False)
    fingerprint: Fingerprint | None = field(default=None, compare=False)
    has_bag: bool = False

    noun = "prompt"
    plural = "prompts"
    flag = "--prompt"
    option = "prompt"

    @classmethod
    def of(cls, encoder: TextEncoder, captions: np.ndarray) -> Self:
        """The conditioner for these training captions."""
        token_ids = encoder.token_ids(sorted(set(as_captions(captions))), MAX_TOKENS)
        longest = max(map(len, token_ids))
        wanted = max(8 * math.ceil(ROOM_FOR_PROMPTS * longest / 8), MIN_TOKENS)
        length = min(wanted, MAX_TOKENS, encoder.max_tokens)
        return encoder.named_by(cls(length, encoder.width, has_bag=True))

    @cached_property
    def pretrained(self) -> TextEncoder:  # type: ignore[override]
        return TextEncoder(Reference(self.name, self.sha256, self.commit, self.fingerprint))

    @property
    def limit(self) -> int:
        """The number of tokens that are read. A saved model's `length` may be more than its encoder takes."""
        return min(self.length, self.pretrained.positions)

    def summary(self) -> str:
        return f"{self.name}, {super().summary()}"

    def null(self) -> Tensor:
        return torch.zeros(self.length + self.has_bag, self.width + 1)

    def example(self, generator: torch.Generator) -> str:
        return ""

    def is_blank(self, conditions: np.ndarray | None) -> bool:
        return conditions is None or not any(conditions)

    def encode(self, conditions: np.ndarray) -> Tensor:
        captions = as_captions(conditions)
        embeddings = self._embeddings(captions)
        tokens = np.zeros((len(captions), *self.null().shape), np.float32)
        for rows, caption in zip(tokens, captions, strict=True):
            if not caption:
                continue
            states = embeddings[caption][:-1]
            bag = embeddings[caption][-1]
            rows[: len(states), :-1] = states
            rows[: len(states), -1] = 1
            rows[self.length :, :-1] = bag  # no row, unless it `has_bag`
        return torch.from_numpy(tokens)

    def _embeddings(self, captions: Sequence[str]) -> dict[str, np.ndarray]:
        """Each caption's hidden states and then its bag, from the cache or else from the encoder."""
        embeddings, new = self._from_cache(captions)
        if new:
            embeddings.update(zip(new, self.pretrained.embed(new, self.limit), strict=True))
        return embeddings

    def _bags(self, conditions: np.ndarray) -> Tensor:
        """If it `has_bag`, no caption has to pass through the encoder for this."""
        if not self.has_bag:
            return super()._bags(conditions)
        captions = as_captions(conditions)
        embeddings, new = self._from_cache(captions)
        bags = {caption: embedding[-1] for caption, embedding in embeddings.items()}
        if new:
            bags.update(zip(new, self.pretrained.bags(new, self.limit, self.width), strict=True))
        bags[""] = np.zeros(self.width, np.float32)
        return torch.from_numpy(np.stack([bags[caption] for caption in captions]))

    def _from_cache(self, captions: Sequence[str]) -> tuple[dict[str, np.ndarray], list[str]]:
        """The embeddings of the captions that were remembered, and the other captions."""
        remembered = self.pretrained.remembered
        distinct = _distinct(captions)
        embeddings = {caption: remembered[caption] for caption in distinct if caption in remembered}
        return embeddings, [caption for caption in distinct if caption not in embeddings]

    def remember(self, captions: np.ndarray, report: Callable[[float], object]) -> int:
        """Keep the embeddings of these captions in the cache. Returns how many different ones had to be cut short."""
        distinct = _distinct(as_captions(captions))
        self.pretrained.remembered = CachedEmbeddings.cached(self.pretrained, distinct, self.limit, self.width, report)
        self.pretrained.release()
        return len(self._too_long(distinct))

    def notify_if_cut(self, prompts: np.ndarray) -> None:
        too_long = self._too_long(_distinct(as_captions(prompts)))
        if not too_long:
            return
        notice = f"This model reads {self.limit} tokens, so it ignores the end of '{too_long[0][:200]}'"
        if len(too_long) > 1:
            notice += f", and of {len(too_long) - 1:,} more"
        notify(f"{notice}.")

    def _too_long(self, captions: Sequence[str]) -> list[str]:
        if not captions:
            return []
        token_ids = self.pretrained.token_ids(captions, self.limit + 1)
        return [caption for caption, ids in zip(captions, token_ids, strict=True) if len(ids) > self.limit]


def _distinct(captions: Sequence[str]) -> list[str]:
    """The different captions in order, without the empty one."""
    return sorted(set(captions) - {""})
