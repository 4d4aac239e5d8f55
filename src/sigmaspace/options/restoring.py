"""The options of restoring a measurement."""

import os
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypedDict

from sigmaspace.errors import InputError
from sigmaspace.options import common, values
from sigmaspace.options.common import COUNT_FLAGS, PathLike
from sigmaspace.options.declaration import Option, titled
from sigmaspace.options.lazy_types import Tensor
from sigmaspace.options.sampling import (
    ConditionOptions,
    DrawOptions,
    GuidanceOptions,
    MethodOptions,
    ProgressOptions,
    SolverOptions,
    SpeedOptions,
)
from sigmaspace.options.values import positive


def _path_to_write(name: str, value: Any) -> None:
    if not isinstance(value, str | os.PathLike):
        raise InputError(
            f"{name} is a path to write to, not {str(value)[:60]!r}. The result holds all that is written."
        )


@titled("The measurement (its operators apply in this order)")
class MeasurementOptions(TypedDict, total=False):
    blur: Annotated[
        Any,
        Option(
            "A Gaussian blur of this standard deviation in pixels, or a convolution with this kernel. Edges reflect.",
            parse=values.number_or_text,
            known_as=["kernel", "psf"],
            metavar="STD|KERNEL.npy",
            is_path=True,
        ),
    ]
    downscale: Annotated[
        int | None,
        Option("The mean of blocks with sides this long.", check=positive(), known_as=["scale", "factor"], metavar="K"),
    ]
    fourier_mask: Annotated[
        Any,
        Option(
            "The data is complex, centred k-space, and this mask is white or not zero where it was not measured.",
            metavar="FILE",
            is_path=True,
        ),
    ]
    operator: Annotated[
        str | Callable[[Tensor], Tensor] | None,
        Option(
            "A differentiable function from floats [B, ...], in the data's units and layout, to their measurements.",
            known_as=["physics", "forward"],
            metavar="FILE.py:NAME",
            is_path=True,
        ),
    ]
    mask: Annotated[
        Any,
        Option(
            "An image that is white, or an array that is not zero, where nothing was measured.",
            metavar="FILE",
            is_path=True,
        ),
    ]
    noise_std: Annotated[
        float | Sequence[float] | None,
        Option(
            "The standard deviation of white noise in the data's units, or one for each channel. Default: each "
            "measurement's own noise is estimated, which may be none, white, photon, clipped or passed through JPEG.",
            parse=values.numbers("--noise-std"),
            known_as=["noise", "sigma"],
            metavar="S",
        ),
    ]
    size: Annotated[
        int | str | Sequence[int] | None,
        Option(
            "With an operator, the size of the result. Default: the model's, or else the measurement's.", metavar="HxW"
        ),
    ]


@titled("Results")
class ResultOptions(TypedDict, total=False):
    n: Annotated[
        int | None,
        Option("The posterior samples for each measurement. Default: 8.", check=positive(), flags=COUNT_FLAGS),
    ]
    out: Annotated[
        PathLike | None, Option("Where to write the samples, as for the command.", check=_path_to_write, flags=())
    ]
    mean: Annotated[
        PathLike | None,
        Option("Where to write the posterior mean, which costs one more sample.", check=_path_to_write, metavar="FILE"),
    ]
    std: Annotated[
        PathLike | None,
        Option("Where to write the map of the standard deviation.", check=_path_to_write, metavar="FILE"),
    ]
    comparison: Annotated[
        PathLike | None,
        Option(
            "Where to draw the measurement, the mean, a sample and the spread. Default: beside the samples.",
            check=_path_to_write,
            metavar="FILE.png",
        ),
    ]


class RestoreOptions(
    MeasurementOptions,
    ResultOptions,
    MethodOptions,
    DrawOptions,
    SolverOptions,
    ConditionOptions,
    GuidanceOptions,
    SpeedOptions,
    ProgressOptions,
    total=False,
):
    """The options of `Model.restore`."""

    overwrite: common.Overwrite
