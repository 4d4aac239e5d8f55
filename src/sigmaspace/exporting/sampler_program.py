"""The whole sampler as a program: from noise and conditions to data, with one loop round one network."""

import itertools
import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from sigmaspace.data.format import Format
from sigmaspace.data.gaps import as_entries
from sigmaspace.data.transform_codec import TransformCodec
from sigmaspace.devices import CPU, require_memory
from sigmaspace.errors import InputError
from sigmaspace.exporting.program_inputs import sampler_input
from sigmaspace.exporting.programs import RESERVED_NAMES, Program, input_name
from sigmaspace.exporting.traced_solver import TracedSolver
from sigmaspace.exporting.tracing import TRACED_BATCH, TracedLoop, trace
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.guided_denoisers import Interval
from sigmaspace.maths.tensors import batched_sigma
from sigmaspace.sampling.job import GENERATOR_BYTES, SamplingJob
from sigmaspace.tables.format import TableFormat


class Phase(NamedTuple):
    """Successive evaluations that have one denoiser, and the index of the loop that runs it."""

    evaluations: range
    loop: int


class SamplerProgram(Program):
    """A job's samples, in the user's own type and layout, from unit Gaussian noise and the conditions.

    `noise` is each sample's first draw. `extra_noise` holds all of its later draws, if there are any, flattened and
    joined: the prior's, and then the solver's.
    """

    output = "samples"

    def __init__(self, job: SamplingJob) -> None:
        super().__init__(job.model, sampler_input)
        _require_exportable(job)
        shape = job.model.codec.shape
        self.job = job
        self.first_sigma = float(job.sigmas[0])
        self.solver = TracedSolver(job.sampler, shape)
        self.loops = nn.ModuleList()
        self.phases: list[Phase] = []

        noise = torch.zeros(TRACED_BATCH, *shape)
        conditions = self.example_conditions()
        self.example_arguments = self.denoiser_arguments(list(conditions.values()), noise)
        #: The shape of each draw in `extra_noise`, for one sample.
        self.draw_shapes = self._shapes_drawn_by_prior(noise) + [shape] * self.solver.draws
        self.inputs = {"noise": noise}
        if self.draw_shapes:
            self.inputs["extra_noise"] = torch.zeros(TRACED_BATCH, sum(map(math.prod, self.draw_shapes)))
        self.inputs |= conditions

    def forward(self, noise: Tensor, *others: Tensor) -> Tensor:
        if self.draw_shapes:
            extra_noise, *conditions = others
        else:
            extra_noise = noise.flatten(1)  # which is never read
            conditions = list(others)
        arguments = self.denoiser_arguments(conditions, noise)

        draws = NoiseReader(extra_noise)
        start = self.model.prior.sample(noise, self.first_sigma, draws.take, **arguments).float()
        # A loop's input cannot be empty, so a solver that draws nothing is handed the first noise.
        solver_noise = noise.flatten(1)
        if self.solver.draws:
            solver_noise = draws.rest()
        solver_noise = solver_noise.unflatten(1, (-1, noise[0].numel()))

        x, history = self.solver.begin(start, solver_noise)
        for phase in self.phases:
            fixed = _separate_copies(solver_noise, *arguments.values())
            x, history = self.loops[phase.loop](phase.evaluations, [x.contiguous(), history], fixed)

        codec = self.model.codec
        if isinstance(codec, TransformCodec):  # its `decode` checks its values, which a graph cannot
            return codec.round(codec.to_data(x))
        return codec.decode(x)

    def traced(self) -> ExportedProgram:
        self(*self.inputs.values())  # with no phases yet, this only fills the cached tables
        loop_of: dict[int, int] = {}
        start = 0
        for key, group in itertools.groupby(self._denoiser_of_each_evaluation(), id):
            denoisers = list(group)
            if key not in loop_of:
                loop_of[key] = len(self.loops)
                self.loops.append(self._trace_loop(denoisers[0]))
            self.phases.append(Phase(range(start, start + len(denoisers)), loop_of[key]))
            start += len(denoisers)
        return trace(self, list(self.inputs.values()))

    def facts(self) -> dict[str, Any]:
        facts = super().facts() | {
            "sigmas": self.job.sigmas.tolist(),
            "sampler": str(self.job.sampler),
            "guidance": self.job.guidance.described,
            "random_inputs": [name for name in self.inputs if name in RESERVED_NAMES],
            "shapes": {name: list(example.shape[1:]) for name, example in self.inputs.items()},
            "types": {name: example.numpy().dtype.name for name, example in self.inputs.items()},
            "columns": _column_facts(self.model.codec.format),
        }
        for form in self.conditions.values():
            facts |= form.facts()
        return facts

    def inputs_and_samples(self) -> dict[str, np.ndarray]:
        """Return the inputs that stand for the job's noise and conditions, and the samples that we make of them."""
        job = self.job
        count = len(job.seeds)
        sample_bytes = GENERATOR_BYTES + sum(2 * example[0].nbytes for example in self.inputs.values())
        require_memory(count * sample_bytes, CPU, f"The inputs of {count:,} samples", "Lower -n.")

        # Each sample's stream is read in the order in which sampling reads it.
        rows = slice(0, count)
        streams = job.streams(rows)
        tensors = {"noise": streams(torch.empty(count, *self.model.codec.shape))}
        for name, form in self.conditions.items():
            drawn = form.conditioner.examples(streams.generators)
            given = job.conditioning.given.get(name)
            if given is None:
                values = as_entries(drawn)
            else:
                values = given[job.seeds.turns(rows, len(given))]
            tensors[input_name(name)] = form.of(values)
        if self.draw_shapes:
            draws = [streams(torch.empty(count, *shape)).reshape(count, -1) for shape in self.draw_shapes]
            tensors["extra_noise"] = torch.cat(draws, dim=1)

        tensors[self.output] = job.samples().run()
        return {name: tensors[name].numpy() for name in (*self.inputs, self.output)}

    def _shapes_drawn_by_prior(self, noise: Tensor) -> list[tuple[int, ...]]:
        shapes = []

        def record(like: Tensor) -> Tensor:
            shapes.append(tuple(like.shape[1:]))
            return torch.zeros_like(like)

        self.model.prior.sample(noise, self.first_sigma, record, **self.example_arguments)
        return shapes

    def _denoiser_of_each_evaluation(self) -> list[Denoise]:
        """Guidance in an interval branches on sigma, which a loop's body cannot. Each branch gets its own loop."""
        denoiser = self.job.evaluator.denoiser
        if not isinstance(denoiser, Interval):
            return [denoiser] * len(self.solver.sigmas)
        branches = {True: denoiser.guided, False: denoiser.plain}
        return [branches[bool(is_guided)] for is_guided in denoiser.guides_at(self.solver.sigmas)]

    def _trace_loop(self, denoiser: Denoise) -> TracedLoop:
        noise = self.inputs["noise"]
        solver_noise = torch.zeros(TRACED_BATCH, max(self.solver.draws, 1), noise[0].numel())
        x, history = self.solver.begin(noise, solver_noise)
        index = torch.zeros(1, dtype=torch.long)
        inputs = _separate_copies(index, x, history, solver_noise, *self.example_arguments.values())
        body = LoopBody(self, denoiser)
        body(*inputs)  # fills any cached table with real values
        return TracedLoop(trace(body, inputs, batch_axes={0: None, 2: 1}))  # those of `index` and `history`


