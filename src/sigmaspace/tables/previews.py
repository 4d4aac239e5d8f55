"""A picture of some rows: two of their columns as points, or their only one as a histogram."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from sigmaspace.data.format import Format
from sigmaspace.modality.plotting import plotted
from sigmaspace.tables.format import TableFormat

if TYPE_CHECKING:
    from matplotlib.axes import Axes

POINTS = 512
BINS = 40
MAX_LABEL_LENGTH = 40


def preview(rows: np.ndarray, format: Format, shown: Sequence[int]) -> Image.Image:
    columns = np.asarray(rows, np.float64).reshape(len(rows), -1).T[list(shown)]
    labels = [_label(format.columns[index], index) for index in shown]

    def draw(axes: "Axes") -> None:
        if len(columns) == 2:
            axes.scatter(columns[0], columns[1], s=6)
        else:
            axes.hist(columns[~np.isnan(columns)], bins=BINS)
            labels.append("samples")
        axes.set_xlabel(labels[0], parse_math=False)
        axes.set_ylabel(labels[1], parse_math=False)

    return plotted(draw)


def richest_columns(format: TableFormat) -> list[int]:
    """The two that have the most different values."""
    by_richness = np.argsort(np.negative(format.richness), kind="stable")
    return sorted(by_richness[:2].tolist())


def _label(name: str, index: int) -> str:
    """matplotlib prints a warning with each character that its font lacks, even one that commands the terminal."""
    if name.isascii() and name.isprintable():
        return name[:MAX_LABEL_LENGTH]
    return f"column {index + 1}"
