"""A model in training: one optimisation step, and everything that a checkpoint must hold."""

import copy
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.api.model import Model
from sigmaspace.arrays.augmentation import augment, draw_augmentation, moved
from sigmaspace.data.conditioners.base import AUGMENTATION
from sigmaspace.devices import autocast, channels_last, seeded
from sigmaspace.errors import InputError
from sigmaspace.maths import densities, weights
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.ema import EMA, constants
from sigmaspace.maths.objectives import DenoisingLoss, Draws, Objective, TrainingState
from sigmaspace.maths.tensors import per_example
from sigmaspace.mixture.calibration import Calibration
from sigmaspace.model.compiling import Compiled, compiled
from sigmaspace.model.graphs import Graphed, suits_a_graph
from sigmaspace.store import tensorfile
from sigmaspace.tables.model.preconditioning import columns_of
from sigmaspace.tables.training.given_cells import CellDraws, is_oversampled, with_cells
from sigmaspace.training import memory
from sigmaspace.training.activation_checkpointing import checkpointed, forwarding
from sigmaspace.training.batches import for_denoiser
from sigmaspace.training.best_weights import BestWeights
from sigmaspace.training.data_parallel import DataParallel
from sigmaspace.training.frozen import hold_statistics
from sigmaspace.training.loss_scale import LossScale
from sigmaspace.training.optimizers import make_optimizers, optimizer_state, restore_optimizers
from sigmaspace.training.settings import Settings, learning_rate_factor

LARGEST_GRADIENT_NORM = 1.0
PLAIN_LOSS = densities.LogNormal, weights.EDM


