"""Drawing a figure in the style that reports and studies share. matplotlib is slow to import, so import this late."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.figure import Figure

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # names come from the user, so a dollar sign in one must not start mathtext
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}


def render_png(draw: Callable[[Figure], object]) -> bytes:
    """The PNG file of a new figure that `draw` has filled."""
    file = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks is drawn as boxes
        figure = Figure(layout="constrained")
        draw(figure)
        figure.savefig(file, format="png", dpi=130)
    return file.getvalue()
