"""What activation checkpointing saves: the most bytes that an example adds to a forward and backward pass."""

import torch
from torch.profiler import ProfilerActivity, profile

import sigmaspace as ss
from bench.page import Row
from sigmaspace import registry
from sigmaspace.training.activation_checkpointing import checkpointed, forwarding

NETWORKS = {
    "unet:width=48,multipliers=[1,2],blocks=1,patch=2": (3, 32, 32),
    "unet:width=64,multipliers=[1,2,2],blocks=2,patch=1": (3, 32, 32),
    "dit:width=256,blocks=12,patch=2": (4, 32, 32),
    "diffusers:width=32": (3, 32, 32),
    "mlp:width=256,blocks=6": (16,),
    "table:width=256,blocks=6": (16,),
}


def peak(denoiser: ss.Denoiser, x: torch.Tensor) -> int:
    """From the allocator's own record."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as record:
        denoiser(x, 1.0).sum().backward()
    changes = [event for event in record.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    return int(torch.tensor([event.nbytes() for event in changes]).cumsum(0).max())


def measure() -> list[Row]:
    rows = []
    for name, shape in NETWORKS.items():
        denoiser, sizes = ss.Denoiser(registry.create("network", name, shape=shape)), []
        count = 1024 if len(shape) == 1 else 4
        denoiser(torch.zeros(1, *shape), 1.0).sum().backward()  # so that the weights' gradients are there already
        for forwards in ({}, checkpointed(denoiser.network, torch.device("cpu"))):
            with forwarding(forwards):
                fewer, more = (peak(denoiser, torch.zeros(batch, *shape)) for batch in (count, 2 * count))
            sizes.append((more - fewer) / count / 2**10)
        figures = {"Plain": f"{sizes[0]:,.0f} KiB", "Checkpointed": f"{sizes[1]:,.0f} KiB"}
        example = "x".join(map(str, shape))
        rows.append({"Network": f"`{name}`", "Example": example, **figures, "Ratio": f"{sizes[0] / sizes[1]:.1f}"})
    return rows
