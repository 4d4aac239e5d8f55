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
from torch import Tensor, nn
from torch.nn import functional

from sigmaspace.data.cache import cached
from sigmaspace.errors import InputError, require_extra
from sigmaspace.pretrained.encoder import TransformersModel
from sigmaspace.pretrained.files import EncoderLayout
from sigmaspace.pretrained.fingerprints import hash_tokenizer

CAPTIONS_AT_A_TIME = 64
#: No token is longer than this, so a caption's later characters need not be read.
CHARACTERS_IN_A_TOKEN = 64
#: No model reads more tokens than this.
MAX_TOKENS = 256
#: The length of the text that is tried first.
PROBE_TOKENS = 256


def as_captions(conditions: np.ndarray) -> list[str]:
    """The texts in one spelling, whatever their line ends and spaces. None is no caption."""
    return [_as_caption(condition) for condition in conditions.tolist()]


def _as_caption(condition: object) -> str:
    if isinstance(condition, np.ndarray):
        condition = condition.tolist()
    if condition is None:
        return ""
    if not isinstance(condition, str):
        raise InputError(
            f"A caption or a prompt must be one text, not {condition!r:.60}. Give any other condition a name of its "
            "own, as in --condition NAME=FILE."
        )
    caption = unicodedata.normalize("NFC", " ".join(condition.split()))
    # A surrogate, which is what a byte of another encoding becomes in a command, is refused by tokenizers.
    return caption.encode(errors="replace").decode()


