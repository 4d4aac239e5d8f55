"""How a job runs its denoiser: the precision, the batch, and the wrappers that speed it up or guide it."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import cast

from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise, Denoiser, sigma_range_of
from sigmaspace.maths.solvers import Solver
from sigmaspace.model.base import BaseModel
from sigmaspace.model.compiling import maybe_compile
from sigmaspace.model.evaluator import Evaluator
from sigmaspace.model.graphs import GraphedDenoiser, suits_a_graph
from sigmaspace.networks import MLP
from sigmaspace.options.sampling import SpeedOptions
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.registry import is_ours
from sigmaspace.sampling.guidance_stack import GuidanceStack

MIN_CALLS_FOR_A_GRAPH = 40
MAX_EXPECTED = 1000


def wanted_precision(model: BaseModel, sampler: Sampler, options: SpeedOptions) -> str:
    """The name of a precision, or "auto" for the device's quickest."""
    precision = options.get("precision", "auto")
    # An adaptive solver would take rounding noise for its own error, and only a network can bear such noise.
    bears_rounding = sampler.solver.cost is not None and model.original.has_network
    if precision == "auto" and not bears_rounding:
        return "float32"
    return precision


def guided_evaluator(
    model: BaseModel,
    sampler: Sampler,
    sigmas: Tensor,
    guidance: GuidanceStack,
    count: int,
    precision: str,
    gradients: bool,
    options: SpeedOptions,
) -> Evaluator:
    """The denoiser that the solver calls for `count` samples at these `sigmas`, wrapped from the network outwards."""
    gradients = gradients or guidance.needs_gradients
    evaluator = Evaluator.of(model, precision, options.get("batch"), gradients=gradients)
    batch = evaluator.batch
    if guidance.is_active and "batch" not in options and model.device.type != "cpu":
        batch = max(batch // 2, 1)  # guidance may double it

    calls = count * model.calls_per_evaluation * sampler.steps * (sampler.solver.cost or 1)
    denoiser = maybe_compile(model.original, precision, calls, options.get("compile"))
    denoiser = model.original.boosted(denoiser, sampler.boost)
    if _uses_cuda_graph(model, sampler, precision, count, min(batch, count), options.get("cuda_graphs")):
        denoiser = GraphedDenoiser(denoiser)
    denoiser = model.adapted(denoiser, gradients=gradients, stochastic=sampler.solver.stochastic)
    guided = guidance.guided(denoiser, model)

    _require_valid_at(sigmas, denoiser)
    _require_valid_at(sigmas, guided)
    return replace(evaluator, denoiser=guided, batch=batch)


def is_gradient_free(model: BaseModel, solver: Solver, guidance: GuidanceStack) -> bool:
    """Whether no part could take a gradient while it samples, or keep a tensor for one. A user's part might."""
    denoiser = model.denoiser
    if guidance.is_active or type(denoiser) is not Denoiser:
        return False
    return all(map(is_ours, (denoiser.network, denoiser.preconditioning, model.codec, solver)))


def expecting(model: BaseModel, sigmas: Tensor) -> AbstractContextManager[None]:
    """A context in which the model's network has prepared for these noise levels, if it gains by that."""
    denoiser = cast(Denoiser, model.denoiser)
    network = denoiser.network
    if type(network) is not MLP or model.conditioners or model.device.type != "cpu" or len(sigmas) > MAX_EXPECTED:
        return nullcontext()
    return network.expecting(denoiser.preconditioning.c_noise(sigmas[:-1].float().cpu()))


def _uses_cuda_graph(
    model: BaseModel, sampler: Sampler, precision: str, count: int, batch: int, requested: bool | None
) -> bool:
    if requested and model.device.type != "cuda":
        raise InputError(f"CUDA graphs need a CUDA device, and this is {model.device.type}. Remove --cuda-graphs.")
    if requested is not None:
        return requested
    calls_of_one_shape = count // batch * sampler.steps
    is_repeated = sampler.solver.cost is not None and calls_of_one_shape >= MIN_CALLS_FOR_A_GRAPH
    return is_repeated and suits_a_graph(model, precision, batch)


def _require_valid_at(sigmas: Tensor, denoiser: Denoise) -> None:
    low, high = sigma_range_of(denoiser)
    first = float(sigmas[0])
    last = float(sigmas[-2])
    # The slack admits the range as this message prints it.
    if last < low * 0.999 or first > high * 1.001:
        raise InputError(
            f"The noise levels run from {first:.4g} to {last:.4g}, "
            f"but this model is valid only from {high:.4g} to {low:.4g}. Change --sigma-max or --sigma-min."
        )
