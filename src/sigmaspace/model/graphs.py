"""CUDA graphs, for networks so small that launching their kernels takes longer than running them."""

from collections.abc import Callable, Mapping
from textwrap import shorten

import torch
from torch import Tensor

from sigmaspace.devices import nominal_flops
from sigmaspace.errors import notify
from sigmaspace.maths.denoiser import Denoise, Denoiser, sigma_range_of
from sigmaspace.model.base import BaseModel
from sigmaspace.networks import MLP, DiT, Pyramid, UNet

#: Work of fewer nominal seconds than this is bound by its launches.
LAUNCH_BOUND_SECONDS = 0.02
#: The first calls choose kernels and fill caches, which a graph cannot record.
WARM_UP_CALLS = 2
#: Kernels may add in any order, so a replay agrees with a plain call only this closely.
TOLERANCE = 0.05


def suits_a_graph(model: BaseModel, precision: str, passes: int) -> bool:
    """Whether so many forward passes at a time are quick, and known to take nothing from the host."""
    denoiser = model.denoiser
    if model.device.type != "cuda" or not isinstance(denoiser, Denoiser) or denoiser.features:
        return False
    # A user's subclass may do anything, so neither answer is inherited.
    network = denoiser.network
    # A pyramid of several scales reads the noise level, to run only the scale that serves it.
    is_safe_network = type(network) in (UNet, DiT, MLP) or (type(network) is Pyramid and not network.switches)
    is_safe_preconditioning = vars(type(denoiser.preconditioning)).get("is_graph_safe", False)
    if not (is_safe_network and is_safe_preconditioning):
        return False
    seconds = passes * model.cost() / nominal_flops(model.device, precision)
    return seconds < LAUNCH_BOUND_SECONDS


class Graphed:
    """A function of named tensors, whose kernels are recorded once and then launched in one call.

    The function must draw no random numbers. Its results are valid until the next call. Inputs of other shapes than
    the first call's run as they are, and so does everything if the first replay fails or gives other results.
    """

    def __init__(self, function: Callable[..., dict[str, Tensor]]) -> None:
        self.function = function
        self.calls = 0
        self.failed = False
        self.shapes: dict[str, torch.Size] = {}
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, **inputs: Tensor) -> dict[str, Tensor]:
        shapes = {name: tensor.shape for name, tensor in inputs.items()}
        self.shapes = self.shapes or shapes
        if shapes != self.shapes:
            return self.function(**inputs)
        self.calls += 1
        if self.failed or self.calls <= WARM_UP_CALLS:
            return self.function(**inputs)
        if self.graph is None:
            return self._first_replay(inputs)
        for name, tensor in inputs.items():
            self.inputs[name].copy_(tensor)
        self.graph.replay()
        return self.outputs

    def _first_replay(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        device = next(iter(inputs.values())).device
        try:
            # A capture that fails does not go back to the stream that it left.
            with torch.cuda.device(device), torch.cuda.stream(torch.cuda.current_stream()):
                self.graph = self._recorded(inputs)
            return self.outputs
        except RuntimeError as error:
            reason = shorten(str(error), 200)
        self.failed = True
        torch.clear_autocast_cache()  # which holds weights whose rounding was captured, and never run
        result = self.function(**inputs)  # raises an error that was not the graph's fault
        notify(f"A CUDA graph failed, so the work goes on without it. --no-cuda-graphs skips the attempt. {reason}")
        return result

    def _recorded(self, inputs: Mapping[str, Tensor]) -> torch.cuda.CUDAGraph:
        self.inputs = {name: tensor.clone() for name, tensor in inputs.items()}
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            expected = self.function(**self.inputs)
        torch.cuda.current_stream().wait_stream(stream)
        torch.clear_autocast_cache()  # or the graph would read rounded weights that are later freed
        # Other threads go on loading data and writing checkpoints.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self.outputs = self.function(**self.inputs)
        graph.replay()
        replayed = torch.cat([self.outputs[name].flatten() for name in expected])
        plain = torch.cat([tensor.flatten() for tensor in expected.values()])
        if (replayed - plain).norm() > TOLERANCE * plain.norm():
            raise RuntimeError("Its results differ from those of a plain call.")
        return graph


class GraphedDenoiser:
    """A denoiser that is replayed from a graph wherever no gradient is wanted."""

    def __init__(self, denoiser: Denoise) -> None:
        self.denoiser = denoiser
        self.sigma_range = sigma_range_of(denoiser)
        self.graphed = Graphed(lambda x, sigma, **condition: {"denoised": denoiser(x, sigma, **condition)})

    def __call__(self, x: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return self.denoiser(x, sigma, **condition)
        return self.graphed(x=x, sigma=sigma, **condition)["denoised"].clone()
