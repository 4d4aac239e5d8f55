"""One picture of some measurements, each beside its mean, a sample and the spread."""

import math
from typing import Any

import numpy as np
from PIL import Image

from sigmaspace.arrays.pictures import stretched
from sigmaspace.data.codec import Codec
from sigmaspace.data.layout import with_channel_axis
from sigmaspace.restoring.results import Results

MAX_ROWS = 4
#: A panel is as wide as its image, within these counts of pixels.
NARROWEST, WIDEST, DPI = 280, 640, 100


def comparison(results: Results, mean: np.ndarray | None) -> Image.Image:
    """Without a `mean` it shows the samples' average. A volume is shown by its middle slice, and a signal as a line."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    job, (average, std), shown = results.job, results.moments, _shown(results)
    format, observations, n = job.format, job.observations, job.n
    titles = ["Measurement", "Mean" if mean is not None else f"Average of {n}", "A sample", "Standard deviation"]
    titles = titles if n > 1 else titles[:3] if mean is not None else [titles[0], titles[2]]
    is_scan = bool(job.data.placements)
    height, width = _plane(average[0], format, is_scan).shape[:2] if len(format.shape) > 2 else (2, 3)
    side = min(max(width, NARROWEST), WIDEST) / DPI
    size = len(titles) * side + 0.8, len(shown) * side * min(max(height / width, 0.3), 2) + 0.35
    figure = Figure(size, DPI, layout="constrained")
    for index, row in zip(shown, figure.subplots(len(shown), len(titles), squeeze=False), strict=True):
        sample = next(results.samples.part(range(index * n, index * n + 1)))[0].numpy()
        measured = np.where(observations.unknown[index], np.nan, job.data.examples[index])
        panels = {"Measurement": measured, "A sample": sample, "Standard deviation": std[index]}
        for title, axes in zip(titles, row, strict=True):
            values = panels.get(title, (average if mean is None else mean)[index])
            layout = observations.format if title == "Measurement" else format
            if layout and len(layout.shape) > 2:
                is_like_data = title != "Measurement" or not (observations.forward.function or observations.is_complex)
                _draw_image(axes, _plane(values, layout, is_scan), layout, title, is_like_data)
            else:
                _draw_lines(axes, values, layout)
            axes.set_title(title if index == shown[0] else "", fontsize=11)
    (canvas := FigureCanvasAgg(figure)).draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _shown(results: Results) -> list[int]:
    """The first few, or else slices from the inside of a scan, whose outer ones are often empty."""
    count, placements = len(results.job.data), results.job.data.placements
    if placements and placements[0].slice is not None:
        return np.unique(np.linspace(0, count - 1, MAX_ROWS + 2)[1:-1].round().astype(int)).tolist()
    return list(range(min(count, MAX_ROWS)))


def _plane(example: np.ndarray, layout: Codec, is_scan: bool) -> np.ndarray:
    """[H, W, C]. A scan's first axis runs to the right, and its second upwards."""
    values = with_channel_axis(example[None], layout.channel_axis, "last")[0]
    while values.ndim > 3:
        values = values.take(values.shape[axis := 2 * is_scan] // 2, axis)
    return np.rot90(values) if is_scan else values


def _draw_image(axes: Any, plane: np.ndarray, layout: Codec, title: str, is_like_data: bool) -> None:
    """What was not measured is blue."""
    axes.set_axis_off()
    if title == "Standard deviation":
        spread = np.sqrt(np.square(plane, dtype=np.float64).mean(-1))
        drawn = axes.imshow(spread, "magma", vmin=0, vmax=np.quantile(spread, 0.995) or None)
        axes.figure.colorbar(drawn, cax=axes.inset_axes((1.02, 0, 0.035, 1)))
        return
    gaps = np.isnan(plane).any(-1)
    plane = np.log1p(np.abs(plane) / (np.nanmedian(np.abs(plane)) or 1)) if plane.dtype.kind == "c" else plane
    plane = np.nan_to_num(plane[..., :3] if plane.shape[-1] in (3, 4) else plane[..., :1])
    if not is_like_data:
        layout = Codec(layout.shape, extent=(float(plane.min()), float(plane.max())))
    elif layout.bounds == (0, 255):
        plane = plane.round().clip(0, 255).astype(np.uint8)
    axes.imshow(np.where(gaps[..., None], np.array([40, 90, 200], np.uint8), stretched(plane, layout)))


def _draw_lines(axes: Any, example: np.ndarray, layout: Codec | None) -> None:
    """A signal's first channel, or else every value in turn."""
    is_signal = layout is not None and len(layout.shape) == 2
    values = with_channel_axis(example[None], layout.channel_axis, "first")[0, 0] if layout and is_signal else example
    values = np.abs(values) if values.dtype.kind == "c" else values
    axes.plot(values.ravel(), "-" if is_signal else ".", linewidth=1, markersize=8 / math.log10(10 + values.size))
    axes.tick_params(labelsize=8)
