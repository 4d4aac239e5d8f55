"""How much a run looks at itself, which is in proportion to its length."""

import math
from typing import NamedTuple, Self

import torch

from sigmaspace.devices import nominal_flops
from sigmaspace.model.base import BaseModel
from sigmaspace.training.plan import PASSES_PER_STEP, Plan
from sigmaspace.training.previews import PREVIEW_STEPS
from sigmaspace.training.validation import MIN_VALIDATED, validated_count

#: A preview, and the validation losses, may each take this share of a run's work, or else so many nominal seconds.
SHARE_OF_THE_RUN = 0.03
ALWAYS_AFFORDABLE_SECONDS = 1.0


class Checkup(NamedTuple):
    """How many samples a preview shows, how many examples are validated on, and the nominal seconds of both."""

    previewed: int
    validated: int
    seconds: float

    @classmethod
    def of(cls, model: BaseModel, plan: Plan, device: torch.device, preview_count: int) -> Self:
        pass_seconds = model.cost() / nominal_flops(device, plan.precision)
        if plan.steps:
            run_passes = float(PASSES_PER_STEP * plan.steps * plan.batch)
        else:
            run_passes = plan.budget.nominal_seconds / pass_seconds
        passes = max(SHARE_OF_THE_RUN * run_passes, ALWAYS_AFFORDABLE_SECONDS / pass_seconds)
        side = max(math.isqrt(int(passes / PREVIEW_STEPS)), 1)
        previewed = min(preview_count, side**2)
        # Both held-out examples and seen ones are validated on.
        validated = min(validated_count(model), max(int(passes / 2), MIN_VALIDATED))
        return cls(previewed, validated, pass_seconds * (PREVIEW_STEPS * previewed + 2 * validated))
