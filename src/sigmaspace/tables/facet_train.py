"""The members of `Vectors` and `Tables` for training."""

from typing import cast

import numpy as np
from PIL import Image

from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.transform_codec import AnyCodec
from sigmaspace.errors import InputError
from sigmaspace.modality.facet_train import Training
from sigmaspace.modality.summaries import Rows
from sigmaspace.options.training import TrainOptions
from sigmaspace.tables import previews
from sigmaspace.tables.datasets import TypedRows
from sigmaspace.tables.model.codec import TableCodec
from sigmaspace.tables.training.defaults import TableDefaults
from sigmaspace.tables.training.summary import column_rows
from sigmaspace.training.defaults import Defaults


class VectorsTraining(Training):
    def preview(self, examples: np.ndarray, format: Codec) -> Image.Image:
        return previews.preview(examples, format, shown=range(min(format.shape[0], 2)))

    def preview_count(self, format: Codec) -> int:
        return previews.POINTS

    def describe_examples(self, data: Dataset, format: Codec) -> str:
        return f"examples of {format.shape[0]} columns, {format.dtype}"


class TablesTraining(VectorsTraining):
    def fit_codec(self, data: Dataset, options: TrainOptions) -> AnyCodec:
        rows = cast(TypedRows, data)
        return TableCodec.of(rows.examples, rows.schema, rows.library, rows.numbers, rows.holders)

    def finetuned_format(self, format: Codec, data: Dataset, options: TrainOptions) -> Codec:
        if "bounds" in options:
            raise InputError("This model's table has bounds of its own for each column. Remove --bounds.")
        return super().finetuned_format(format, data, options)

    def defaults(self) -> Defaults:
        return TableDefaults()

    def preview(self, examples: np.ndarray, format: Codec) -> Image.Image:
        return previews.preview(examples, format, shown=previews.richest_columns(cast(TableCodec, format)))

    def describe_examples(self, data: Dataset, format: Codec) -> str:
        return f"rows of {format.shape[0]} columns"

    def describe_codec(self, codec: AnyCodec) -> Rows:
        return column_rows(cast(TableCodec, codec))
