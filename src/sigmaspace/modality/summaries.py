"""What a run's summary says of an affine codec, as rows of a flag and its value."""

from collections.abc import Sequence

import numpy as np

from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.codec import SIGMA_DATA
from sigmaspace.data.discrete import DiscreteValues
from sigmaspace.data.format import Format
from sigmaspace.data.limits import Limits
from sigmaspace.data.transform_codec import TransformCodec, data_codec_of
from sigmaspace.data.wording import abbreviate

Rows = list[tuple[str, str]]


def codec_rows(codec: BaseCodec) -> Rows:
    format = codec.format
    data_codec = data_codec_of(codec)
    rows = []
    if format.names:
        rows.append(("--columns", abbreviate(format.names)))
    if isinstance(codec, TransformCodec):
        rows += _standardisation_rows(codec.latent.mean, codec.latent.scale, " (of the codec's result)")
    else:
        rows += _standardisation_rows((data_codec.mean + _origin(format)).tolist(), data_codec.scale)
    if data_codec.limits:
        keeps_masses = not isinstance(codec, TransformCodec)
        rows.append(("--bounds", _bounds(format, data_codec.limits, keeps_masses)))
    if data_codec.discrete:
        rows.append(("--discrete", _discrete(format, data_codec.discrete)))
    return rows


def _standardisation_rows(means: Sequence[float], scales: Sequence[float], remark: str = "") -> Rows:
    return [
        ("--mean", abbreviate([f"{mean:.4g}" for mean in means]) + remark),
        ("--std", abbreviate([f"{scale * SIGMA_DATA:.4g}" for scale in scales]) + remark),
    ]


def _origin(format: Format) -> np.ndarray:
    return np.array(format.origin or [0] * format.shape[0], np.float64)


def _bounds(format: Format, limits: Limits, keeps_masses: bool) -> str:
    has_mass = np.add(limits.gap_below, limits.gap_above) > 0
    texts = []
    for channel, (low, high) in enumerate((limits.values() + _origin(format)).T):
        if np.isfinite([low, high]).any():
            remark = " (with a point mass on a bound)" if keeps_masses and has_mass[channel] else ""
            texts.append(f"{_channel_name(format, channel)}{low:.6g} to {high:.6g}{remark}")
    return abbreviate(texts)


def _discrete(format: Format, discrete: DiscreteValues) -> str:
    if discrete.colours:
        return f"samples take only the {len(discrete.colours)} colours seen (--no-discrete allows any)"
    channels = zip(discrete.channels, discrete.values, strict=True)
    counts = [f"{_channel_name(format, channel)}{len(seen)}" for channel, seen in channels]
    return f"samples take only the values seen, which number {abbreviate(counts)} (--no-discrete allows any)"


def _channel_name(format: Format, channel: int) -> str:
    return f"{format.columns[channel]}: " if format.shape[0] > 1 else ""
