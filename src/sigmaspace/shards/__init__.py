"""Streaming WebDataset tars, Parquet files and Hugging Face `datasets` objects."""

from sigmaspace.shards.examples import Choices, read_shards
from sigmaspace.shards.finding import Found, find_shards
from sigmaspace.shards.objects import training_split
from sigmaspace.shards.source import Shards

__all__ = ["Choices", "Found", "Shards", "find_shards", "read_shards", "training_split"]
