"""A tuned sampler, and its file."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sigmaspace.errors import InputError
from sigmaspace.files.outputs import require_writable
from sigmaspace.maths.bands import Bands
from sigmaspace.maths.solvers import DDIM
from sigmaspace.maths.solvers.banded import Tuned
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.registry import create, describe
from sigmaspace.store import tensorfile


@dataclass(frozen=True)
class TunedSampler:
    """The result of `tune`. Pass it to `sample` as `sampler`, and print it to see how well it does.

    Attributes:
        sampler: the tuned sampler, or an untuned one if that was better.
        evals: the budget of function evaluations.
        purpose: the weights, EMA, shape and guidance that it was fitted for.
        report: the error and high-frequency amplitude of both, on noise that neither was fitted to.
        path: the file that it is in, if any.
        inputs: the files of the model and the job that made it, which `save` never replaces.
    """

    sampler: Sampler
    evals: int
    purpose: Mapping[str, Any]
    report: Mapping[str, Any]
    path: Path | None = None
    inputs: Sequence[Path] = field(default=(), repr=False, compare=False)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write it to a safetensors file."""
        require_writable(Path(path), overwrite, self.inputs)
        solver, sampler, tensors = self.sampler.solver, self.sampler, {}
        content = {"evals": self.evals, "purpose": self.purpose, "report": self.report}
        if isinstance(solver, Tuned):
            sampler = replace(sampler, solver=DDIM())  # stands in for the solver, which is kept as tensors
            content["tuned"] = {"shape": solver.bands.shape, "opening": solver.opening}
            tensors = {f"step.{index}": weights for index, weights in enumerate(solver.coefficients)}
            tensors |= {"rotation": solver.bands.rotation, "mean": solver.mean}
        tensorfile.write(Path(path), "sampler", {**content, "sampler": describe(sampler)}, tensors)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "TunedSampler":
        """Open a file that `save` or `tune` wrote."""
        if not Path(path).is_file():
            raise InputError(f"{path} is not a file. Give the one that `sigmaspace tune` wrote.")
        content, tensors = tensorfile.read(Path(path), "sampler")
        with tensorfile.interpreting(Path(path)):
            sampler = create("sampler", content["sampler"])
            if tuned := content.get("tuned"):
                coefficients = [tensors[f"step.{index}"] for index in range(sampler.steps)]
                bands = Bands(tuple(tuned["shape"]), tensors["rotation"])
                sampler = replace(sampler, solver=Tuned(bands, tensors["mean"], coefficients, tuned["opening"]))
            return cls(sampler, int(content["evals"]), {**content["purpose"]}, {**content["report"]}, Path(path))

    def differences(self, purpose: Mapping[str, Any]) -> str:
        """In words, how another purpose differs from this one's. Empty if it does not."""
        return ", ".join(
            f"other {name}" if name in ("weights", "guide") else f"{name} {self.purpose.get(name)}, not {value}"
            for name, value in json.loads(json.dumps(purpose)).items()
            if value != self.purpose.get(name)
        )

    def __str__(self) -> str:
        samples = f"{self.report['held_out']} held-out sample{'s' * (self.report['held_out'] > 1)}"
        lines = [f"On {samples}, with {self.evals} function evaluations (NFE):"]
        for name in ("tuned", "untuned"):
            error, high = self.report[name]["error"], self.report[name]["high_frequency"]
            lines.append(f"  {name:<8} error {error:.4f}" + (f", high-frequency amplitude {high:.1%}" if high else ""))
        kept = "tuned" if isinstance(self.sampler.solver, Tuned) else "untuned"
        return "\n".join([*lines, f"The best untuned is {self.report['untuned']['sampler']}.", f"Kept the {kept} one."])
