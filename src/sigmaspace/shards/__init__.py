"""Streaming WebDataset tars, Parquet files and Hugging Face `datasets` objects."""

from sigmaspace.shards.choices import Choices, choose_shards, only_own_conditions
from sigmaspace.shards.examples import ShardDataset, read_shards
from sigmaspace.shards.finding import Found, find_shards
from sigmaspace.shards.objects import training_split
from sigmaspace.shards.source import Shards

__all__ = [
    "Choices",
    "Found",
    "ShardDataset",
    "Shards",
    "choose_shards",
    "find_shards",
    "only_own_conditions",
    "read_shards",
    "training_split",
]
