"""A plot as a picture, for previews."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LINES = 6


def plotted(draw: Callable[["Axes"], object]) -> Image.Image:
    """The square picture that `draw` makes on some axes. matplotlib is slow to import, and pictures never need it."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    canvas = FigureCanvasAgg(Figure(figsize=(5, 5), layout="constrained"))
    draw(canvas.figure.subplots())
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def lines(signals: np.ndarray, label: str) -> Image.Image:
    """The first few of some signals [N, length]."""

    def draw(axes: "Axes") -> None:
        axes.plot(signals[:MAX_LINES].astype(np.float64).T, linewidth=1)
        axes.set(xlabel="position", ylabel=label)

    return plotted(draw)