class LoopBody(nn.Module):
    """One function evaluation, and the solver's move to the next."""

    def __init__(self, program: SamplerProgram, denoiser: Denoise) -> None:
        super().__init__()
        # As submodules, these show the tracer where the denoiser's weights are.
        self.model = program.model
        self.guide = program.job.guidance.guide
        self.solver = program.solver
        self.denoise = partial(denoiser)  # which keeps it from becoming a submodule too
        self.clamps = program.job.sampler.clamp
        self.keywords = list(program.example_arguments)

    def forward(
        self, index: Tensor, x: Tensor, history: Tensor, noise: Tensor, *arguments: Tensor
    ) -> tuple[Tensor, Tensor]:
        sigma = batched_sigma(self.solver.sigmas.index_select(0, index), x)
        condition = dict(zip(self.keywords, arguments, strict=True))
        denoised = self.denoise(x, sigma, **condition, **self.solver.inputs(index, x))
        if self.clamps:
            denoised = self.model.codec.clamp(denoised)
        x, history = self.solver.advance(index, x, denoised, history, noise)
        return x.contiguous(), history.clone()


class NoiseReader:
    """Hands out the values of `noise` [B, n] in order, in place of new random draws."""

    def __init__(self, noise: Tensor) -> None:
        self.noise = noise
        self.position = 0

    def take(self, like: Tensor) -> Tensor:
        start = self.position
        self.position += math.prod(like.shape[1:])
        return self.noise[:, start : self.position].reshape(like.shape).to(like)

    def rest(self) -> Tensor:
        return self.noise[:, self.position :]


def _require_exportable(job: SamplingJob) -> None:
    if job.guidance.needs_gradients:
        raise InputError(
            "Guidance by a reward needs a backward pass, which an export cannot hold. Give --guidance a weight, "
            "or 1 for none."
        )
    if job.model.codec.format.origin:
        raise InputError(
            "This model's integers are too large for a graph to round exactly. Export without --with-sampler, and "
            "add the codec's origin to each decoded sample."
        )


def _separate_copies(*tensors: Tensor) -> list[Tensor]:
    """A loop's inputs must not be views of one another."""
    return [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]


def _column_facts(format: Format) -> list[dict[str, Any]]:
    """A table is exported as a matrix of numbers, and these say what each of its columns means."""
    if not isinstance(format, TableFormat):
        return []
    return [
        {"name": column.name, "type": column.type, "levels": column.levels, "unit": getattr(column, "unit", None)}
        for column in format.schema.columns
    ]
