"""The words that name the splits of a data set, in the names of folders and of shards."""

import re
from typing import Literal

Split = Literal["train", "validation", "test"]
#: The words that Hugging Face's `datasets` knows, and those for a hold-out.
SPLIT_WORDS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
    "eval": "test",
    "evaluation": "test",
    "holdout": "test",
    "heldout": "test",
}


def words_in(name: str) -> list[str]:
    """The words of a name, in lower case: `Val2017`, `seg_test` and `trainA` each hold a split's word."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()  # camelCase
    joined = re.sub(r"(hold|held)[-_ .]out", r"\1out", spaced)
    return re.findall(r"[^\W\d_]+", joined)  # runs of letters


def splits_in(name: str) -> set[Split]:
    """The splits that the words of a name or path mention."""
    return {SPLIT_WORDS[word] for word in words_in(name) if word in SPLIT_WORDS}
