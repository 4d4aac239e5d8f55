"""Couplings, which pair examples with their noise, and finding out whether an objective does that itself.

Only with independent noise is x at every noise level the data plus Gaussian noise, which fresh noise in sampling
relies on. Minibatch optimal transport (Pooladian et al. 2023, arXiv 2304.14772) and reflow (Liu et al. 2022, arXiv
2209.03003) choose the pairs, so only their ODE leads to the data.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sigmaspace.maths import schedules
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.capabilities import Capability, Part
from sigmaspace.maths.denoiser import Condition, Denoiser
from sigmaspace.maths.objectives import Draws, Objective, TrainingState
from sigmaspace.maths.preconditioning import X0
from sigmaspace.maths.priors import Isotropic
from sigmaspace.maths.tensors import flat, per_example

#: The trial has about this many values, in a count of examples within these.
ELEMENTS = 2**21
MIN_EXAMPLES = 48
MAX_EXAMPLES = 512
#: Its two examples lie this far from zero, and noise of up to a third of that leaves them apart.
DISTANCE = 30.0
STANDARD_ERRORS = 4


class Coupling(Part):
    """Chooses each training example's noise, in place of an independent draw. A subclass defines `pair`.

    It works with any objective. Only the ODE then leads to the data, so the model samples without fresh noise.
    """

    kind: ClassVar[str] = "coupling"
    #: The sampler that suits it, as options of `Model.sample`. An objective's own come before them.
    sampling: ClassVar[Mapping[str, Any]] = MappingProxyType({})

    def pair(self, batch: Batch, draws: Draws) -> Tensor:
        """The noise of each example of an encoded batch, shaped like `batch.y`. It is this process's whole share."""
        raise NotImplementedError

    def require_suitable(self, examples: Batch) -> None:
        """Raise an `InputError` before training, if it cannot pair typical `examples`."""

    def refusal(self, capability: Capability) -> str | None:
        if capability not in ("fresh noise", "inpainting", "restoring"):
            return None
        return f"needs noise that is independent of the data, and this model has the coupling {self.summary()}."


class TwoPoints(nn.Module):
    """The exact x0 prediction for data that is `point` or its negative. It records what it is asked."""

    def __init__(self, point: Tensor) -> None:
        super().__init__()
        self.point = point
        self.calls: list[Tensor] = []

    def forward(self, x: Tensor, c_noise: Tensor, **condition: Tensor) -> Tensor:
        sigma = (4 * c_noise).exp()
        product = flat(x * self.point).sum(1)
        self.calls.append(torch.stack([product / DISTANCE, sigma], dim=1).detach())
        return per_example((product / sigma**2).tanh(), x) * self.point


def changes_coupling(objective: Objective, shape: Sequence[int], condition: Condition) -> bool:
    """What the objective declares, or else what it does with one batch of two opposite examples of this shape.

    Independent noise points away from the origin as often as towards it. Any pairing that shortens the paths gives
    each example the noise that points its way. `condition` is that of one example, on the CPU.
    """
    if objective.changes_coupling is not None:
        return objective.changes_coupling
    # Ours all draw independent noise. They cannot declare it, since a user's subclass would inherit the claim.
    is_built_in = type(objective).__module__.startswith("sigmaspace.")
    if is_built_in:
        return False
    generator = torch.Generator().manual_seed(0)
    count = min(max(ELEMENTS // math.prod(shape), MIN_EXAMPLES), MAX_EXAMPLES)
    direction = torch.randn(*shape, generator=generator)
    point = DISTANCE * direction / direction.norm()
    y = torch.stack([point, -point] * (count // 2))
    batch = Batch(y, {name: values.expand(len(y), *values.shape[1:]) for name, values in condition.items()})

    spy = TwoPoints(point)
    trained, other = (Denoiser(network, X0(schedules.EDM())) for network in (spy, TwoPoints(point)))
    state = TrainingState(ema=other, teacher=other, prior=Isotropic(), progress=1.0)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            trial = copy.deepcopy(objective).cpu()
            trial(trained, batch, trial.draw(y, generator), state)
    except Exception:  # It needs more than a denoiser. A true error will come again in training, with its traceback.
        return False
    return bool(spy.calls) and _points_outwards(*spy.calls[0].T)


def _points_outwards(position: Tensor, sigma: Tensor) -> bool:
    """Whether noise of these levels, along the line through the two examples, took them further from zero."""
    noise = ((position.abs() - DISTANCE) / sigma)[(sigma > 0) & (sigma < DISTANCE / 3)]
    return len(noise) > 1 and bool(noise.mean() > STANDARD_ERRORS * noise.std() / len(noise) ** 0.5)
