"""Tuning a sampler to a whole diffusers pipeline, which runs unmodified, including its guidance."""

import contextlib
import inspect
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.interop.scheduler import DiffusersScheduler
from sigmaspace.interop.trajectory import Trajectory
from sigmaspace.maths import grids
from sigmaspace.maths.solvers import Solver
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.progress import Progress
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.tuning import teachers as teaching
from sigmaspace.tuning.search import Search, require_sensible
from sigmaspace.tuning.tune import FIRST_TEACHER

#: The pipeline arguments that tuning sets itself.
RESERVED_ARGUMENTS = ("generator", "num_inference_steps", "batch_size")


class Solved(Exception):
    """Stops a pipeline before it decodes its latents."""


class Recorder(DiffusersScheduler):
    """A scheduler that runs a given solver and grid, whatever the pipeline asks for, and records every state."""

    request: tuple[Solver, Tensor | None] = (teaching.SOLVER, None)

    def record(self, solver: Solver, sigmas: Tensor | None, count: int) -> None:
        """Start a new recording of `count` samples. Without `sigmas`, it uses the teachers' grid."""
        self.request, self.count, self.states = (solver, sigmas), count, list[Tensor]()

    @property
    def baseline(self) -> Sampler:
        """The sampler that the pipeline would use without tuning."""
        return self.untuned.changed(grid=grids.Listed(self._levels.sigmas[:-1].tolist()))

    @property
    def teacher_sigmas(self) -> Tensor:
        """The teachers' grid. It starts at sigma_max, or for a flow model at the first stock noise level.

        Other stock grids may start well below sigma_max, especially with few steps.
        """
        sigma_max = float(self._levels.sigmas[0]) if self._stock.is_flow else self.untuned.sigma_max
        return teaching.grid(self.untuned.sigma_min, sigma_max)

    def step(
        self,
        model_output: Tensor,
        timestep: Any,
        sample: Tensor,
        generator: Any = None,
        return_dict: bool = True,
        **_: Any,
    ) -> Any:
        # DiT's pipeline steps two copies of its latents, one for each branch of classifier-free guidance.
        result = super().step(model_output[: self.count], timestep, sample[: self.count], use_clipped_model_output=True)
        assert self._trajectory
        self.states.append(self._trajectory.x.cpu())
        if self._trajectory.finished:
            raise Solved
        results = tuple(torch.cat([tensor] * (len(sample) // self.count)) for tensor in result.values())
        return type(result)(*results) if return_dict else results

    def _choose_table(self, listed: bool, mu: float | None) -> None:
        solver, sigmas = self.request
        self.replaced = {"mu": mu, "sigmas": self._levels.sigmas.tolist()}
        self._use(solver, self.teacher_sigmas if sigmas is None else sigmas, tuned=True)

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
    """Tune a few-step sampler to a diffusers pipeline, and install it as the pipeline's scheduler.

    The sampler's noise levels and coefficients are fitted to teachers, which are converged ODE trajectories of the
    pipeline itself.

    Args:
        pipe: The pipeline, which must start from pure noise.
        prompts: Texts, class labels, or None for an unconditional pipeline. A mapping gives the pipeline's own
            arguments instead, such as `prompt_embeds`, with one row per prompt.
        evals: The number of function evaluations (NFE). Call the pipeline with `num_inference_steps=evals`.
        teachers: The number of teacher trajectories. They run as one batch, and a fifth of them are held out.
        trials: The number of grids to try.
        quiet: Whether to hide the progress bar.
        **options: Arguments for the pipeline. Give the image size and guidance scale that it will be used with.

    Returns:
        The new scheduler, whose `tuned` attribute reports the error on the held-out teachers.
    """
    require_sensible(evals, teachers, trials)
    original, accepted = pipe.scheduler, inspect.signature(pipe.__call__).parameters
    recorder, scheduler = Recorder.from_config(original.config), DiffusersScheduler.from_config(original.config)
    if scheduler.untuned.solver.stochastic or scheduler.untuned.solver.cost != 1:
        raise InputError(
            "A tuned scheduler needs a deterministic fallback solver with one function evaluation (NFE) per step. "
            "Give the pipeline a scheduler with solver='unipc'."
        )
    if options.get("eta"):
        raise InputError("A tuned scheduler is deterministic. Remove the eta argument.")
    several = ["num_images_per_prompt"] if options.get("num_images_per_prompt") not in (None, 1) else []
    if own := [name for name in RESERVED_ARGUMENTS if name in options] + several:
        raise InputError(
            "Tuning chooses the batch, seeds and steps of its teachers itself. Remove these arguments: "
            f"{', '.join(own)}."
        )
    if hasattr(original, "set_shift"):  # which does not change the config
        for one in (recorder, scheduler):
            one.set_shift(original.shift)
    fitted, done = teachers - max(teachers // 5, 1), 0

    def trajectories(solver: Solver, sigmas: Tensor | None, rows: slice) -> list[Tensor]:
        nonlocal done
        indices = range(teachers)[rows]
        recorder.record(solver, sigmas, len(indices))
        states = recorder.states
        generators = [torch.Generator().manual_seed(FIRST_TEACHER + index) for index in indices]
        with contextlib.suppress(Solved):
            pipe(
                **_prompt_arguments(accepted, prompts, indices),
                generator=generators,
                num_inference_steps=evals,
                **options,
            )
        if recorder.states is not states:
            raise InputError(
                "A pipeline that steps copies of its scheduler, as the panorama pipeline does, cannot be tuned. Use "
                "DiffusersScheduler without tuning."
            )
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
                raise InputError(
                    "The pipeline's latents are not finite. Use a higher precision, or a lower guidance_scale."
                )
            converged = teaching.Teachers(recorder.teacher_sigmas, states, lambda x: x)
            search = Search(lambda *args: trajectories(*args)[-1], converged, evals, fitted, fitted, opening=False)
            outcome = search.outcome(trials, [recorder.baseline])
    finally:
        pipe.scheduler = original
        pipe.set_progress_bar_config(**bar)
    guidance = options.get("guidance_scale", getattr(accepted.get("guidance_scale"), "default", None))
    purpose = {"steps": evals, "shape": [*states.shape[2:]], "first_step": 0, "guidance": guidance, "clipping": True}
    scheduler.tuned = TunedSampler(outcome.sampler, evals, purpose | recorder.replaced, outcome.report)
    pipe.scheduler, scheduler._pipeline = scheduler, weakref.ref(pipe)
    return scheduler


def _prompt_arguments(accepted: Mapping[str, Any], prompts: Any, indices: range) -> dict[str, Any]:
    """Return the pipeline's arguments for these teachers, cycling through the prompts."""
    if isinstance(prompts, Mapping):
        return {name: rows[torch.tensor(indices) % len(rows)] for name, rows in prompts.items()}
    prompts = [prompts] if isinstance(prompts, str) else list(prompts or ())
    name = next((name for name in ("prompt", "class_labels") if name in accepted), None)
    if (prompts and not name) or not (prompts or "batch_size" in accepted):
        raise InputError(f"This pipeline takes {f'{name}, so give some' if name else 'no prompts, so give None'}.")
    count = {"batch_size": len(indices)} if "batch_size" in accepted else {}
    return count | ({name: [prompts[index % len(prompts)] for index in indices]} if name and prompts else {})
