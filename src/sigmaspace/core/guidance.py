"""The interface of guidance."""

from typing import Any, ClassVar

from sigmaspace.maths.denoiser import Denoise


class Guidance:
    """Anything that turns a denoiser into another denoiser, to steer sampling. Pass one to `sample` as `guidance`.

    A subclass defines `wrap`. If it is registered, it can be named on the command line, and saved
    as a model's default in `model.guidance`.

    Attributes:
        passes: the function evaluations that one guided call counts as, with a backward pass as one.
    """

    kind: ClassVar[str] = "guidance"
    passes: ClassVar[int] = 1

    def wrap(self, denoiser: Denoise, model: Any) -> Denoise:
        """Return the guided form of `denoiser(x, sigma, **condition)`, which is in the space of the `Model`."""
        raise NotImplementedError
