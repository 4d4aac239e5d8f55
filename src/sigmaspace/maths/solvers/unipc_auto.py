"""UniPC with the order that suits its number of steps."""

from sigmaspace.maths.solvers.exponential import UniPC
from sigmaspace.registry import register


@register("unipc-auto")
class UniPCAuto(UniPC):
    """UniPC with its order chosen from the number of steps: UniPC-3 up to five steps, and UniPC-2 beyond.

    On a published checkpoint, UniPC-3 was the better at five steps and UniPC-2 at ten.
    """

    def depth(self, steps: int) -> int:
        return 3 if steps <= 5 else 2
