"""Tuning a sampler to a whole diffusers pipeline, which runs unmodified, including its guidance."""

import inspect
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.interop.recorder import Recorder, Solved
from sigmaspace.interop.scheduler import DiffusersScheduler
from sigmaspace.maths.solvers import Solver
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.progress import Progress
from sigmaspace.tuning.search import LevelSearch, require_sensible
from sigmaspace.tuning.teachers import FIRST_TEACHER, TEACHER_SOLVER, TEACHER_STEPS, Teachers

#: The pipeline arguments that tuning sets itself.
RESERVED_ARGUMENTS = ("generator", "num_inference_steps", "batch_size")

Prompts = Sequence[str | int] | Mapping[str, Tensor] | None


def tune_pipeline(
    pipe: Any,
    prompts: Prompts,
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
    recorder = _copy_of_scheduler(pipe, Recorder)
    scheduler = _copy_of_scheduler(pipe, DiffusersScheduler)
    _require_tunable(scheduler, options)
    fitted = teachers - max(teachers // 5, 1)

    with _replaced_scheduler(pipe, recorder), Progress("Tuning", quiet) as progress:
        total = teachers * (TEACHER_STEPS + (evals + 1) * (trials + 1))
        runner = PipelineRunner(pipe, prompts, evals, options, teachers, progress, total)
        states = torch.stack(runner.trajectories(TEACHER_SOLVER, None, slice(teachers)))
        if not states.isfinite().all():
            raise InputError(
                "The pipeline's latents are not finite. Use a higher precision, or a lower guidance_scale."
            )
        converged = Teachers(recorder.teacher_sigmas, states)
        search = LevelSearch(runner.samples, converged, evals, fitted=fitted, searched=fitted, opening=False)
        outcome = search.outcome(trials, rivals=[recorder.baseline])

    purpose = {
        "steps": evals,
        "shape": list(states.shape[2:]),
        "first_step": 0,
        "guidance": options.get("guidance_scale", _default_guidance(pipe)),
        "clipping": True,
        **recorder.replaced_levels,
    }
    scheduler.tuned = TunedSampler(outcome.sampler, evals, purpose, outcome.report)
    scheduler._pipeline = weakref.ref(pipe)
    pipe.scheduler = scheduler
    return scheduler


@dataclass
class PipelineRunner:
    """Runs a pipeline whose scheduler is a `Recorder`, from the noise and the prompts of some of `count` teachers."""

    pipe: Any
    prompts: Prompts
    evals: int
    options: Mapping[str, Any]
    count: int
    progress: Progress
    total_states: int
    states_done: int = 0

    def samples(self, solver: Solver, sigmas: Tensor, rows: slice) -> Tensor:
        return self.trajectories(solver, sigmas, rows)[-1]

    def trajectories(self, solver: Solver, sigmas: Tensor | None, rows: slice) -> list[Tensor]:
        """Return the state [N, ...] at each noise level. Without `sigmas`, those are the teachers' own."""
        indices = range(self.count)[rows]
        recorder = self.pipe.scheduler
        states = recorder.record(solver, sigmas, len(indices))
        generators = [torch.Generator().manual_seed(FIRST_TEACHER + index) for index in indices]
        prompts = self._prompt_arguments(indices)
        with suppress(Solved):
            self.pipe(**prompts, generator=generators, num_inference_steps=self.evals, **self.options)
        if recorder.states is not states:
            raise InputError(
                "A pipeline that steps copies of its scheduler, as the panorama pipeline does, cannot be tuned. Use "
                "DiffusersScheduler without tuning."
            )
        self.states_done += len(indices) * len(states)
        self.progress.update(self.states_done / self.total_states)
        return states

    def _prompt_arguments(self, indices: range) -> dict[str, object]:
        """Return the pipeline's arguments for these teachers, cycling through the prompts."""
        if isinstance(self.prompts, Mapping):
            return {name: rows[torch.tensor(indices) % len(rows)] for name, rows in self.prompts.items()}
        prompts = [self.prompts] if isinstance(self.prompts, str) else list(self.prompts or ())
        accepted = _parameters_of(self.pipe)
        keyword = next((name for name in ("prompt", "class_labels") if name in accepted), None)

        arguments: dict[str, object] = {}
        if "batch_size" in accepted:
            arguments["batch_size"] = len(indices)
        if prompts and keyword:
            arguments[keyword] = [prompts[index % len(prompts)] for index in indices]
        elif keyword and not arguments:
            raise InputError(f"This pipeline takes {keyword}, so give some.")
        elif prompts or not arguments:
            raise InputError("This pipeline takes no prompts, so give None.")
        return arguments


def _copy_of_scheduler(pipe: Any, cls: type[DiffusersScheduler]) -> Any:
    scheduler = cls.from_config(pipe.scheduler.config)
    if hasattr(pipe.scheduler, "set_shift"):  # which does not change the config
        scheduler.set_shift(pipe.scheduler.shift)
    return scheduler


def _require_tunable(scheduler: DiffusersScheduler, options: Mapping[str, Any]) -> None:
    if scheduler.untuned.solver.stochastic or scheduler.untuned.solver.cost != 1:
        raise InputError(
            "A tuned scheduler needs a deterministic fallback solver with one function evaluation (NFE) per step. "
            "Give the pipeline a scheduler with solver='unipc'."
        )
    if options.get("eta"):
        raise InputError("A tuned scheduler is deterministic. Remove the eta argument.")
    reserved = [name for name in RESERVED_ARGUMENTS if name in options]
    if options.get("num_images_per_prompt") not in (None, 1):
        reserved.append("num_images_per_prompt")
    if reserved:
        raise InputError(
            "Tuning chooses the batch, seeds and steps of its teachers itself. Remove these arguments: "
            f"{', '.join(reserved)}."
        )


@contextmanager
def _replaced_scheduler(pipe: Any, recorder: Recorder) -> Iterator[None]:
    """Put the recorder in the pipeline for a while, and hide the pipeline's own progress bar."""
    original = pipe.scheduler
    bar_config = getattr(pipe, "_progress_bar_config", {})
    pipe.set_progress_bar_config(disable=True)
    pipe.scheduler = recorder
    try:
        yield
    finally:
        pipe.scheduler = original
        pipe.set_progress_bar_config(**bar_config)


def _parameters_of(pipe: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(pipe.__call__).parameters


def _default_guidance(pipe: Any) -> float | None:
    parameter = _parameters_of(pipe).get("guidance_scale")
    if parameter is None:
        return None
    return parameter.default
