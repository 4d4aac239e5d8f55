"""A model in training: one optimisation step, and everything that a checkpoint must hold."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.core import tensorfile
from sigmaspace.core.compiling import Compiled, compiled
from sigmaspace.devices import autocast, channels_last, seeded
from sigmaspace.maths.denoiser import Condition, Denoiser
from sigmaspace.maths.ema import EMA
from sigmaspace.maths.objectives import Draws
from sigmaspace.maths.tensors import per_example
from sigmaspace.models.model import Model
from sigmaspace.training import augmentation, memory
from sigmaspace.training.loss_scale import LossScale
from sigmaspace.training.optimizers import make_optimizers, optimizer_state, restore_optimizers
from sigmaspace.training.settings import Settings, learning_rate_factor

LARGEST_GRADIENT_NORM = 1.0


class Trainer:
    def __init__(self, model: Model, settings: Settings, device: torch.device, micro_batch: int | None = None) -> None:
        self.model, self.settings, self.device = model.to(device).train(), settings, device
        channels_last(model)
        self.ema = EMA(model, settings.ema)
        # A second profile lets any width be rebuilt from snapshots of the two.
        self.averages = [self.ema, *([EMA(model, 0.1 if settings.ema < 0.075 else 0.05)] if settings.snapshots else [])]
        self.optimizers = make_optimizers(settings.optimiser, model, settings.lr, settings.precision)
        self.loss_scale = LossScale(enabled=settings.precision == "float16")
        self.denoiser = compiled(cast(Denoiser, model.denoiser)) if settings.compile else model.denoiser
        self.share = cluster.share(settings.batch)
        parts = len(self.share[:: micro_batch or memory.micro_batch(model, settings.precision)])
        self.micro_batch = math.ceil(len(self.share) / parts)
        self.steps = 0

    def step(self, batch: Tensor, condition: Condition, spent: float) -> dict[str, float] | None:
        """Take a step on this process's share of a batch, with a fraction `spent` of the budget gone.

        Returns its figures, or None if it was not finite.
        """
        settings = self.settings
        accumulate, network = partial(self._accumulate, batch, condition), getattr(self.denoiser, "network", None)
        # The backward pass is compiled when it first runs, so all of this may have to be done again.
        means = network.with_fallback(accumulate) if isinstance(network, Compiled) else accumulate()
        if cluster.world_size() > 1:
            self._add_up(means)
        self.loss_scale.unscale(self.model)
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), LARGEST_GRADIENT_NORM)
        figures = dict(zip([*means, "gradient_norm"], torch.stack([*means.values(), norm]).tolist(), strict=True))
        finite = bool(np.isfinite(list(figures.values())).all())
        figures["learning_rate"] = settings.lr * learning_rate_factor(self.steps, spent)
        if finite:
            for optimiser in self.optimizers:
                optimiser.param_groups[0]["lr"] = figures["learning_rate"]
                optimiser.step()
            for average in self.averages:
                average.update()
        self.loss_scale.update(finite)
        self.steps += 1
        return figures if finite else None

    def _accumulate(self, batch: Tensor, condition: Condition) -> dict[str, Tensor]:
        """This share's part of the whole batch's gradient, and of each term's mean."""
        settings, means = self.settings, dict[str, Tensor]()
        for_draws, for_network = np.random.SeedSequence([settings.seed, 1, self.steps]).generate_state(2).tolist()
        batch, condition, draws = self._randomised(
            batch, condition, torch.Generator(self.device).manual_seed(for_draws)
        )
        self.model.zero_grad()
        for first in range(0, len(batch), self.micro_batch):
            rows = slice(first, first + self.micro_batch)
            given = {name: value[rows] for name, value in condition.items()}
            with seeded(for_network + self.share[first], self.device), autocast(self.device, settings.precision):
                terms = self.model.objective(self.denoiser, batch[rows], Draws(*(d[rows] for d in draws)), **given)
            (terms["loss"].sum() / settings.batch * self.loss_scale.factor).backward()
            means = {name: means.get(name, 0) + term.detach().sum() / settings.batch for name, term in terms.items()}
        return means

    def _randomised(
        self, y: Tensor, condition: Condition, generator: torch.Generator
    ) -> tuple[Tensor, Condition, Draws]:
        """Everything is drawn for the whole batch, so that no example's draws depend on how the batch is shared."""
        settings, model, mine = self.settings, self.model, slice(self.share.start, self.share.stop)
        whole = y[:1].expand(settings.batch, *y.shape[1:])
        draws = Draws(*(part[mine] for part in Draws.like(whole, generator)))
        hidden, flipped = torch.rand(2, settings.batch, generator=generator, device=self.device)[:, mine]
        hidden, condition = hidden < settings.label_dropout, dict(condition)
        if model.codec.whole:
            y = y + model.codec.spread(torch.zeros_like(whole), generator)[mine]
        if settings.flip or settings.augment:
            both = torch.cat([y, condition.get("maps", y[:, :0])], dim=1)
            both = both.flip(-1).where(per_example(flipped < 0.5, both), both) if settings.flip else both
            if settings.augment:
                description = augmentation.draw_augmentation(settings.batch, settings.augment, generator)[mine]
                both = augmentation.augment(both, description)
            y, maps = both.tensor_split([y.shape[1]], dim=1)
            condition |= {"maps": maps} if "maps" in condition else {}
        for name, value in condition.items():
            condition[name] = value.masked_fill(
                per_example(hidden, value), len(model.classes) if name == "label" else 0
            )
        if settings.augment:
            condition["values"] = torch.cat([condition.get("values", description[:, :0]), description], dim=1)
        return y, condition, draws

    def _add_up(self, means: dict[str, Tensor]) -> None:
        """Sum over processes in one buffer of fixed layout. DDP's buckets move, which makes a resumed run differ."""
        for parameter in self.model.parameters():
            parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        parts = [*means.values(), *(cast(Tensor, parameter.grad) for parameter in self.model.parameters())]
        totals = cluster.all_reduce(torch.cat([part.flatten() for part in parts])).split(
            [part.numel() for part in parts]
        )
        for part, total in zip(parts, totals, strict=True):
            part.copy_(total.view(part.shape))

    def averaged_weights(self) -> dict[str, Tensor]:
        states = enumerate(average.average.state_dict() for average in self.averages)
        return {f"average{index}:{name}": tensor for index, state in states for name, tensor in state.items()}

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        parts = {"weights": self.model.state_dict(), "optimiser": optimizer_state(self.optimizers, self.model)}
        tensors = {f"{part}:{name}": tensor for part, named in parts.items() for name, tensor in named.items()}
        counters = {"steps": self.steps, "updates": self.ema.steps, "scaler": self.loss_scale.state()}
        return counters, tensors | self.averaged_weights()

    def restore(self, counters: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        """Go on from a `state`, whatever its device, precision and compilation were."""
        self.model.load_state_dict(tensorfile.part(tensors, "weights"))
        for index, average in enumerate(self.averages):
            average.average.load_state_dict(tensorfile.part(tensors, f"average{index}"))
            average.steps = counters["updates"]
        restore_optimizers(self.optimizers, self.model, tensorfile.part(tensors, "optimiser"))
        self.loss_scale.restore(counters["scaler"])
        self.steps = counters["steps"]
