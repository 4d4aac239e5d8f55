"""Activation checkpointing: a block keeps only its inputs, and runs again in the backward pass.

See Chen et al. 2016 (arXiv 1604.06174).
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from sigmaspace.devices import evaluating
from sigmaspace.errors import notify
from sigmaspace.networks import magnitude

Forward = Callable[..., Any]


def blocks_of(network: nn.Module) -> list[nn.Module]:
    """The outermost modules that stand in a list and have layers of their own, or else such parts of the network."""
    return list(dict.fromkeys(_listed(network))) or [part for part in network.children() if _is_block(part)]


def _listed(module: nn.Module) -> Iterator[nn.Module]:
    is_list = isinstance(module, nn.ModuleList | nn.ModuleDict | nn.Sequential)
    for part in module.children():
        if is_list and _is_block(part):
            yield part
        else:
            yield from _listed(part)


def _is_block(module: nn.Module) -> bool:
    """A single layer keeps little but its input anyway."""
    is_called = not isinstance(module, nn.ModuleList | nn.ModuleDict)
    return is_called and bool(list(module.children()) and list(module.parameters()))


@contextmanager
def forwarding(forwards: Mapping[nn.Module, Forward]) -> Iterator[None]:
    """Replace these modules' `forward` for a while, which leaves no trace in their names, copies or files."""
    own = {module: vars(module).get("forward") for module in forwards}
    for module, forward in forwards.items():
        vars(module)["forward"] = forward
    try:
        yield
    finally:
        for module, before in own.items():
            del vars(module)["forward"]
            if before:
                vars(module)["forward"] = before


def checkpointed(network: nn.Module, device: torch.device) -> dict[nn.Module, Forward]:
    """Each block's `forward`, for `forwarding`."""
    blocks = blocks_of(network)
    if not blocks:
        notify(
            f"{type(network).__name__} has no blocks, so --activation-checkpointing saves nothing. "
            "Group its layers into modules, and put those in an nn.ModuleList."
        )
    return {block: _checkpointed(block, device) for block in blocks}


def _checkpointed(block: nn.Module, device: torch.device) -> Forward:
    plain = block.forward

    def run(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return plain(*arguments, **keywords)

    def contexts() -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
        return nullcontext(), _repeating(block, device, _random_states(device))

    def forward(*arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():  # the compiler repeats random numbers itself, and takes no such contexts
            return checkpoint(run, arguments, keywords, use_reentrant=False)
        return checkpoint(run, arguments, keywords, use_reentrant=False, preserve_rng_state=False, context_fn=contexts)

    return forward


@contextmanager
def _repeating(block: nn.Module, device: torch.device, random_states: list[Tensor]) -> Iterator[None]:
    """The second pass draws the first one's dropout, which torch does not see to on MPS, and changes nothing.

    A magnitude-preserving layer would normalise its weights again, and a batch norm would count its batch twice.
    """
    normalised = [part for part in block.modules() if isinstance(part, magnitude.Linear)]
    buffers = {name: buffer.clone() for name, buffer in block.named_buffers()}
    later_states = _random_states(device)
    _set_random_states(device, random_states)
    try:
        with evaluating(*normalised):
            yield
    finally:
        _set_random_states(device, later_states)
        for name, values in buffers.items():
            block.get_buffer(name).data.copy_(values)


def _random_states(device: torch.device) -> list[Tensor]:
    """The host's, and then any accelerator's."""
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    return states


def _set_random_states(device: torch.device, states: list[Tensor]) -> None:
    torch.set_rng_state(states[0])
    for state in states[1:]:
        torch.get_device_module(device).set_rng_state(state, device)
