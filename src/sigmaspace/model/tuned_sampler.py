"""A tuned sampler, and its file."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.files.outputs import require_writable
from sigmaspace.maths.bands import Bands
from sigmaspace.maths.solvers import DDIM
from sigmaspace.maths.solvers.banded import Tuned
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.registry import create, describe
from sigmaspace.store import tensorfile
from sigmaspace.store.document import interpreting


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
        content: dict[str, Any] = {"evals": self.evals, "purpose": self.purpose, "report": self.report}
        sampler = self.sampler
        tensors = {}
        if isinstance(sampler.solver, Tuned):
            content["tuned"] = {"shape": sampler.solver.bands.shape, "opening": sampler.solver.opening}
            tensors = _tensors_of(sampler.solver)
            sampler = replace(sampler, solver=DDIM())  # stands in for the solver, which is kept as tensors
        content["sampler"] = describe(sampler)
        tensorfile.write(Path(path), "sampler", content, tensors)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "TunedSampler":
        """Open a file that `save` or `tune` wrote."""
        path = Path(path)
        if not path.is_file():
            raise InputError(f"{path} is not a file. Give the one that `sigmaspace tune` wrote.")
        content, tensors = tensorfile.read(path, "sampler")
        with interpreting(path):
            sampler = create("sampler", content["sampler"])
            if content.get("tuned"):
                sampler = replace(sampler, solver=_solver_from(content["tuned"], tensors, sampler.steps))
            return cls(sampler, int(content["evals"]), {**content["purpose"]}, {**content["report"]}, path)

    def differences(self, purpose: Mapping[str, Any]) -> str:
        """Say in words how another purpose differs from this one's. The text is empty if it does not."""
        phrases = []
        for name, value in json.loads(json.dumps(purpose)).items():  # as it would be read from a file
            own_value = self.purpose.get(name)
            if value == own_value:
                continue
            if name in ("weights", "guide"):  # which are hashes
                phrases.append(f"other {name}")
            else:
                phrases.append(f"{name} {own_value}, not {value}")
        return ", ".join(phrases)

    def __str__(self) -> str:
        count = self.report["held_out"]
        noun = "samples" if count > 1 else "sample"
        kept = "tuned" if isinstance(self.sampler.solver, Tuned) else "untuned"
        lines = [
            f"On {count} held-out {noun}, with {self.evals} function evaluations (NFE):",
            self._figures_of("tuned"),
            self._figures_of("untuned"),
            f"The best untuned is {self.report['untuned']['sampler']}.",
            f"Kept the {kept} one.",
        ]
        return "\n".join(lines)

    def _figures_of(self, name: str) -> str:
        figures = self.report[name]
        line = f"  {name:<8} error {figures['error']:.4f}"
        if figures["high_frequency"]:
            line += f", high-frequency amplitude {figures['high_frequency']:.1%}"
        return line


def _tensors_of(solver: Tuned) -> dict[str, Tensor]:
    steps = {f"step.{index}": weights for index, weights in enumerate(solver.coefficients)}
    return steps | {"rotation": solver.bands.rotation, "mean": solver.mean}


def _solver_from(settings: Mapping[str, Any], tensors: Mapping[str, Tensor], steps: int) -> Tuned:
    coefficients = [tensors[f"step.{index}"] for index in range(steps)]
    bands = Bands(tuple(settings["shape"]), tensors["rotation"])
    return Tuned(bands, tensors["mean"], coefficients, settings["opening"])
