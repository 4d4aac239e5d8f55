"""What a job may need of a model. Any part of the model can refuse, and says why."""

from typing import Literal

from sigmaspace.registry import describe, is_registered, spell

Capability = Literal[
    "denoising",  # The network estimates clean data at every noise level, so any solver or guidance can use it.
    "unconditional",  # The network has learnt to do without its conditions.
    "likelihood",  # A density in the model's space gives one in the data's.
    "inpainting",  # Known values of an example fix known values of its encoding.
    "restoring",  # A measurement of an example can be compared with a decoded state.
    "resizing",  # Examples of another size can be encoded and decoded.
    "fresh noise",  # A state is the data plus independent noise, so a solver may add more.
    "boost",  # The network corrects a denoiser that works alone, so its correction can be amplified.
]


class Part:
    """What a model's codec, conditioners, preconditioning, prior and objective have in common."""

    def refusal(self, capability: Capability) -> str | None:
        """Why a model with this part lacks a capability, or None if this part allows it.

        The text follows the name of the job that is refused, as in "needs a codec that is elementwise."
        """
        return None

    def summary(self) -> str:
        """One line about it, for a model's `repr` and the summary of a run."""
        return name_and_options(self)


def name_and_options(choice: object) -> str:
    """A choice much as it would be typed, or the name of its class if it is not registered."""
    if is_registered(choice):
        return spell(describe(choice))
    return type(choice).__name__
