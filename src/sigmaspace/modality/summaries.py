"""What a run's summary says of an affine codec, as rows of a flag and its value."""

import numpy as np

from sigmaspace.data.base_codec import some
from sigmaspace.data.codec import SIGMA_DATA, Codec
from sigmaspace.data.discrete import DiscreteValues
from sigmaspace.data.limits import Limits
from sigmaspace.data.transform_codec import AnyCodec

Rows = list[tuple[str, str]]


def codec_rows(codec: AnyCodec) -> Rows:
    format = codec.format
    is_affine = codec is format
    rows = []
    if format.names:
        rows.append(("--columns", some(format.names)))
    rows += _standardisation_rows(codec)
    if format.limits:
        rows.append(("--bounds", _bounds(format, format.limits, keeps_masses=is_affine)))
    if format.discrete:
        rows.append(("--discrete", _discrete(format, format.discrete)))
    return rows


def _standardisation_rows(codec: AnyCodec) -> Rows:
    standardiser = codec.standardiser
    means = np.array(standardiser.mean)
    remark = " (of the codec's result)"
    if standardiser is codec:
        means = means + _origin(codec.format)
        remark = ""
    return [
        ("--mean", some([f"{mean:.4g}" for mean in means]) + remark),
        ("--std", some([f"{scale * SIGMA_DATA:.4g}" for scale in standardiser.scale]) + remark),
    ]


def _origin(format: Codec) -> np.ndarray:
    return np.array(format.origin or [0] * format.shape[0], np.float64)


def _bounds(format: Codec, limits: Limits, keeps_masses: bool) -> str:
    has_mass = np.add(limits.gap_below, limits.gap_above) > 0
    texts = []
    for channel, (low, high) in enumerate((limits.values() + _origin(format)).T):
        if np.isfinite([low, high]).any():
            remark = " (with a point mass on a bound)" if keeps_masses and has_mass[channel] else ""
            texts.append(f"{_channel_name(format, channel)}{low:.6g} to {high:.6g}{remark}")
    return some(texts)


def _discrete(format: Codec, discrete: DiscreteValues) -> str:
    if discrete.colours:
        return f"samples take only the {len(discrete.colours)} colours seen (--no-discrete allows any)"
    channels = zip(discrete.channels, discrete.values, strict=True)
    counts = [f"{_channel_name(format, channel)}{len(seen)}" for channel, seen in channels]
    return f"samples take only the values seen, which number {some(counts)} (--no-discrete allows any)"


def _channel_name(format: Codec, channel: int) -> str:
    return f"{format.columns[channel]}: " if format.shape[0] > 1 else ""