class Trainer:
    def __init__(self, model: Model, settings: Settings, device: torch.device) -> None:
        self.model, self.settings, self.device = model.to(device).train(), settings, device
        self.objective, precision = cast(Objective, model.objective), settings["precision"]
        channels_last(model)
        hold_statistics(model)
        #: What training never changes, and so need not be saved with each average.
        self.fixed = constants(model) | set(model.frozen_weights)
        self.parameters, self.ema = list(model.parameters()), EMA(model, settings["ema"])
        # Post-hoc EMA rebuilds any length from snapshots of two.
        second = [EMA(model, 0.1 if settings["ema"] < 0.075 else 0.05)] if settings["snapshots"] else []
        self.averages = [self.ema, *second]
        self.teacher = copy.deepcopy(self.ema.average.denoiser) if self.objective.needs_teacher else None
        self.optimizers = make_optimizers(
            settings["optimizer"], model, settings["lr"], precision, **settings.get("muon", {})
        )
        self.loss_scale = LossScale(precision == "float16", device)
        self.denoiser = compiled(cast(Denoiser, model.denoiser)) if settings["compile"] else model.denoiser
        self.nulls = {name: model.conditioners[name].null().to(device) for name in model.conditioners.from_data}
        self.share = cluster.share(settings["batch"])
        network = model.denoiser.get_submodule("network")
        self.checkpointed = checkpointed(network, device) if settings["activation_checkpointing"] else {}
        most = settings.get("micro_batch") or memory.micro_batch(model, precision, list(self.checkpointed))
        #: Every rank takes as many, since a forward pass may change the weights, as magnitude-preserving layers do.
        self.passes = cluster.largest(len(self.share[::most]))
        self.micro_batch = math.ceil(len(self.share) / self.passes)
        wanted = settings.get("cuda_graphs", self._suits_a_graph()) and device.type == "cuda" and self.passes == 1
        self.graphed = Graphed(self._means_and_gradients) if wanted and type(self.objective) is DenoisingLoss else None
        self.parallel: DataParallel | None = None
        self.has_compiled = False
        #: Whether the host queues work for an accelerator, and so reads a step's figures only later.
        self.runs_ahead = device.type != "cpu"
        self.steps, self.has_learnt = 0, False
        self.calibration: Calibration | None = None
        self.best = BestWeights(model) if settings.get("keeps_best") else None
        self.unread: list[tuple[list[str], Tensor, float]] = []

    @property
    def result(self) -> Model:
        """The model to save and to return."""
        return self.best.model if self.best and self.best.step else self.ema.average

    @property
    def has_stopped_early(self) -> bool:
        """Whether it overfitted, and has annealed its best weights, so that nothing is left to do."""
        return bool(self.best and self.best.is_annealed(self.steps))

    def _learning_rate(self, progress: float) -> float:
        if self.best and self.best.annealing_from:
            return self.settings["lr"] * self.best.learning_rate_factor(self.steps)
        return self.settings["lr"] * learning_rate_factor(self.steps, progress)

    def _suits_a_graph(self) -> bool:
        loss, dropouts = self.objective, [part for part in self.model.modules() if isinstance(part, torch.nn.Dropout)]
        plain = type(loss) is DenoisingLoss and (type(loss.density), type(loss.weight)) == PLAIN_LOSS
        repeatable = not (self.checkpointed or any(dropout.p for dropout in dropouts))
        return plain and repeatable and suits_a_graph(self.model, self.settings["precision"], 3 * len(self.share))

    @contextmanager
    def in_parallel(self) -> Iterator[None]:
        """Have DDP sum the gradients of the steps that are taken meanwhile. It must be gone before its group is.

        A CUDA graph is one launch, with no backward pass for DDP to follow, and gloo cannot read from MPS.
        """
        if cluster.world_size() > 1 and not cluster.largest(bool(self.graphed) or self.device.type == "mps"):
            with forwarding(self.checkpointed):
                self.parallel = DataParallel(self.model, self.settings["precision"])
        try:
            yield
        finally:
            self.parallel = None

    def training_state(self, progress: float) -> TrainingState:
        return TrainingState(self.ema.average.denoiser, self.teacher, self.model.prior, min(progress, 1.0))

    def step(self, batch: Batch, progress: float) -> None:
        """Take a step on this process's share of an encoded batch, with a fraction `progress` of the budget spent.

        A step that is not finite is skipped. An accelerator is not asked which those are, and takes them with a zero
        gradient.
        """
        with forwarding(self.checkpointed):
            means = self._summed_gradients(batch, progress)
        self.loss_scale.unscale(self.model)
        norm = torch.nn.utils.clip_grad_norm_(self.parameters, LARGEST_GRADIENT_NORM)
        figures = torch.stack([*means.values(), norm])
        finite, rate = figures.isfinite().all(), self._learning_rate(progress)
        if self.runs_ahead:
            spoilt = ~finite
            for gradient in (parameter.grad for parameter in self.parameters if parameter.grad is not None):
                gradient.masked_fill_(spoilt, 0)
        if self.runs_ahead or finite:
            for optimizer in self.optimizers:
                optimizer.param_groups[0]["lr"] = rate
                optimizer.step()
            for average in (*self.averages, *([self.best.annealed] if self.best and self.best.annealing_from else [])):
                average.update()
        self.loss_scale.update(finite)
        self.steps += 1
        self.unread.append(([*means, "gradient_norm"], figures, rate))

    def read(self) -> list[dict[str, float] | None]:
        """The figures of each step since the last call, or None for one that was skipped. This waits for the device."""
        unread, self.unread = self.unread, []
        values = iter(torch.cat([figures for _, figures, _ in unread]).tolist() if unread else ())
        steps = [dict(zip(names, values, strict=False), learning_rate=rate) for names, _, rate in unread]
        found = [figures if all(map(math.isfinite, figures.values())) else None for figures in steps]
        self.has_learnt |= any(found)
        return found

    def _summed_gradients(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        """Give the parameters the whole batch's gradient, and return each term's mean over it."""
        accumulate, network = partial(self._accumulate, batch, progress), getattr(self.denoiser, "network", None)
        if isinstance(network, Compiled) and not (self.parallel and self.has_compiled):
            # The backward pass is compiled when it first runs, so all of this may have to be done again. That may
            # happen on one rank alone, which must have sent nothing by then.
            means, self.has_compiled = network.with_fallback(partial(accumulate, sums=False)), True
            if self.parallel:
                self.parallel.sum()
        else:
            means = accumulate(sums=True)
        if cluster.world_size() > 1:
            cluster.all_reduce_together([*means.values(), *([] if self.parallel else self._every_gradient())])
        return means

    def _every_gradient(self) -> list[Tensor]:
        trained = [parameter for parameter in self.parameters if parameter.requires_grad]
        for parameter in trained:
            parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        return [cast(Tensor, parameter.grad) for parameter in trained]

    def _accumulate(self, batch: Batch, progress: float, sums: bool) -> dict[str, Tensor]:
        """This share's part of the whole batch's gradient, and of each term's mean. DDP `sums` the gradient."""
        settings, means = self.settings, dict[str, Tensor]()
        for_draws, for_network = np.random.SeedSequence([settings["seed"], 1, self.steps]).generate_state(2).tolist()
        batch, draws = self._randomised(batch, torch.Generator(self.device).manual_seed(for_draws))
        if self.graphed and batch.mask is None and batch.weight is None:
            with seeded(for_network + self.share[0], self.device):
                means = dict(self.graphed(y=batch.y, **draws._asdict(), **batch.condition))
            for index, parameter in enumerate(self.parameters):
                parameter.grad = means.pop(str(index), None)
            return means
        self._forget_gradients()
        for index in range(self.passes):
            # A smaller share may run out of examples, and then repeats its last one for nothing.
            first, counts = min(start := index * self.micro_batch, len(batch.y) - 1), start < len(batch.y)
            rows, is_last = slice(first, first + self.micro_batch), index == self.passes - 1
            with seeded(for_network + self.share[first], self.device):
                parts = self._backward(batch.rows(rows), draws.rows(rows), progress, counts, sums and is_last)
            means = {name: means.get(name, 0) + part for name, part in parts.items()}
        return means

    def _backward(
        self, batch: Batch, draws: Draws, progress: float, counts: bool = True, sums: bool = False
    ) -> dict[str, Tensor]:
        means = {}

        def loss() -> Tensor:
            with autocast(self.device, self.settings["precision"]):
                terms = self.objective(self.denoiser, batch, draws, self.training_state(progress))
            parts = {
                name: (term if counts else 0 * term).sum() / self.settings["batch"] for name, term in terms.items()
            }
            if not parts["loss"].requires_grad:
                raise InputError(
                    "The loss reached no weight that requires a gradient. Unfreeze one that every example uses."
                )
            means.update({name: part.detach() for name, part in parts.items()})
            return parts["loss"] * self.loss_scale.factor

        if self.parallel:
            self.parallel.backward(loss, sums)
        else:
            loss().backward()
        return means

    def _means_and_gradients(self, y: Tensor, uniform: Tensor, noise: Tensor, **condition: Tensor) -> dict[str, Tensor]:
        """A whole pass as a function of tensors, for a graph. Each gradient is named by its parameter's index."""
        self._forget_gradients()
        means = self._backward(Batch(y, condition), Draws(uniform, noise), progress=0.0)
        return means | {str(index): one.grad for index, one in enumerate(self.parameters) if one.grad is not None}

    def _forget_gradients(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def _randomised(self, batch: Batch, generator: torch.Generator) -> tuple[Batch, Draws]:
        """Everything is drawn for the whole batch, so that no example's draws depend on how the batch is shared."""
        settings, size, mine = self.settings, self.settings["batch"], slice(self.share.start, self.share.stop)
        codec, conditioners = self.model.codec, self.model.conditioners
        whole = batch.y[:1].expand(size, *batch.y.shape[1:])
        draws = Draws.like(whole, generator).rows(mine)
        dropped, flipped = torch.rand(2, size, generator=generator, device=self.device)[:, mine]
        if codec.format.dequantises:
            padded = torch.cat([whole[: mine.start], batch.y, whole[mine.stop :]])
            batch = batch._replace(y=codec.dequantise(padded, generator)[mine])
        if settings["flip"] and codec.elementwise:  # latents come from pictures that were flipped
            batch = moved(batch, conditioners, lambda x: x.flip(-1).where(per_example(flipped < 0.5, x), x))
        labels = {}
        if settings["augment"]:
            labels[AUGMENTATION] = draw_augmentation(size, settings["augment"], generator)[mine]
            batch = moved(batch, conditioners, lambda x: augment(x, labels[AUGMENTATION]))
        condition = {
            name: torch.where(per_example(dropped < settings["label_dropout"], values), self.nulls[name], values)
            for name, values in batch.condition.items()
        }
        batch = for_denoiser(batch._replace(condition=condition | labels), conditioners)
        if (columns := columns_of(self.model.denoiser)) and type(self.objective) is DenoisingLoss:
            uniform = CellDraws.like(whole, generator).rows(mine)
            places = torch.arange(size, device=self.device)[mine]
            oversampled = is_oversampled(places) & settings.get("oversamples", False)
            cells, draws = with_cells(columns, batch.y, draws, uniform, oversampled)
            batch = batch._replace(condition={**batch.condition, "cells": cells})
        return batch, draws

    def adopt(self, calibration: Calibration) -> None:
        """Give the EMA model the sampler that was fitted to it."""
        self.calibration = calibration
        self.result.saved_sampler = replace(self.result.saved_sampler, **calibration._asdict())

    def averaged_weights(self) -> dict[str, Tensor]:
        states = enumerate(average.average.state_dict() for average in self.averages)
        return {
            f"average{index}:{name}": state[name] for index, state in states for name in state if name not in self.fixed
        }

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        parts = {"weights": self.model.state_dict(), "optimiser": optimizer_state(self.optimizers, self.model)}
        parts |= {"teacher": self.teacher.state_dict()} if self.teacher else {}
        tensors = {f"{part}:{name}": tensor for part, named in parts.items() for name, tensor in named.items()}
        counters: dict[str, Any] = {"steps": self.steps, "updates": self.ema.steps, "scaler": self.loss_scale.state()}
        counters |= {"calibration": self.calibration._asdict()} if self.calibration else {}
        if self.result.classes.has_counts:
            counters["class_counts"] = list(self.result.classes.counts)
        if self.best:
            (counters["best"], best), counters["stopped_early"] = self.best.state(), self.has_stopped_early
            tensors |= {f"best:{name}": tensor for name, tensor in best.items()}
        return counters, tensors | self.averaged_weights()

    def restore(self, counters: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        """Go on from a `state`, whatever its device, precision and compilation were."""
        own = tensorfile.part(tensors, "weights")
        try:
            self.model.load_state_dict(own)
        except RuntimeError as error:
            raise InputError(f"This run was started with another network. Pass that one again. {error}") from error
        fixed = {name: own[name] for name in self.fixed}
        for index, average in enumerate(self.averages):
            average.average.load_state_dict(fixed | tensorfile.part(tensors, f"average{index}"))
            average.steps = counters["updates"]
        restore_optimizers(self.optimizers, self.model, tensorfile.part(tensors, "optimiser"))
        if self.teacher:
            self.teacher.load_state_dict(tensorfile.part(tensors, "teacher"))
        if self.best:
            self.best.restore(counters["best"], tensorfile.part(tensors, "best"))
        if counts := counters.get("class_counts"):
            self.result.classes = replace(self.result.classes, counts=counts)
        if "calibration" in counters:
            self.adopt(Calibration(**counters["calibration"]))
        self.loss_scale.restore(counters["scaler"])
        self.steps, self.has_learnt = counters["steps"], counters["updates"] > 0
