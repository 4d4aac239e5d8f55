"""What a `.pt2` or `.onnx` file computes: the denoiser, or the whole sampler."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners import Conditioner
from sigmaspace.data.conditioners.base import UNNAMED
from sigmaspace.data.gaps import as_column
from sigmaspace.devices import CPU, require_memory
from sigmaspace.errors import InputError
from sigmaspace.exporting.program_inputs import Input, for_a_denoiser, for_a_sampler
from sigmaspace.exporting.traced_solver import TracedSolver
from sigmaspace.exporting.tracing import EXAMPLES, Loop, trace
from sigmaspace.maths.denoiser import Condition, Denoise
from sigmaspace.maths.guided_denoisers import Interval
from sigmaspace.maths.priors import Isotropic
from sigmaspace.maths.tensors import batched_sigma
from sigmaspace.mixture.parts import MixturePrior
from sigmaspace.model.base import BaseModel
from sigmaspace.model.description import describe_codec
from sigmaspace.registry import describe
from sigmaspace.sampling.guidance import Reward
from sigmaspace.sampling.job import GENERATOR_BYTES, SamplingJob
from sigmaspace.tables.model.codec import TableCodec

#: The names of the inputs and outputs that are not conditions.
RESERVED = ("x", "sigma", "denoised", "noise", "extra_noise", "samples")


class Program(nn.Module):
    """Its last inputs are the model's conditions, each in turn.

    Attributes:
        inputs: an example of each input, by name.
        output: the name of the output.
    """

    inputs: dict[str, Tensor]
    output: str

    def __init__(self, model: BaseModel, form: Callable[[Conditioner], Input]) -> None:
        super().__init__()
        self.model = model
        self.conditions = {name: form(model.conditioners[name]) for name in model.conditioners.from_data}

    def traced(self) -> ExportedProgram:
        raise NotImplementedError

    def facts(self) -> dict[str, Any]:
        """What another program needs to know in order to use this one."""
        model = self.model
        # At the noise level that hides the data, a mixture prior is the isotropic one, which needs no tensors.
        is_hidden = isinstance(model.prior, MixturePrior) and model.prior.is_hidden(model.sampler.sigma_max)
        return {
            "inputs": list(self.inputs),
            "codec": describe_codec(getattr(model.codec, "latent", model.codec))["options"],
            **({} if isinstance(model.codec, Codec) else {"transform": describe(model.codec)}),
            "prior": describe(Isotropic(model.sigma_data) if is_hidden else model.prior),
            "classes": model.classes.names,
            "sigma_data": model.sigma_data,
            "sigmas": model.sampler.sigmas.tolist(),
        }

    def _example_conditions(self) -> dict[str, Tensor]:
        return {_input_name(name): torch.stack([one.example()] * EXAMPLES) for name, one in self.conditions.items()}

    def _arguments(self, given: Sequence[Tensor], like: Tensor) -> Condition:
        encoded = {name: one.encode(values) for (name, one), values in zip(self.conditions.items(), given, strict=True)}
        return self.model.conditioners.arguments(encoded, like.shape[0], like.device)


def _input_name(condition: str) -> str:
    return "given" if condition == UNNAMED else f"given_{condition}" if condition in RESERVED else condition


class DenoiserProgram(Program):
    """D(x, sigma, ...), in the model's space."""

    output = "denoised"

    def __init__(self, model: BaseModel) -> None:
        super().__init__(model, for_a_denoiser)
        states = {"x": torch.zeros(EXAMPLES, *model.codec.shape), "sigma": torch.ones(EXAMPLES)}
        self.inputs = states | self._example_conditions()

    def forward(self, x: Tensor, sigma: Tensor, *conditions: Tensor) -> Tensor:
        return self.model.denoiser(x, sigma, **self._arguments(conditions, x))

    def traced(self) -> ExportedProgram:
        self(*self.inputs.values())  # fills any cached table with real values, which tracing would not
        return trace(self, list(self.inputs.values()))


