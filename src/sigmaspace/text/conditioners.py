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
from sigmaspace.text.encoder import MAX_TOKENS, Embeddings, TextEncoder, as_captions

#: A prompt may be this much longer than any training caption.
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

    summarise = condense

    def _bags(self, conditions: np.ndarray) -> Tensor:
        starts = range(0, len(conditions), CONDITIONS_AT_A_TIME)
        return torch.cat([bag_of_words(self.encode(conditions[at : at + CONDITIONS_AT_A_TIME])) for at in starts])


@register("token-embeddings")
@dataclass(frozen=True)
class TokenEmbeddings(Tokens):
    """The user's own embeddings, [N, tokens, width]. A token that is all zeros is padding."""

    flag = "--token-embeddings"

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

    def summary(self) -> str:
        return f"{self.name}, {super().summary()}"

    def is_blank(self, conditions: np.ndarray | None) -> bool:
        return conditions is None or not any(conditions)

    @cached_property
    def pretrained(self) -> TextEncoder:
        return TextEncoder(Reference(self.name, self.sha256, self.commit, self.fingerprint))

    @classmethod
    def of(cls, encoder: TextEncoder, captions: np.ndarray) -> Self:
        """The conditioner for these training captions."""
        longest = max(map(len, encoder.token_ids(sorted(set(as_captions(captions))), MAX_TOKENS)))
        wanted = max(8 * math.ceil(ROOM_FOR_PROMPTS * longest / 8), MIN_TOKENS)
        return encoder.named_by(cls(min(wanted, MAX_TOKENS, encoder.max_tokens), encoder.width, has_bag=True))

    @property
    def limit(self) -> int:
        """The tokens that are read. The `length` of a model of format version 2 may be more than its encoder takes."""
        return min(self.length, self.pretrained.positions)

    def remember(self, captions: np.ndarray, report: Callable[[float], object]) -> int:
        """Keep the embeddings of these captions in the cache. Returns how many different ones had to be cut short."""
        distinct = sorted(set(as_captions(captions)) - {""})
        self.pretrained.remembered = Embeddings.cached(self.pretrained, distinct, self.limit, self.width, report)
        self.pretrained.release()
        return len(self._too_long(distinct))

    def null(self) -> Tensor:
        return torch.zeros(self.length + self.has_bag, self.width + 1)

    def encode(self, conditions: np.ndarray) -> Tensor:
        captions, known = as_captions(conditions), self.pretrained.remembered
        new = sorted({caption for caption in captions if caption and caption not in known})
        fresh = dict(zip(new, self.pretrained.embed(new, self.limit), strict=True)) if new else {}
        tokens = np.zeros((len(captions), *self.null().shape), np.float32)
        for row, caption in zip(tokens, captions, strict=True):
            if caption:
                embedding = fresh[caption] if caption in fresh else known[caption]
                count = len(embedding) - 1
                row[:count, :-1] = embedding[:-1]
                row[:count, -1] = 1
                row[self.length :, :-1] = embedding[-1]
        return torch.from_numpy(tokens)

    def _bags(self, conditions: np.ndarray) -> Tensor:
        """A stream's captions need not pass through the encoder for this."""
        if not self.has_bag:
            return super()._bags(conditions)
        captions, known = as_captions(conditions), self.pretrained.remembered
        new = sorted({caption for caption in captions if caption and caption not in known})
        bags = {caption: known[caption][-1] for caption in captions if caption in known}
        bags |= zip(new, self.pretrained.bags(new, self.limit, self.width), strict=True) if new else ()
        bags[""] = np.zeros(self.width, np.float32)
        return torch.from_numpy(np.stack([bags[caption] for caption in captions]))

    def example(self, generator: torch.Generator) -> str:
        return ""

    def notify_if_cut(self, prompts: np.ndarray) -> None:
        if long := self._too_long(sorted(set(as_captions(prompts)) - {""})):
            more = f", and of {len(long) - 1:,} more" * (len(long) > 1)
            notify(f"This model reads {self.limit} tokens, so it ignores the end of '{long[0][:200]}'{more}.")

    def _too_long(self, captions: Sequence[str]) -> list[str]:
        if not captions:
            return []
        ids = self.pretrained.token_ids(captions, self.limit + 1)
        return [caption for caption, one in zip(captions, ids, strict=True) if len(one) > self.limit]
