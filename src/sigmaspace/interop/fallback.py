"""Whether a tuned sampler suits a pipeline's call. Each answer is None, or words that follow "It was tuned"."""

import torch
from torch import Tensor

from sigmaspace.interop.stock import LevelRequest, Levels
from sigmaspace.model.tuned_sampler import TunedSampler


def mismatch_of_levels(tuned: TunedSampler, request: LevelRequest, levels: Levels, is_flow: bool) -> str | None:
    """Compare the noise levels that the pipeline asks for with those that the tuning replaced."""
    replaced_sigmas = tuned.purpose.get("sigmas")
    # A flow-matching pipeline passes sigmas even if the user does not.
    user_listed = request.timesteps is not None or (request.sigmas is not None and not is_flow)
    steps: int | str = len(levels.sigmas) - 1
    if user_listed and not replaced_sigmas:  # so that there is nothing to check the list against
        steps = "listed noise levels"
    mismatch = mismatch_of(tuned, steps=steps, mu=request.mu)
    if mismatch:
        return mismatch
    if replaced_sigmas and not torch.allclose(levels.sigmas, torch.tensor(replaced_sigmas), rtol=1e-3):
        return "for other noise levels"
    return None


def mismatch_of_run(tuned: TunedSampler, first_step: int, x: Tensor, guidance: object) -> str | None:
    """Compare what is known only at the first step. `guidance` is the pipeline's scale, if it has one."""
    purpose: dict[str, object] = {"shape": list(x.shape[1:]), "first_step": first_step}
    if isinstance(guidance, int | float) and tuned.purpose.get("guidance") is not None:
        purpose["guidance"] = guidance
    return mismatch_of(tuned, **purpose)


def mismatch_of(tuned: TunedSampler, **purpose: object) -> str | None:
    differences = tuned.differences(purpose)
    if differences:
        return f"for {differences}"
    return None
