"""ODE and SDE solvers, each a rule for one step between noise levels. `sigmaspace.solve` runs any of them."""

from sigmaspace.maths import solvers
from sigmaspace.maths.solvers import *  # noqa: F403 (this module is `sigmaspace.solvers`)
from sigmaspace.maths.solvers import UniPC
from sigmaspace.registry import register

__all__ = ["UniPCAuto"]
__all__ += solvers.__all__


@register("unipc-auto")
class UniPCAuto(UniPC):
    """UniPC with its order chosen from the number of steps: UniPC-3 up to five steps, and UniPC-2 beyond.

    On a published checkpoint, UniPC-3 was the better at five steps and UniPC-2 at ten.
    """

    def depth(self, steps: int) -> int:
        return 3 if steps <= 5 else 2
