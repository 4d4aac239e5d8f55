"""A model in training: one optimisation step, and everything that a checkpoint must hold."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from sigmaspace.devices import autocast, channels_last, seeded
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.ema import EMA
from sigmaspace.maths.objectives import Draws
from sigmaspace.models.model import Model
from sigmaspace.training.optimiser import learning_rate_factor, make_optimisers, optimiser_state, restore_optimisers
from sigmaspace.training.plan import Settings

LARGEST_GRADIENT_NORM = 1.0


class Trainer:
    def __init__(self, model: Model, settings: Settings, device: torch.device) -> None:
        self.model, self.settings, self.device = model.to(device).train(), settings, device
        channels_last(model)
        self.ema = EMA(model, settings.ema)
        self.optimisers = make_optimisers(settings.optimiser, model, settings.lr, settings.precision)
        self.scaler = torch.GradScaler(device.type, init_scale=2.0**12, enabled=settings.precision == "float16")
        self.denoiser = cast(Denoiser, model.denoiser)
        if settings.compile:
            # A second wrapper round the same weights keeps the compiler's names out of saved files.
            compiled = cast(torch.nn.Module, torch.compile(self.denoiser.network, dynamic=False))
            self.denoiser = Denoiser(compiled, self.denoiser.preconditioning, features=self.denoiser.features)
        self.steps = 0

    def step(self, batch: Tensor, condition: dict[str, Tensor], spent: float) -> dict[str, float] | None:
        """Take a step with a fraction `spent` of the budget gone. Its figures, or None if it was not finite."""
        settings = self.settings
        for_draws, for_network = np.random.SeedSequence([settings.seed, 1, self.steps]).generate_state(2).tolist()
        generator = torch.Generator(self.device).manual_seed(for_draws)
        draws = Draws.like(batch, generator)
        if "label" in condition:
            dropped = torch.rand(len(batch), generator=generator, device=self.device) < settings.label_dropout
            condition = {**condition, "label": condition["label"].masked_fill(dropped, len(self.model.classes))}
        with seeded(for_network, self.device), autocast(self.device, settings.precision):
            terms = self.model.objective(self.denoiser, batch, draws, **condition)
        means = {name: term.mean() for name, term in terms.items()}
        self.model.zero_grad()
        self.scaler.scale(means["loss"]).backward()
        for optimiser in self.optimisers:
            self.scaler.unscale_(optimiser)
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), LARGEST_GRADIENT_NORM, foreach=True)
        figures = dict(zip([*means, "gradient_norm"], torch.stack([*means.values(), norm]).tolist(), strict=True))
        finite = bool(np.isfinite(list(figures.values())).all())
        figures["learning_rate"] = settings.lr * learning_rate_factor(self.steps, spent)
        if finite:
            for optimiser in self.optimisers:
                optimiser.param_groups[0]["lr"] = figures["learning_rate"]
                optimiser.step()
            self.ema.update()
        self.scaler.update()
        self.steps += 1
        return figures if finite else None

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        parts = {
            "weights": self.model.state_dict(),
            "average": self.ema.average.state_dict(),
            "optimiser": optimiser_state(self.optimisers, self.model),
        }
        counters = {"steps": self.steps, "updates": self.ema.steps, "scaler": self.scaler.state_dict()}
        return counters, {f"{part}:{name}": tensor for part, named in parts.items() for name, tensor in named.items()}

    def restore(self, counters: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

        self.model.load_state_dict(part("weights:"))
        self.ema.average.load_state_dict(part("average:"))
        restore_optimisers(self.optimisers, self.model, part("optimiser:"))
        self.scaler.load_state_dict(counters["scaler"])
        self.steps, self.ema.steps = counters["steps"], counters["updates"]
