"""What is saved, loaded and sampled."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sigmaspace.core import tensorfile
from sigmaspace.data.codec import SIGMA_DATA, Codec
from sigmaspace.data.given import Given
from sigmaspace.data.labels import Classes
from sigmaspace.data.spooling import require_room_for
from sigmaspace.devices import evaluating
from sigmaspace.errors import InputError
from sigmaspace.files import refuse_existing
from sigmaspace.maths.denoiser import Condition, Denoiser, sigma_range_of
from sigmaspace.maths.schedules import Learned, Schedule
from sigmaspace.networks import sizing
from sigmaspace.recipes.design import best_sampler
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.registry import create, describe, is_registered
from sigmaspace.sampling import editing
from sigmaspace.sampling.job import Sampling


class Model(nn.Module):
    """A denoiser, the codec between it and the user's data, and how to sample it by default.

    Args:
        denoiser: D(x, sigma, **condition), in the codec's frame. Only a `Denoiser` can be saved.
        codec: the data's shape, units and type.
        classes: the names of the labels that the denoiser takes as `label`.
        given: how a continuous condition reaches the denoiser, if it takes one.
        sigma_data: the root mean square of the standardised data.
        sampler: the default sampler.
        paper_sampler: the sampler of the paper that the model follows.
        schedule, objective: the process and the loss that it was trained with, where they are known.
    """

    def __init__(
        self,
        denoiser: nn.Module,
        codec: Codec,
        *,
        classes: Classes | list[str] | None = None,
        given: Given | None = None,
        sigma_data: float | None = None,
        sampler: Sampler | None = None,
        paper_sampler: Sampler | None = None,
        schedule: Schedule | None = None,
        objective: Any = None,
    ) -> None:
        super().__init__()
        self.denoiser, self.codec, self.given = denoiser, codec, given
        #: The folder of its tuned samplers, and the width that its weights were averaged to, if `load` was asked.
        self.samplers: Path | None = None
        self.ema: float | None = None
        #: The files and folders that its run was trained on, which nothing that it writes may replace.
        self.training_data: list[Path] = []
        #: False if training never hid the class or the condition, so that the network cannot do without them.
        self.has_null_condition = True
        self.classes = classes if isinstance(classes, Classes) else Classes(classes or [], [1] * len(classes or []))
        self.sigma_data = sigma_data or getattr(getattr(denoiser, "preconditioning", None), "sigma_data", SIGMA_DATA)
        low, high = sigma_range_of(denoiser)
        self._sampler = sampler or best_sampler((low or 0.002, 80.0 if high == torch.inf else high))
        self._paper_sampler, self.schedule, self.objective = paper_sampler, schedule, objective

    @property
    def sampler(self) -> Sampler:
        """The default sampler, within the denoiser's range, which moves if its schedule is learned."""
        return self._sampler.inside(*sigma_range_of(self.denoiser))

    @property
    def paper_sampler(self) -> Sampler | None:
        return self._paper_sampler and self._paper_sampler.inside(*sigma_range_of(self.denoiser))

    @property
    def device(self) -> torch.device:
        return next((parameter.device for parameter in self.parameters()), torch.device("cpu"))

    def require_null_condition(self, what: str, remedy: str) -> None:
        if not self.has_null_condition:
            raise InputError(
                f"{what} needs the model without its class or condition, which it never learnt, "
                f"since it was trained with --label-dropout 0. {remedy}"
            )

    def null_condition(self, count: int) -> Condition:
        """What stands for no class and no condition, for `count` examples, on the model's device."""
        condition = {"label": torch.full([count], len(self.classes))} if self.classes else {}
        if given := self.given:
            condition[given.name] = torch.zeros(count, given.width, *(given.grid if given.name == "maps" else ()))
        return {name: value.to(self.device) for name, value in condition.items()}

    def cost(self) -> float:
        """Floating-point operations in one evaluation for one example."""
        with evaluating(self):
            return sizing.cost(self.denoiser, self.codec.shape, **self.null_condition(1))

    def sample(self, n: int | None = None, *, seed: int = 0, evals: int | None = None, **options: Any) -> Tensor:
        """`n` samples on the CPU, in the data's own units, type and layout.

        Sample i uses the seed `seed + i`, and at most `evals` calls of the denoiser. The options are
        the flags of `sigmaspace sample`: steps, solver, grid, schedule, sigma_min, sigma_max, eta,
        s_churn, s_tmin, s_tmax, s_noise, clamp, paper, sampler, tuned, noise, label, given,
        guidance, guide, interval, batch, precision and compile.
        With `trajectory=True` the result is the state at every level, [steps + 1, n, ...].
        """
        sampling = Sampling(self, n, seed=seed, evals=evals, **options)
        if not sampling.trajectory:
            return sampling.job.run()
        require_room_for(len(sampling.seeds), len(sampling.sigmas) * sampling.job.sample_bytes)
        return torch.cat(list(sampling), dim=1)

    def invert(self, examples: Any, *, solver: Any = "heun", **options: Any) -> Tensor:
        """The unit noise [N, *shape] that the ODE carries to these examples.

        `sample(noise=..., solver=solver, clamp=False)` with the same options gives them back.
        """
        return Sampling(self, len(examples), solver=solver, clamp=False, **options).invert(examples)

    def inpaint(
        self, examples: Any, mask: Any = None, *, n: int = 1, evals: int | None = None, **options: Any
    ) -> Tensor:
        """Fill in the values that are NaN or empty, and those where `mask` is true or white. The rest are unchanged.

        Here and in `vary` and `interpolate`, examples are an array or a path, the options are
        `sample`'s, and the result holds `n` for the first example, then `n` for the second, and so on.
        """
        return editing.inpaint(self, examples, mask, n, evals, **options).run()

    def vary(self, examples: Any, strength: float = 0.5, *, n: int = 1, **options: Any) -> Tensor:
        """Add noise and sample again. `strength` is how far up the range of ln(sigma) the noise reaches."""
        return editing.vary(self, examples, strength, n, **options).run()

    def interpolate(self, first: Any, last: Any, *, n: int = 8, **options: Any) -> Tensor:
        """Invert both ends to noise, and sample from `n` points on the arc between them, the ends included."""
        return editing.interpolate(self, first, last, n, **options).run()

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one self-describing safetensors file, atomically."""
        refuse_existing(Path(path), overwrite, self.training_data)
        tensorfile.write(Path(path), "model", self._describe(), self.state_dict())

    def _describe(self) -> dict[str, Any]:
        if not isinstance(self.denoiser, Denoiser):
            raise InputError(f"Only a sigmaspace.Denoiser can be saved, not a {type(self.denoiser).__name__}.")
        network = self.denoiser.network
        choices = {
            "features": self.denoiser.features,
            "sampler": self._sampler,
            "paper_sampler": self._paper_sampler,
            "schedule": self.schedule or (self.denoiser.span if isinstance(self.denoiser.span, Learned) else None),
            "objective": self.objective,
        }
        return {
            "network": describe(network) if is_registered(network) else {"class": type(network).__name__},
            "preconditioning": describe(self.denoiser.preconditioning),
            "sigma_range": None if isinstance(self.denoiser.span, Learned) else list(self.denoiser.sigma_range),
            "sigma_data": self.sigma_data,
            "codec": vars(self.codec),
            "classes": vars(self.classes),
            "given": self.given and vars(self.given.codec),
            "has_null_condition": self.has_null_condition,
            **{name: describe(choice) for name, choice in choices.items() if choice is not None},
        }

    @classmethod
    def _build(cls, description: dict[str, Any], network: nn.Module | None = None) -> "Model":
        """The model that `_describe` described, with fresh weights."""
        if network is None and "class" in description["network"]:
            name = description["network"]["class"]
            raise InputError(
                f"This model has a network of your own, {name}. In Python, pass one: load(path, network={name}(...))."
            )
        schedule, codec = create("schedule", description.get("schedule")), Codec(**description["codec"])

        def shared(part: Any) -> Any:
            """Every choice that names the model's schedule gets that very object, since it may have parameters."""
            if not isinstance(part, dict):
                return part
            return schedule if part == description.get("schedule") else {key: shared(part[key]) for key in part}

        model = cls(
            Denoiser(
                create("network", description["network"]) if network is None else network,
                create("preconditioning", description["preconditioning"]),
                tuple(description["sigma_range"]) if description["sigma_range"] else schedule,
                create("features", description.get("features")),
            ),
            codec,
            given=description["given"] and Given(Codec(**description["given"]), codec.shape[1:]),
            classes=Classes(**description["classes"]),
            sigma_data=description["sigma_data"],
            sampler=create("sampler", shared(description["sampler"])),
            paper_sampler=create("sampler", shared(description.get("paper_sampler"))),
            schedule=schedule,
            objective=create("objective", shared(description.get("objective"))),
        )
        model.has_null_condition = description.get("has_null_condition", True)
        return model