class TextEncoder(TransformersModel):
    """The encoder of a model such as T5, the text half of one such as CLIP, or else the whole model."""

    title = "text encoder"
    option = "text_encoder"
    layout = EncoderLayout(part="text_encoder", stem="model", has_tokenizer=True)
    #: What `embed` gives for the training captions.
    remembered: Mapping[str, np.ndarray] = MappingProxyType({})

    def _loaded(self, folder: Path) -> nn.Module:
        transformers = require_extra("transformers", "text")
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        has_encoder = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        loader = transformers.AutoModelForTextEncoding if has_encoder else transformers.AutoModel
        network, missing = self._from_folder(transformers, loader, folder)
        self.require_whole(name for name in missing if "pooler" not in name)
        if network.config.is_encoder_decoder:
            network = network.get_encoder()
        return getattr(network, "text_model", network).float()

    def _probe(self, network: Any) -> list[Tensor]:
        ids = torch.arange(min(_positions(network), PROBE_TOKENS))[None] % len(self._tokenizer)
        return [network(input_ids=ids, attention_mask=torch.ones_like(ids))[0]]

    def _tokenizer_hash(self) -> str:
        with self.opening():
            return hash_tokenizer(self._tokenizer)

    @property
    def tokenizer(self) -> Any:
        self.require_same()
        return self._tokenizer

    @cached_property
    def _tokenizer(self) -> Any:
        transformers = require_extra("transformers", "text")
        files = self.files
        hub_id = self.reference.hub_id
        folder = files.tokenizer_folder
        options = {"trust_remote_code": False}
        try:
            with self.opening("has no tokenizer that can be opened"):
                if hub_id and folder == files.folder:  # transformers mends the tokenizers of a few, by their names
                    config = transformers.AutoConfig.from_pretrained(folder, **options)
                    config.name_or_path = hub_id.repository
                    options["config"] = config
                tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **options)
        except InputError as error:
            raise files.outage or error from error.__cause__
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:  # which is what it makes of a folder with none
            raise files.missing("has no tokenizer. Save that in the same folder.")
        return tokenizer

    @cached_property
    def positions(self) -> int:
        """The most tokens that the network can take, whatever its tokenizer claims."""
        return _positions(self.network)

    @property
    def max_tokens(self) -> int:
        return min(int(self.tokenizer.model_max_length), self.positions)

    @property
    def width(self) -> int:
        with self.opening():
            return int(next(self.embed(["a"], self.max_tokens)).shape[1])

    def token_ids(self, captions: Sequence[str], length: int) -> list[list[int]]:
        """The ids of each caption's first `length` tokens."""
        if not captions:
            return []
        texts = [caption[: CHARACTERS_IN_A_TOKEN * length] for caption in captions]
        return self.tokenizer(texts, truncation=True, max_length=min(length, 2**20))["input_ids"]

    def embed(self, captions: Sequence[str], length: int) -> Iterator[np.ndarray]:
        """The last hidden states of each caption's first `length` tokens, then its bag: [tokens + 1, width]."""
        for ids, present in self._padded_ids(captions, length):
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                states = self.network(input_ids=ids, attention_mask=present.long())[0]
                bags = self.bags_of_ids(ids, present, states.shape[2])
            for state, is_token, bag in zip(states.cpu(), present.cpu(), bags.cpu(), strict=True):
                yield torch.cat([state[is_token], bag[None]]).numpy()

    @torch.no_grad()
    def bags(self, captions: Sequence[str], length: int, width: int) -> Iterator[np.ndarray]:
        """Only the last row of what `embed` gives, which takes no pass of the network."""
        for ids, present in self._padded_ids(captions, length):
            yield from self.bags_of_ids(ids, present, width).cpu().numpy()

    def bags_of_ids(self, ids: Tensor, present: Tensor, width: int) -> Tensor:
        """The sum of the input embeddings of the ids [B, T] that are `present`, each of length 1: [B, width].

        Unlike a hidden state, a word's input embedding is the same beside any other words. An encoder whose input is
        narrower than its output has it padded.
        """
        table = _vocabulary(self.network)
        words = functional.embedding(ids % len(table), table)[..., :width]
        bags = (functional.normalize(words, dim=2) * present[..., None]).sum(1)
        return functional.pad(bags, (0, width - bags.shape[1]))

    def _padded_ids(self, captions: Sequence[str], length: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of token ids [B, T] on the device, and which of them are not padding."""
        for first in range(0, len(captions), CAPTIONS_AT_A_TIME):
            token_ids = self.token_ids(captions[first : first + CAPTIONS_AT_A_TIME], length)
            sequences = [torch.tensor(ids, dtype=torch.long) for ids in token_ids]
            padded = nn.utils.rnn.pad_sequence(sequences, batch_first=True)
            lengths = torch.tensor([len(ids) for ids in token_ids])
            present = torch.arange(padded.shape[1]) < lengths[:, None]
            yield padded.to(self.device), present.to(self.device)


def _vocabulary(network: Any) -> Tensor:
    """The input embeddings, [ids, width]. An encoder of characters has only tables that it hashes them into."""
    try:
        return network.get_input_embeddings().weight
    except (AttributeError, NotImplementedError):  # which is also so of CLIP's text half in transformers 4
        return next(module.weight for module in network.modules() if isinstance(module, nn.Embedding))


def _positions(network: Any) -> int:
    """The most tokens that a network can take."""
    count = getattr(network.config, "max_position_embeddings", None) or 0
    if count <= 0:  # its positions are relative, as T5's are
        return MAX_TOKENS
    for name, module in network.named_modules():
        padding = getattr(module, "padding_idx", None)
        if name.endswith("position_embeddings") and padding is not None:
            return count - padding - 1  # RoBERTa and its kin number their tokens from after that index
    return count


@dataclass(frozen=True, eq=False)
class CachedEmbeddings(Mapping[str, np.ndarray]):
    """What `embed` gives for many captions, whose `tokens` lie end to end in one mapped file."""

    tokens: np.ndarray
    places: dict[str, slice]

    @classmethod
    def cached(
        cls, encoder: TextEncoder, captions: Sequence[str], length: int, width: int, report: Callable[[float], object]
    ) -> "Self | dict[str, np.ndarray]":
        """The embeddings from the cache on disk, which is filled a block of captions at a time if it lacks them."""
        if not captions:
            return {}
        token_ids = encoder.token_ids(captions, length)
        counts = [len(ids) + 1 for ids in token_ids]  # with a row for the bag
        size = CAPTIONS_AT_A_TIME
        rows = [sum(counts[first : first + size]) for first in range(0, len(counts), size)]

        def block(index: int) -> np.ndarray:
            states = np.concatenate(list(encoder.embed(captions[index * size : (index + 1) * size], length)))
            report((index + 1) / len(rows))
            return states

        content = ["embeddings and bags", encoder.cache_key, token_ids]
        tokens = cached((sum(counts), width), np.float32, rows, block, content, content)
        ends = itertools.accumulate(counts, initial=0)
        places = [slice(start, stop) for start, stop in itertools.pairwise(ends)]
        return cls(tokens, dict(zip(captions, places, strict=True)))

    def __getitem__(self, caption: str) -> np.ndarray:
        return self.tokens[self.places[caption]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)
