"""Which networks are built in, and so can be sized for a budget and tried without any values."""

from torch import nn

from sigmaspace import registry
from sigmaspace.networks import sizing
from sigmaspace.recipes.design import class_of


def is_built_in(choice: str | nn.Module | None) -> bool:
    """Whether the option `net` is left to the default, or names a network that has a rule for its size."""
    if choice is None:
        return True
    return isinstance(choice, str) and sizing.has_rule(registry.parse(choice)["name"])


def takes_noise_maps(choice: str | nn.Module | None) -> bool:
    """Whether the network that the option `net` stands for says that its c_noise may have an entry for each value."""
    return choice is None or getattr(class_of("network", choice), "takes_noise_maps", False)
