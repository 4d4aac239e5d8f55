"""The interface of guidance, and how a model's default guidance is saved."""

from numbers import Real
from typing import Any, ClassVar

from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.registry import create, describe, is_registered


class Guidance:
    """Anything that turns a denoiser into another denoiser, to steer sampling. Pass one to `sample` as `guidance`.

    A subclass defines `wrap`. If it is registered, it can be named on the command line, and saved
    as a model's default in `model.guidance`.

    Attributes:
        passes: the function evaluations that one guided call counts as. A backward pass is one, and so is a call
            on a doubled batch, as in classifier-free guidance.
    """

    kind: ClassVar[str] = "guidance"
    passes: ClassVar[int] = 1

    @property
    def needs_gradients(self) -> bool:
        """Whether it differentiates the denoiser, which takes smaller batches and cannot be exported.

        By default that is assumed of any guidance with several `passes`.
        """
        return self.passes > 1

    def wrap(self, denoiser: Denoise, model: Any) -> Denoise:
        """Return the guided form of `denoiser(x, sigma, **condition)`, which is in the space of the `Model`."""
        raise NotImplementedError


def describe_guidance(choice: Any) -> Any:
    """A weight is saved as a number, a `Guidance` as its description, and several as a list."""
    if isinstance(choice, list | tuple):
        return [describe_guidance(each) for each in choice]
    if isinstance(choice, Real) and not isinstance(choice, bool):
        return float(choice)
    if isinstance(choice, str) and ".py:" not in choice:
        choice = create("guidance", choice)
    if not is_registered(choice):
        raise InputError(
            "A model's default guidance is saved only if it is a weight or a registered Guidance. "
            "Register a subclass of sigmaspace.Guidance or sigmaspace.guidance.Reward, or set model.guidance to None."
        )
    return describe(choice)


def build_guidance(description: Any) -> Any:
    """The inverse of `describe_guidance`."""
    if isinstance(description, list):
        return [build_guidance(each) for each in description]
    return create("guidance", description)
