"""What an encoder computes, in a form that does not depend on how it was saved."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

#: This many evenly spaced values are kept of each output.
KEPT_VALUES = 32
#: How far they may differ, relative to the largest. Other processors and versions of a library round differently.
TOLERANCE = 2e-4
#: A text with what tokenizers differ on, apart from their vocabularies: case, accents, digits, punctuation and scripts.
ODD_TEXT = "A Dark café, DON'T re-use 3.14 or 2024! (naïve/ﬁne) #1 Ωμέγα Жук 猫と犬 🙂"
WORDS_PER_TEXT = 16

#: If an encoder's files are unchanged, nothing else is checked. If they were saved again, the last three must agree.
#: - settings: the hash of the files of its config and its tokenizer.
#: - tensors: the hash of the values of its weights.
#: - tokenizer: the hash of its vocabulary, and of how it splits some texts. None if it has no tokenizer.
#: - outputs: values that it gives for a fixed input, which show a change to its config that matters.
Fingerprint: TypeAlias = Mapping[str, Any]


def hash_tensors(network: nn.Module) -> str:
    """Hash the weights' values, without their names, which libraries change. A pooler is unused, and may be random."""
    hashes = set()
    for name, parameter in network.named_parameters():
        if "pooler" not in name:
            values = parameter.detach().float().contiguous().numpy()
            hashes.add(hashlib.sha256(values.data).hexdigest())
    return _hash(sorted(hashes))


def hash_tokenizer(tokenizer: Any) -> str:
    """Hash the vocabulary, and the ids of some texts. These hold its own words, which tests its merges or scores."""
    vocabulary = sorted(tokenizer.get_vocab().items())
    words = ["".join(filter(_is_plain, token)) for token, _ in vocabulary]
    words = [word for word in words if word]
    texts = [" ".join(words[first : first + WORDS_PER_TEXT]) for first in range(0, len(words), WORDS_PER_TEXT)]
    ids = tokenizer([ODD_TEXT, *texts], verbose=False)["input_ids"]
    return _hash([vocabulary, ids, tokenizer.truncation_side])


def kept_values(outputs: Iterable[Tensor]) -> list[list[float]]:
    """Return a few values of each output, to six digits."""
    kept = []
    for output in outputs:
        places = torch.arange(KEPT_VALUES) * (output.numel() - 1) // (KEPT_VALUES - 1)
        kept.append([float(f"{value:.6g}") for value in output.flatten()[places].tolist()])
    return kept


def difference(expected: Fingerprint, found: Fingerprint) -> str | None:
    """Say how the encoder that was found differs, in words that follow "it has". None if it does not."""
    if found["tensors"] != expected["tensors"]:
        return "other weights"
    if found["tokenizer"] != expected["tokenizer"]:
        return "another tokenizer"
    for wanted, actual in zip(torch.tensor(expected["outputs"]), torch.tensor(found["outputs"]), strict=True):
        is_close = (wanted - actual).abs().max() <= TOLERANCE * wanted.abs().max()  # which NaN is not
        if not is_close:
            return "another config"
    return None


def _is_plain(character: str) -> bool:
    return character.isascii() and character.isalnum()


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
