"""Options that several commands share."""

import os
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias, TypedDict

from sigmaspace.options import values
from sigmaspace.options.declaration import Option
from sigmaspace.options.lazy_types import Device, Tensor

PathLike: TypeAlias = str | os.PathLike[str]

SCHEDULES = "edm, vp, cosine, sub-vp, ve, flow, iddpm, learned, or a .npy or .txt file of betas"
SOLVERS = (
    "euler, heun, rk2, ddim, ddpm, dpmpp-2m, dpmpp-3m, unipc, unipc-3, ipndm, euler-maruyama, adaptive or flow-map"
)
GRIDS = "karras, geometric, uniform, trailing, vp, ve, iddpm, budget, pictures, or noise levels such as 80,10,1,0.1"
MACHINE = "Machine"
COUNT_FLAGS = ("-n", "--count")

DeviceOption: TypeAlias = Annotated[
    str | Device | None,
    Option("The device: cuda, mps or cpu. Default: the first of those that works.", title=MACHINE, on_resume="free"),
]
Precision: TypeAlias = Annotated[
    str,
    Option(
        "What the network computes in: float32, bfloat16 or float16. Default: the fastest on this device.",
        title=MACHINE,
        on_resume="adjustable",
    ),
]
Compile: TypeAlias = Annotated[
    bool,
    Option(
        "Use torch.compile. Default: only if the job is long enough to repay it.", title=MACHINE, on_resume="adjustable"
    ),
]
CudaGraphs: TypeAlias = Annotated[
    bool,
    Option(
        "Replay the network's kernels from a CUDA graph. Default: for small built-in networks.",
        title=MACHINE,
        on_resume="free",
    ),
]
Overwrite: TypeAlias = Annotated[
    bool, Option("Replace an earlier result in the same place.", default=False, flags=["--overwrite"], on_resume="free")
]
Quiet: TypeAlias = Annotated[bool, Option("Show no progress.", default=False, flags=["--quiet"], on_resume="free")]
Plugins: TypeAlias = Annotated[
    Sequence[PathLike] | PathLike | None,
    Option(
        "A Python file to run first, which registers choices of your own. The flag may be repeated.",
        gather=list,
        metavar="FILE.py",
        is_path=True,
        on_resume="free",
    ),
]
Seed: TypeAlias = Annotated[int, Option("The seed of all random numbers.", default=0, check=values.seed)]
Encoding: TypeAlias = Annotated[
    str | None,
    Option("The encoding of the text files, such as cp1252. Default: what their bytes suggest.", metavar="NAME"),
]
Labels: TypeAlias = Annotated[
    Any,
    Option(
        "The class of each example: a CSV, .npy or IDX file, or in Python a sequence.",
        metavar="FILE",
        is_path=True,
        on_resume="free",
    ),
]
Conditions: TypeAlias = Annotated[
    Any,
    Option(
        "The condition of each example: images of the same names, or an array or table with a row for each. Several "
        "are given as NAME=FILE, or in Python as a dict.",
        known_as=["given"],
        gather=values.by_name,
        metavar="FILE",
        is_path=True,
        on_resume="free",
    ),
]
TokenEmbeddings: TypeAlias = Annotated[
    Any,
    Option(
        "Token embeddings of your own for each example, [N, tokens, width]. A token of zeros is padding.",
        metavar="FILE.npy",
        is_path=True,
        on_resume="free",
    ),
]
Size: TypeAlias = Annotated[
    int | str | None, Option("Resize and centre-crop images to this side, or to HEIGHTxWIDTH.", metavar="SIZE")
]
Crop: TypeAlias = Annotated[
    int | str | None, Option("Train on random patches of this side, or of HEIGHTxWIDTH.", metavar="SIZE")
]
Features: TypeAlias = Annotated[
    str | Callable[[Tensor], Tensor] | None,
    Option(
        "The features to compare in: a DINOv2 model's id or folder, values, or FILE.py:FUNCTION. Default: DINOv2 for "
        "pictures, and the standardised values for other data.",
        is_path=True,
    ),
]


class WeightsOptions(TypedDict, total=False):
    ema: Annotated[
        float | None,
        Option(
            "Rebuild a run's weights with this EMA length (post-hoc EMA), or 0 for the raw weights.",
            aliases=["sigma_rel"],
            metavar="SIGMA_REL",
        ),
    ]


class PluginOptions(TypedDict, total=False):
    plugin: Plugins


class MachineOptions(PluginOptions, total=False):
    device: DeviceOption


class EncoderOptions(TypedDict, total=False):
    autoencoder: Annotated[
        PathLike | None,
        Option("Where the model's autoencoder is now: a folder or a Hub id.", metavar="MODEL", is_path=True),
    ]
    text_encoder: Annotated[
        PathLike | None,
        Option("Where the model's text encoder is now: a folder or a Hub id.", metavar="MODEL", is_path=True),
    ]


class LoadOptions(WeightsOptions, MachineOptions, EncoderOptions, total=False):
    """The options of `load`."""


class OutputOptions(TypedDict, total=False):
    overwrite: Overwrite
    quiet: Quiet
