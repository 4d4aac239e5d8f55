"""Power-function EMA and post-hoc EMA (Karras et al. 2024, arXiv 2312.02696, section 3)."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from sigmaspace.errors import InputError
from sigmaspace.maths.tensors import to_like

Module = TypeVar("Module", bound=nn.Module)
DEFAULT_SIGMA_REL = 0.05
MAX_SIGMA_REL = 12**-0.5  # the EMA length of a uniform average


def power_exponent(sigma_rel: float) -> float:
    """Return the exponent g >= 0 of the averaging profile tau^g that has the EMA length `sigma_rel`.

    The two are related by

        sigma_rel^2 = (g + 1) / ((g + 2)^2 (g + 3))
    """
    if not 0 < sigma_rel <= MAX_SIGMA_REL:
        raise InputError(f"The EMA length (sigma_rel) must be above 0 and at most 0.2886, not {sigma_rel}.")
    sigma_rel = max(sigma_rel, 1e-12)  # avoids overflow, and is still under one step of any run
    # The largest root of g^3 + 7 g^2 + (16 - w^-2) g + 12 - w^-2, with w = sigma_rel, by Viete's formula.
    p = -(sigma_rel**-2 + 1 / 3)
    q = 4 / 3 * sigma_rel**-2 + 2 / 27
    angle = math.acos(1.5 * q / p * math.sqrt(-3 / p)) / 3
    return 2 * math.sqrt(-p / 3) * math.cos(angle) - 7 / 3


def mixing_weights(profiles: Sequence[tuple[int, float]], wanted: tuple[int, float]) -> Tensor:
    """Return the post-hoc EMA weights: the least-squares mix of stored profiles that matches the wanted one.

    Each profile is (step t, exponent g). For t_a <= t_b, the inner product of two profiles is

        (g_a + 1) (g_b + 1) (t_a / t_b)^g_b / ((g_a + g_b + 1) t_b)
    """
    t, g = torch.tensor([*profiles, wanted], dtype=torch.float64).T
    t_a = t[:, None].minimum(t)
    t_b = t[:, None].maximum(t)
    g_b = g.where(t >= t[:, None], g[:, None])
    products = (g[:, None] + 1) * (g + 1) / (g[:, None] + g + 1) / t_b * (t_a / t_b) ** g_b
    among_stored = products[:-1, :-1]
    with_wanted = products[:-1, -1:]
    weights = torch.linalg.lstsq(among_stored, with_wanted, driver="gelsd").solution[:, 0]
    return weights / weights.sum()


def constants(module: nn.Module) -> set[str]:
    """Return the names of the buffers of the submodules that declare themselves `constant`, and never change."""
    parts = [(path, part) for path, part in module.named_modules() if getattr(part, "constant", False) is True]
    return {name for path, part in parts for name, _ in part.named_buffers(path)}


def _shape(value: object) -> torch.Size | None:
    """A module's extra state need not be a tensor."""
    return value.shape if isinstance(value, Tensor) else None


class EMA(Generic[Module]):
    """A power-function exponential moving average (EMA) of a module's weights, as in EDM2.

    At step t, the weights of step tau contribute in proportion to

        (g + 1) tau^g / t^(g + 1)

    where the exponent g follows from `sigma_rel` (Karras et al. 2024, arXiv 2312.02696, section 3). The EMA length is
    thus a fixed fraction of the run, and suits short and long runs alike.

    Args:
        module: The module being trained.
        sigma_rel: The EMA length: the profile's standard deviation as a fraction of the run, at most 0.2886. The
            default is 0.05, or for a model of `Model.for_data` what `train` would take.

    Attributes:
        average: A copy of the module with the averaged weights, in at least float32. Its buffers and its frozen
            weights are copied, not averaged.
    """

    def __init__(self, module: Module, sigma_rel: float | None = None) -> None:
        if sigma_rel is None:
            sigma_rel = getattr(module, "planned_ema_length", DEFAULT_SIGMA_REL)
        self.module = module
        self.exponent = power_exponent(sigma_rel)
        self.steps = 0
        self.average = copy.deepcopy(module).eval().requires_grad_(False)
        if any(parameter.itemsize < 4 for parameter in module.parameters()):
            self.average.float()
        self._averaged = list(self.average.parameters())
        # Looking for buffers at each step would slow a small network.
        constant = constants(module)
        self._buffers = [name for name, _ in module.named_buffers() if name not in constant]

    def update(self) -> None:
        """Add the module's current weights to the average, once after each optimizer step."""
        self.update_from(list(self.module.parameters()))

    @torch.no_grad()
    def update_from(self, parameters: Sequence[Tensor]) -> None:
        """`update`, for a loop that keeps the module's parameters. Listing them would slow a small network."""
        self.steps += 1
        rate = 1 - (1 - 1 / self.steps) ** (self.exponent + 1)
        pairs = list(zip(self._averaged, parameters, strict=True))
        # A module with no gradients at all is being trained in some other way.
        trained = [(old, new) for old, new in pairs if new.requires_grad] or pairs
        torch._foreach_lerp_([old for old, _ in trained], [to_like(new, old) for old, new in trained], rate)
        if len(trained) < len(pairs):
            frozen = [(old, new) for old, new in pairs if not new.requires_grad]
            torch._foreach_copy_([old for old, _ in frozen], [new for _, new in frozen])
        for name in self._buffers:
            self.average.get_buffer(name).copy_(self.module.get_buffer(name))

    def state_dict(self) -> dict[str, Tensor]:
        """Return all that the average needs to go on. It holds only tensors, so safetensors can save it too."""
        counters = {"steps": torch.tensor(self.steps), "exponent": torch.tensor(self.exponent, dtype=torch.float64)}
        return counters | self.average.state_dict(prefix="average.")

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Go on exactly from a `state_dict`, with its EMA length. The module itself is left as it is."""
        expected = self.state_dict()
        differing = sorted(state.keys() ^ expected.keys())
        differing += [name for name in expected if name in state and _shape(state[name]) != _shape(expected[name])]
        if differing:
            raise InputError(
                f"This is not the state of an EMA of this module: they differ in '{differing[0]}'. "
                "Give what EMA.state_dict returned for the same network."
            )
        names = [name for name in state if name.startswith("average.")]
        self.average.load_state_dict({name.removeprefix("average."): state[name] for name in names})
        self.steps = int(state["steps"])
        self.exponent = float(state["exponent"])
