"""What an encoder computes, in a form that does not depend on how it was saved."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

#: This many values are kept of each output.
KEPT_VALUES = 32
#: Relative to the largest of them. Other processors and versions of a library round differently.
TOLERANCE = 2e-4
#: It has what tokenizers differ on, apart from their vocabularies: case, accents, digits, punctuation and scripts.
ODD_TEXT = "A Dark café, DON'T re-use 3.14 or 2024! (naïve/ﬁne) #1 Ωμέγα Жук 猫と犬 🙂"
WORDS_AT_A_TIME = 16


#: Files that are as they were need no other check. Once they are saved again, the rest must agree.
#: - settings: the hash of the files of its config and its tokenizer.
#: - tensors: the hash of the values of its weights.
#: - tokenizer: the hash of its vocabulary, and of how it splits some texts. An autoencoder's is None.
#: - outputs: values that it gives for a fixed input, which show a change to its config that matters.
Fingerprint: TypeAlias = Mapping[str, Any]


def hash_tensors(network: nn.Module) -> str:
    """Names are left out, since libraries rename tensors. So is a pooler, which is unused and may be random."""
    hashes = set()
    for name, parameter in network.named_parameters():
        if "pooler" not in name:
            hashes.add(hashlib.sha256(parameter.detach().float().contiguous().numpy().data).hexdigest())
    return _hash(sorted(hashes))


def hash_tokenizer(tokenizer: Any) -> str:
    """Its own words are among the texts, which puts its merges or its scores to work."""
    vocabulary = sorted(tokenizer.get_vocab().items())
    words = ["".join(filter(_is_plain, token)) for token, _ in vocabulary]
    words = [word for word in words if word]
    texts = [" ".join(words[first : first + WORDS_AT_A_TIME]) for first in range(0, len(words), WORDS_AT_A_TIME)]
    ids = tokenizer([ODD_TEXT, *texts], verbose=False)["input_ids"]
    return _hash([vocabulary, ids, tokenizer.truncation_side])


def kept_values(outputs: Iterable[Tensor]) -> list[list[float]]:
    kept = []
    for output in outputs:
        places = torch.arange(KEPT_VALUES) * (output.numel() - 1) // (KEPT_VALUES - 1)
        kept.append([float(f"{value:.6g}") for value in output.flatten()[places].tolist()])
    return kept


def difference(expected: Fingerprint, found: Fingerprint) -> str | None:
    """What the second encoder has that the first has not, in words."""
    if found["tensors"] != expected["tensors"]:
        return "other weights"
    if found["tokenizer"] != expected["tokenizer"]:
        return "another tokenizer"
    for ours, theirs in zip(torch.tensor(expected["outputs"]), torch.tensor(found["outputs"]), strict=True):
        if not (ours - theirs).abs().max() <= TOLERANCE * ours.abs().max():
            return "another config"
    return None


def _is_plain(character: str) -> bool:
    return character.isascii() and character.isalnum()


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
