"""`Restoration`, which `Model.restore` returns, and the whole job as the command runs it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from sigmaspace.data.spooling import PendingSamples, spooled
from sigmaspace.files.outputs import Output
from sigmaspace.model.base import BaseModel
from sigmaspace.reading.sizes import only_group
from sigmaspace.restoring.comparison import comparison
from sigmaspace.restoring.job import RestoringJob, restoring_jobs
from sigmaspace.restoring.noise import Noise
from sigmaspace.restoring.outputs import Outputs, require_spread
from sigmaspace.restoring.results import Results
from sigmaspace.sampling.reporting import Report, no_report, part_of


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
        return torch.from_numpy(self._results.mean(no_report))

    @property
    def std(self) -> Tensor:
        """The standard deviation of each measurement's samples, in floats. It needs at least two of them."""
        require_spread(self._results.job.n)
        return torch.from_numpy(self._results.moments.std)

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
        stds = self._results.job.observations.typical_noise.tolist()
        if len(stds) == 1:
            return stds[0]
        return stds

    def comparison(self) -> Image.Image:
        """A picture of the first few measurements, each with its mean, a sample and the standard deviation."""
        return comparison(self._results, self.mean.numpy())

    def __repr__(self) -> str:
        return str(self._results)


@torch.inference_mode(False)  # in which an operator could have no gradient
def restore(model: BaseModel, source: object, options: Mapping[str, Any]) -> Restoration:
    """Restore measurements of one size in memory, and write any outputs that the options name."""
    job = only_group(restoring_jobs(model, source, options))
    outputs = Outputs([job], source, options)
    with outputs.owned():
        results = Results(job, _held_in_memory(job.states()))
        restoration = Restoration(results)
        results.warn_of_poor_fits()
        means = None
        if "mean" in options:
            means = [restoration.mean.numpy()]
        outputs.write([results], means)
    return restoration


def restore_to_files(
    model: BaseModel, source: object, options: Mapping[str, Any], report: Report, on_start: Callable[[Output], object]
) -> tuple[Outputs, list[str]]:
    """Restore measurements of any sizes. Memory holds one batch, and a job that was killed goes on.

    Returns the outputs, and a summary for each size.
    """

    def report_sampling(done: float) -> None:
        report(sampling_share * done)

    jobs = restoring_jobs(model, source, {**options, "progress": report_sampling})
    sampling_share = _sampling_share(jobs[0], with_mean="mean" in options)
    outputs = Outputs(jobs, source, options)
    with outputs.owned(), ExitStack() as spools:
        on_start(outputs.outputs["out"])
        out = outputs.places["out"].resolve()
        all_results = []
        for index, job in enumerate(jobs):
            states = spools.enter_context(spooled(job.states(), out.with_name(f"{out.name}.states-{index}")))
            all_results.append(Results(job, states))

        means = None
        if "mean" in options:
            report_means = part_of(report, sampling_share, 1 - sampling_share, 1)
            means = [
                results.mean(part_of(report_means, index, 1, len(jobs))) for index, results in enumerate(all_results)
            ]
        outputs.write(all_results, means)
        for results in all_results:
            results.warn_of_poor_fits()
        return outputs, [str(results) for results in all_results]


def _held_in_memory(states: PendingSamples) -> PendingSamples:
    """Make the states now, so that they can be read many times."""
    made = states.run()

    def make_batches(rows: range) -> Iterator[Tensor]:
        return iter(made[rows.start : rows.stop].split(states.batch))

    return replace(states, make_batches=make_batches)


def _sampling_share(job: RestoringJob, with_mean: bool) -> float:
    """The samples' share of the work. With these methods a mean costs one more sample, and with others little."""
    if with_mean and job.posterior.method in ("mmps", "wiener"):
        return job.n / (job.n + 1)
    return 1.0
