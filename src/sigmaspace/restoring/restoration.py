"""`Restoration`, which `Model.restore` returns, and the whole job as the command runs it."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from sigmaspace.data.spooling import spooled
from sigmaspace.editing.sizes import only_group
from sigmaspace.files.outputs import Output
from sigmaspace.model.base import BaseModel
from sigmaspace.restoring.comparison import comparison
from sigmaspace.restoring.job import restoring_jobs
from sigmaspace.restoring.noise import Noise
from sigmaspace.restoring.outputs import Outputs, require_spread
from sigmaspace.restoring.results import Results


class Restoration:
    """Posterior samples, with their mean and spread, as tensors on the CPU in the data's own units and layout.

    `Model.restore` returns one. Printing it says how it was made, and how well it explains the measurement.
    """

    def __init__(self, results: Results) -> None:
        self._results = results

    @cached_property
    def samples(self) -> Tensor:
        """`n` posterior samples for the first measurement, then `n` for the second, and so on."""
        return self._results.samples.run()

    @cached_property
    def mean(self) -> Tensor:
        """The best estimate of each posterior's mean, in floats. Its first use costs one more sample of each.

        The average of a few samples is noisy. A trajectory with no noise is not, and it ends at the mean of a Gaussian
        posterior. The estimate moves from that end towards the average, as far as chance cannot explain their
        difference, so it is right for any posterior as `n` grows. For noise alone it is one call of the denoiser, and
        with DPS it is the average.
        """
        return torch.from_numpy(self._results.mean(lambda done: None))

    @property
    def std(self) -> Tensor:
        """The standard deviation of each measurement's samples, in floats. It needs at least two of them."""
        require_spread(self._results.job.n)
        return torch.from_numpy(self._results.moments[1])

    @property
    def misfit(self) -> Tensor:
        """For each measurement, the root mean square of its samples' residuals, over the noise. It should be near 1."""
        return torch.from_numpy(self._results.misfit)

    @property
    def noise(self) -> list[Noise]:
        """Each measurement's noise, which was given or else estimated. Its `kinds` name it, and it prints as words."""
        return list(self._results.job.observations.noises)

    @property
    def noise_std(self) -> float | list[float]:
        """The noise's standard deviation, or one for each channel. If they differ, it is the root mean square."""
        noise = self._results.job.observations.typical_noise.tolist()
        return noise if noise[1:] else noise[0]

    def comparison(self) -> Image.Image:
        """A picture of the first few measurements, each with its mean, a sample and the standard deviation."""
        return comparison(self._results, self.mean.numpy())

    def __repr__(self) -> str:
        return str(self._results)


@torch.inference_mode(False)  # in which an operator could have no gradient
def restore(model: BaseModel, source: Any, options: Mapping[str, Any]) -> Restoration:
    job = only_group(restoring_jobs(model, source, options))
    outputs, states = Outputs([job], source, options), job.states()
    with outputs.owned():
        made = states.run()
        in_memory = replace(states, part=lambda rows: iter(made[rows.start : rows.stop].split(states.batch)))
        results = Results(job, in_memory)
        restoration = Restoration(results)
        results.warn_of_poor_fits()
        outputs.write([results], [restoration.mean.numpy()] if "mean" in options else None)
    return restoration


def restore_to_files(
    model: BaseModel,
    source: Any,
    options: Mapping[str, Any],
    report: Callable[[float], object],
    on_start: Callable[[Output], object],
) -> tuple[Outputs, list[str]]:
    """Memory holds one batch, and a job that was killed goes on. It returns what is to be said of each size."""
    share = 1.0  # of the work, that the samples are
    jobs = restoring_jobs(model, source, {**options, "progress": lambda done: report(share * done)})
    outputs, first, means = Outputs(jobs, source, options), jobs[0], None
    share = first.n / (first.n + ("mean" in options and first.posterior.method in ("mmps", "wiener")))
    with outputs.owned(), ExitStack() as stack:
        on_start(outputs.outputs["out"])
        out = outputs.places["out"].resolve()
        places = [out.with_name(f"{out.name}.states-{index}") for index in range(len(jobs))]
        results = [
            Results(job, stack.enter_context(spooled(job.states(), place)))
            for job, place in zip(jobs, places, strict=True)
        ]
        if "mean" in options:
            means = [
                one.mean(lambda done: report(share + (1 - share) * (index + done) / len(jobs)))  # noqa: B023 (used at once)
                for index, one in enumerate(results)
            ]
        outputs.write(results, means)
        for one in results:
            one.warn_of_poor_fits()
        return outputs, list(map(str, results))
