"""One picture of some measurements, each beside its mean, a sample and the spread."""

import math
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from PIL import Image

from sigmaspace.arrays.pictures import stretched
from sigmaspace.data.format import Format
from sigmaspace.data.layout import with_channel_axis
from sigmaspace.restoring.results import Results

if TYPE_CHECKING:  # matplotlib is slow to import, and few jobs draw
    from matplotlib.axes import Axes

MAX_ROWS = 4
#: A panel is as wide as its image, within these counts of pixels.
MIN_PANEL_WIDTH = 280
MAX_PANEL_WIDTH = 640
DPI = 100
#: The colour of what was not measured.
BLUE = np.array([40, 90, 200], np.uint8)


class Panel(NamedTuple):
    """One example to draw.

    Attributes:
        format: the layout of the values, if they have the data's axes and channels.
        colours: whether its grey levels follow the data's range or its own, or it is a map of standard deviations.
    """

    title: str
    values: np.ndarray
    format: Format | None
    colours: Literal["data", "own", "spread"] = "data"


def comparison(results: Results, mean: np.ndarray | None) -> Image.Image:
    """Without a `mean` it shows the samples' average. A volume is shown by its middle slice, and a signal as a line."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    is_scan = bool(results.job.data.placements)
    rows = [_panels_of(results, source, mean) for source in _sources_to_show(results)]
    figure = Figure(_figure_size(rows, is_scan), DPI, layout="constrained")
    grid = figure.subplots(len(rows), len(rows[0]), squeeze=False)
    for row, panels in enumerate(rows):
        for axes, panel in zip(grid[row], panels, strict=True):
            _draw(axes, panel, is_scan)
            if row == 0:
                axes.set_title(panel.title, fontsize=11)

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _sources_to_show(results: Results) -> list[int]:
    """The first few measurements, or else slices from the inside of a scan, whose outer ones are often empty."""
    data = results.job.data
    if data.placements and data.placements[0].slice is not None:
        inner = np.linspace(0, len(data) - 1, MAX_ROWS + 2)[1:-1]
        return np.unique(inner.round().astype(int)).tolist()
    return list(range(min(len(data), MAX_ROWS)))


def _panels_of(results: Results, source: int, mean: np.ndarray | None) -> list[Panel]:
    job = results.job
    observations = job.observations
    measured = np.where(observations.unknown[source], np.nan, job.data.examples[source])
    panels = [Panel("Measurement", measured, observations.space.format)]
    if observations.forward.function or observations.space.is_complex:
        panels = [panels[0]._replace(colours="own")]

    if mean is not None:
        panels.append(Panel("Mean", mean[source], job.format))
    elif job.n > 1:
        panels.append(Panel(f"Average of {job.n}", results.moments.average[source], job.format))

    first = source * job.n
    sample = next(results.samples.make_batches(range(first, first + 1)))[0].numpy()
    panels.append(Panel("A sample", sample, job.format))
    if job.n > 1:
        panels.append(Panel("Standard deviation", results.moments.std[source], job.format, colours="spread"))
    return panels


def _figure_size(rows: list[list[Panel]], is_scan: bool) -> tuple[float, float]:
    """Width and height in inches, with room for a colour bar and for the titles."""
    result = rows[0][-1]
    plane_shape: tuple[int, ...] = (2, 3)
    if result.format and len(result.format.shape) > 2:
        plane_shape = _plane(result.values, result.format, is_scan).shape[:2]
    height, width = plane_shape
    panel_width = min(max(width, MIN_PANEL_WIDTH), MAX_PANEL_WIDTH) / DPI
    aspect = min(max(height / width, 0.3), 2)
    return len(rows[0]) * panel_width + 0.8, len(rows) * panel_width * aspect + 0.35


def _draw(axes: "Axes", panel: Panel, is_scan: bool) -> None:
    if panel.format is None or len(panel.format.shape) <= 2:
        _draw_values(axes, panel.values, panel.format)
        return
    axes.set_axis_off()
    plane = _plane(panel.values, panel.format, is_scan)
    if panel.colours == "spread":
        _draw_spread(axes, plane)
    else:
        axes.imshow(_as_picture(plane, panel.format, has_own_range=panel.colours == "own"))


def _plane(example: np.ndarray, format: Format, is_scan: bool) -> np.ndarray:
    """The middle slice, [H, W, C]. A scan is sliced along z, and its first axis runs right and its second up."""
    values = with_channel_axis(example[None], format.channel_axis, "last")[0]
    axis = 2 if is_scan else 0
    while values.ndim > 3:
        values = values.take(values.shape[axis] // 2, axis)
    if is_scan:
        return np.rot90(values)
    return values


def _draw_spread(axes: "Axes", stds: np.ndarray) -> None:
    spread = np.sqrt(np.square(stds, dtype=np.float64).mean(-1))
    drawn = axes.imshow(spread, "magma", vmin=0, vmax=np.quantile(spread, 0.995) or None)
    axes.figure.colorbar(drawn, cax=axes.inset_axes((1.02, 0, 0.035, 1)))


def _as_picture(plane: np.ndarray, format: Format, has_own_range: bool) -> np.ndarray:
    """8-bit RGB. Complex values are shown by the logarithm of their magnitude."""
    is_missing = np.isnan(plane).any(-1, keepdims=True)
    if plane.dtype.kind == "c":
        magnitude = np.abs(plane)
        plane = np.log1p(magnitude / (np.nanmedian(magnitude) or 1))
    colours = 3 if plane.shape[-1] in (3, 4) else 1
    plane = np.nan_to_num(plane[..., :colours])
    if has_own_range:
        format = Format(format.shape, extent=(float(plane.min()), float(plane.max())))
    elif format.bounds == (0, 255):
        plane = plane.round().clip(0, 255).astype(np.uint8)
    return np.where(is_missing, BLUE, stretched(plane, format))


def _draw_values(axes: "Axes", values: np.ndarray, format: Format | None) -> None:
    """A signal's first channel as a line, or else every value in turn as a point."""
    style = "."
    if format is not None and len(format.shape) == 2:
        values = with_channel_axis(values[None], format.channel_axis, "first")[0, 0]
        style = "-"
    if values.dtype.kind == "c":
        values = np.abs(values)
    axes.plot(values.ravel(), style, linewidth=1, markersize=8 / math.log10(10 + values.size))
    axes.tick_params(labelsize=8)