class SamplerProgram(Program):
    """A job's samples, in the user's own type and layout, from unit Gaussian noise and the conditions.

    `noise` is each sample's first draw. `extra_noise` holds all of its later draws, if there are any, flattened and
    joined: the prior's, and then the solver's.
    """

    output = "samples"

    def __init__(self, job: SamplingJob) -> None:
        super().__init__(model := job.model, for_a_sampler)
        if job.guiding.passes > 1 or any(isinstance(one, Reward) for one in job.guiding.wrappers):
            raise InputError(
                "Guidance by a reward needs a backward pass, which an export cannot hold. Give --guidance a weight, "
                "or 1 for none."
            )
        if model.codec.format.origin:
            raise InputError(
                "This model's integers are too large for a graph to round exactly. Export without --with-sampler, and "
                "add the codec's origin to each decoded sample."
            )
        self.job, self.solver, self.loops = job, TracedSolver(job.sampler, model.codec.shape), nn.ModuleList()
        noise, conditions = torch.zeros(EXAMPLES, *model.codec.shape), self._example_conditions()
        prior_draws: list[tuple[int, ...]] = []

        def recorded(like: Tensor) -> Tensor:
            prior_draws.append(tuple(like.shape[1:]))
            return torch.zeros_like(like)

        self.example_arguments = self._arguments(list(conditions.values()), noise)
        self.first_sigma = float(job.sigmas[0])
        model.prior.sample(noise, self.first_sigma, recorded, **self.example_arguments)
        #: The shape of each draw in `extra_noise`, for one sample.
        self.draws = [*prior_draws, *[model.codec.shape] * self.solver.draws]
        extra = {"extra_noise": torch.zeros(EXAMPLES, sum(map(math.prod, self.draws)))} if self.draws else {}
        self.inputs = {"noise": noise, **extra, **conditions}
        #: Each run of evaluations that have one denoiser, with the place of its loop.
        self.phases: list[tuple[range, int]] = []

    def forward(self, noise: Tensor, *others: Tensor) -> Tensor:
        extra, *conditions = others if self.draws else (noise.flatten(1), *others)
        arguments, taken = self._arguments(conditions, noise), 0

        def randn_like(like: Tensor) -> Tensor:
            nonlocal taken
            first, taken = taken, taken + math.prod(like.shape[1:])
            return extra[:, first:taken].reshape(like.shape).to(like)

        start = self.model.prior.sample(noise, self.first_sigma, randn_like, **arguments).float()
        # A solver that draws nothing is handed the first noise, and never reads it.
        fresh = (extra[:, taken:] if self.solver.draws else noise.flatten(1)).unflatten(1, (-1, noise[0].numel()))
        x, history = self.solver.begin(start, fresh)
        for indices, loop in self.phases:
            # A loop's inputs must not be views of one another.
            fixed = [one.clone(memory_format=torch.contiguous_format) for one in (fresh, *arguments.values())]
            x, history = self.loops[loop](indices, [x.contiguous(), history], fixed)
        codec = self.model.codec  # a transform's own `decode` checks its values, which a graph cannot
        return codec.decode(x) if isinstance(codec, Codec) else codec.format.round(codec.to_data(x))

    def traced(self) -> ExportedProgram:
        self(*self.inputs.values())  # with no phases yet, this only fills the cached tables
        denoiser, first, places = self.job.evaluator.denoiser, 0, dict[int, int]()
        choices = [denoiser] * len(self.solver.sigmas)
        if isinstance(denoiser, Interval):
            choices = [denoiser.guided if one else denoiser.plain for one in denoiser.guides_at(self.solver.sigmas)]
        for key, (chosen, *rest) in itertools.groupby(choices, id):
            if key not in places:
                places[key] = len(self.loops)
                self.loops.append(self._loop(chosen))
            self.phases.append((range(first, first := first + 1 + len(rest)), places[key]))
        return trace(self, list(self.inputs.values()))

    def _loop(self, denoiser: Denoise) -> Loop:
        step, noise = Step(self, denoiser), self.inputs["noise"]
        fresh = torch.zeros(EXAMPLES, max(self.solver.draws, 1), noise[0].numel())
        x, history = self.solver.begin(noise, fresh)
        inputs = [torch.zeros(1, dtype=torch.long), x, history, fresh, *self.example_arguments.values()]
        inputs = [one.clone(memory_format=torch.contiguous_format) for one in inputs]
        step(*inputs)
        return Loop(trace(step, inputs, {0: None, 2: 1}))

    def facts(self) -> dict[str, Any]:
        job, format = self.job, self.model.codec.format
        columns = format.schema.columns if isinstance(format, TableCodec) else ()
        return super().facts() | {
            "sigmas": job.sigmas.tolist(),
            "sampler": str(job.sampler),
            "guidance": job.guiding.described,
            "random_inputs": [name for name in self.inputs if name in RESERVED],
            "shapes": {name: list(one.shape[1:]) for name, one in self.inputs.items()},
            "types": {name: one.numpy().dtype.name for name, one in self.inputs.items()},
            "columns": [
                {"name": one.name, "type": one.type, "levels": one.levels, "unit": getattr(one, "unit", None)}
                for one in columns
            ],
            **{key: fact for one in self.conditions.values() for key, fact in one.facts().items()},
        }

    def inputs_and_samples(self) -> dict[str, np.ndarray]:
        """The inputs that stand for the job's noise and conditions, and the samples that sigmaspace makes of them."""
        job, count = self.job, len(self.job.seeds)
        size = GENERATOR_BYTES + sum(2 * one[0].nbytes for one in self.inputs.values())
        require_memory(count * size, CPU, f"The inputs of {count:,} samples", "Lower -n.")
        rows = slice(0, count)
        streams = job.streams(rows)
        found = {"noise": streams(torch.empty(count, *self.model.codec.shape))}
        for name, one in self.conditions.items():
            drawn, given = one.conditioner.examples(streams.generators), job.conditioning.given.get(name)
            values = as_column(drawn) if given is None else given[job.seeds.turns(rows, len(given))]
            found[_input_name(name)] = one.of(values)
        if self.draws:
            draws = [streams(torch.empty(count, *shape)).reshape(count, -1) for shape in self.draws]
            found["extra_noise"] = torch.cat(draws, dim=1)
        return {name: found[name].numpy() for name in self.inputs} | {self.output: job.samples().run().numpy()}


class Step(nn.Module):
    """One function evaluation, and the solver's move to the next."""

    def __init__(self, program: SamplerProgram, denoiser: Denoise) -> None:
        super().__init__()
        self.model, self.guide, self.solver = program.model, program.job.guiding.guide, program.solver
        self.denoise, self.clamps = partial(denoiser), program.job.sampler.clamp
        self.keywords = list(program.example_arguments)

    def forward(
        self, index: Tensor, x: Tensor, history: Tensor, noise: Tensor, *given: Tensor
    ) -> tuple[Tensor, Tensor]:
        sigma = batched_sigma(self.solver.sigmas.index_select(0, index), x)
        denoised = self.denoise(x, sigma, **dict(zip(self.keywords, given, strict=True)))
        denoised = self.model.codec.clamp(denoised) if self.clamps else denoised
        x, history = self.solver.advance(index, x, denoised, history, noise)
        return x.contiguous(), history.clone()
