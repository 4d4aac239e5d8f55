"""How many teachers and trials a tuning can afford."""

import math
from typing import NamedTuple

from sigmaspace.devices import CPU, nominal_flops, require_memory
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.tuning.search import MIN_TEACHERS
from sigmaspace.tuning.teachers import TEACHER_STEPS

#: The two budgets are nominal seconds at the speed of training, which sampling more than doubles.
TEACHING_SECONDS = 620
SEARCH_SECONDS = 300
#: There are at least this many teachers by default, if memory allows.
MIN_DEFAULT_TEACHERS = 16
MAX_DEFAULT_TEACHERS = 1024
MAX_DEFAULT_TRIALS = 40
#: This many values, in all the teachers' states at one noise level, are enough for a fit.
ENOUGH_ELEMENTS = 2**19
#: Memory is asked to hold at most this many.
MAX_ELEMENTS = 2**23
HELD_OUT_SHARE = 1 / 8
#: A codec that runs a network is slow, so only this many held-out samples are decoded.
MAX_DECODED = 16


class TuningEffort(NamedTuple):
    """The first `fitted` of the `teachers` are learnt from, and the first `searched` rank the `trials` of grids."""

    teachers: int
    fitted: int
    searched: int
    trials: int


def plan_effort(job: SamplingJob, calls: int, teachers: int | None, trials: int | None) -> TuningEffort:
    """Plan for a sampler that makes so many `calls` of the job's denoiser. A count that is given is kept."""
    codec = job.model.codec
    elements = math.prod(codec.shape)
    rate = _evaluations_per_second(job)
    teachers = teachers or _default_teachers(rate, elements)
    size = 2 * 4 * (TEACHER_STEPS + 1) * teachers * elements  # in float32, and once more while they are joined
    require_memory(size, CPU, f"The trajectories of {teachers:,} teachers", "Lower --teachers.")

    held_out = max(round(teachers * HELD_OUT_SHARE), 1)
    if codec.pretrained:
        held_out = min(held_out, MAX_DECODED)
    fitted = teachers - held_out

    affordable_samples = SEARCH_SECONDS * rate / calls - teachers
    searched = min(max(int(affordable_samples / 12), 16), fitted)  # which leaves about twelve trials
    trials = trials or min(max(int(affordable_samples / searched), 1), MAX_DEFAULT_TRIALS)
    return TuningEffort(teachers, fitted, searched, trials)


def _evaluations_per_second(job: SamplingJob) -> float:
    """It comes from a count of operations, and not from a timing, so that the result can be repeated."""
    model = job.model
    operations = model.cost() if isinstance(model.denoiser, Denoiser) else 1
    if job.purpose["guidance"]:
        operations *= 2
    return nominal_flops(model.device, job.precision) / operations


def _default_teachers(rate: float, elements: int) -> int:
    affordable = TEACHING_SECONDS * rate / TEACHER_STEPS
    enough = max(ENOUGH_ELEMENTS / elements, 64)
    count = int(min(affordable, enough, MAX_DEFAULT_TEACHERS)) // 8 * 8
    count = max(count, MIN_DEFAULT_TEACHERS)
    count = min(count, MAX_ELEMENTS // elements)
    return max(count, MIN_TEACHERS)
