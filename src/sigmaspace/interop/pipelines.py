"""Tuning a sampler to a whole diffusers pipeline, which is run as it stands, guidance and all."""

import contextlib
import inspect
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from sigmaspace.core.tuned_sampler import TunedSampler
from sigmaspace.errors import InputError
from sigmaspace.interop.scheduler import DiffusersScheduler
from sigmaspace.interop.trajectory import Trajectory
from sigmaspace.maths import grids
from sigmaspace.maths.solvers import Solver
from sigmaspace.progress import Progress
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.tuning import teachers as teaching
from sigmaspace.tuning.search import Search, require_sensible
from sigmaspace.tuning.tune import FIRST_SEED

#: A pipeline's arguments that tuning sets itself.
OWN_ARGUMENTS = ("generator", "num_inference_steps", "batch_size")


class Solved(Exception):
    """Stops a pipeline before it decodes its latents."""


class Recorder(DiffusersScheduler):
    """Runs a given solver on given levels, whatever the pipeline asks for, and keeps every state."""

    orders: tuple[Solver, Tensor | None] = (teaching.SOLVER, None)

    def record(self, solver: Solver, sigmas: Tensor | None, count: int) -> None:
        """With no `sigmas`, the levels are the teachers'."""
        self.orders, self.count, self.states = (solver, sigmas), count, list[Tensor]()

    @property
    def rival(self) -> Sampler:
        """What the pipeline would do untuned."""
        return self.untuned.changed(grid=grids.Listed(self._levels.sigmas[:-1].tolist()))

    @property
    def teachers_levels(self) -> Tensor:
        """Stock levels may start well below the model's top, the more so the fewer they are. A flow's do not."""
        top = float(self._levels.sigmas[0]) if self._stock.is_flow else self.untuned.sigma_max
        return teaching.levels(self.untuned.sigma_min, top)

    def step(
        self,
        model_output: Tensor,
        timestep: Any,
        sample: Tensor,
        generator: Any = None,
        return_dict: bool = True,
        **_: Any,
    ) -> Any:
        # DiT's pipeline steps a copy of its latents for each half of guidance.
        result = super().step(model_output[: self.count], timestep, sample[: self.count], use_clipped_model_output=True)
        assert self._trajectory
        self.states.append(self._trajectory.x.cpu())
        if self._trajectory.finished:
            raise Solved
        results = tuple(torch.cat([tensor] * (len(sample) // self.count)) for tensor in result.values())
        return type(result)(*results) if return_dict else results

    def _choose_table(self, listed: bool, mu: float | None) -> None:
        solver, sigmas = self.orders
        self.replaced = {"mu": mu, "sigmas": self._levels.sigmas.tolist()}
        self._use(solver, self.teachers_levels if sigmas is None else sigmas, tuned=True)

    def _begin(self, first: int, x: Tensor, eta: float | None) -> Trajectory:
        self.states.append(x.cpu())
        return super()._begin(first, x, eta)

    def _leave_tuned_levels(self) -> None:
        raise InputError("A pipeline that starts from an image cannot be tuned. Tune one that starts from noise.")


def tune_pipeline(
    pipe: Any,
    prompts: Sequence[Any] | Mapping[str, Tensor] | None,
    evals: int,
    *,
    teachers: int = 20,
    trials: int = 8,
    quiet: bool = False,
    **options: Any,
) -> DiffusersScheduler:
    """Give the pipeline a scheduler that is tuned for `num_inference_steps=evals`, and return it.

    `prompts` are texts, class labels, or None for a pipeline that takes neither. They may also be
    the pipeline's own arguments, such as `prompt_embeds`, with a row for each prompt. `options` go to
    the pipeline, and should be the size and guidance that it will be used with. All `teachers` run
    as one batch, and a fifth of them are held out. `scheduler.tuned` reports their error.
    """
    require_sensible(evals, teachers, trials)
    original, accepted = pipe.scheduler, inspect.signature(pipe.__call__).parameters
    recorder, scheduler = Recorder.from_config(original.config), DiffusersScheduler.from_config(original.config)
    if scheduler.untuned.solver.stochastic or scheduler.untuned.solver.cost != 1:
        raise InputError("A tuned scheduler falls back on a deterministic solver of one evaluation a step. Use unipc.")
    if options.get("eta"):
        raise InputError("A tuned scheduler adds no noise. Leave out eta.")
    several = ["num_images_per_prompt"] if options.get("num_images_per_prompt") not in (None, 1) else []
    if own := [name for name in OWN_ARGUMENTS if name in options] + several:
        raise InputError(f"Tuning runs its own batch of teachers, from its own seeds. Leave out {', '.join(own)}.")
    if hasattr(original, "set_shift"):  # which does not change the config
        for one in (recorder, scheduler):
            one.set_shift(original.shift)
    fitted, done = teachers - max(teachers // 5, 1), 0

    def trajectories(solver: Solver, sigmas: Tensor | None, rows: slice) -> list[Tensor]:
        nonlocal done
        indices = range(teachers)[rows]
        recorder.record(solver, sigmas, len(indices))
        states = recorder.states
        generators = [torch.Generator().manual_seed(FIRST_SEED + index) for index in indices]
        with contextlib.suppress(Solved):
            pipe(**_asking(accepted, prompts, indices), generator=generators, num_inference_steps=evals, **options)
        if recorder.states is not states:
            raise InputError("A pipeline that steps copies of its scheduler, as the panorama's does, cannot be tuned.")
        done += len(indices) * len(states)
        progress.update(done / (teachers * (teaching.STEPS + (evals + 1) * (trials + 1))))
        return states

    bar = getattr(pipe, "_progress_bar_config", {})
    pipe.set_progress_bar_config(disable=True)
    pipe.scheduler = recorder
    try:
        with Progress("Tuning", quiet) as progress:
            states = torch.stack(trajectories(teaching.SOLVER, None, slice(teachers)))
            if not states.isfinite().all():
                raise InputError("The pipeline's latents are not finite. Try a wider precision, or less guidance.")
            converged = teaching.Teachers(recorder.teachers_levels, states, lambda x: x)
            search = Search(lambda *orders: trajectories(*orders)[-1], converged, evals, fitted, fitted, opening=False)
            outcome = search.outcome(trials, [recorder.rival])
    finally:
        pipe.scheduler = original
        pipe.set_progress_bar_config(**bar)
    guidance = options.get("guidance_scale", getattr(accepted.get("guidance_scale"), "default", None))
    purpose = {"steps": evals, "shape": [*states.shape[2:]], "first_step": 0, "guidance": guidance, "clipping": True}
    scheduler.tuned = TunedSampler(outcome.sampler, evals, purpose | recorder.replaced, outcome.report)
    pipe.scheduler, scheduler._pipeline = scheduler, weakref.ref(pipe)
    return scheduler


def _asking(accepted: Mapping[str, Any], prompts: Any, indices: range) -> dict[str, Any]:
    """The pipeline's arguments for these teachers, which take the prompts in turn."""
    if isinstance(prompts, Mapping):
        return {name: rows[torch.tensor(indices) % len(rows)] for name, rows in prompts.items()}
    prompts = [prompts] if isinstance(prompts, str) else list(prompts or ())
    name = next((name for name in ("prompt", "class_labels") if name in accepted), None)
    if (prompts and not name) or not (prompts or "batch_size" in accepted):
        raise InputError(f"This pipeline takes {f'{name}, so give some' if name else 'no prompts, so give None'}.")
    count = {"batch_size": len(indices)} if "batch_size" in accepted else {}
    return count | ({name: [prompts[index % len(prompts)] for index in indices]} if name and prompts else {})
