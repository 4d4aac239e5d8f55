"""The gradient of a step's loss: over micro-batches, over ranks, and compiled or replayed from a CUDA graph."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor, nn

from sigmaspace import cluster
from sigmaspace.devices import autocast, seeded
from sigmaspace.errors import InputError
from sigmaspace.maths import densities, weights
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.objectives import DenoisingLoss, Draws, Objective, TrainingState
from sigmaspace.model.base import BaseModel
from sigmaspace.model.compiling import Compiled, compiled
from sigmaspace.model.graphs import Graphed, suits_a_graph
from sigmaspace.training import memory
from sigmaspace.training.activation_checkpointing import Forward, checkpointed, forwarding
from sigmaspace.training.data_parallel import DataParallel
from sigmaspace.training.loss_scale import LossScale
from sigmaspace.training.losses import loss_terms
from sigmaspace.training.plan import PASSES_PER_STEP, Plan

#: The mean of each of the objective's terms, by name.
Losses = dict[str, Tensor]
#: Among a graph's inputs this begins each condition's name, which may be any.
CONDITION = "condition:"


class Gradients:
    """Computes the gradient of the whole batch's loss, of which this rank has the examples `share`."""

    def __init__(self, model: BaseModel, plan: Plan, share: range, loss_scale: LossScale) -> None:
        self.model = model
        self.plan = plan
        self.share = share
        self.loss_scale = loss_scale
        self.objective = cast(Objective, model.objective)
        self.parameters = list(model.parameters())
        self.device = model.device

        self.denoiser = cast(Denoiser, model.denoiser)
        self.checkpointed: dict[nn.Module, Forward] = {}
        if plan.activation_checkpointing:
            self.checkpointed = checkpointed(self.denoiser.network, self.device)
        if plan.compile:
            self.denoiser = compiled(self.denoiser)

        max_micro_batch = plan.micro_batch or memory.micro_batch(model, plan.precision, list(self.checkpointed))
        max_micro_batch = min(max_micro_batch, len(share))
        # Every rank takes as many, since a forward pass may change the weights, as magnitude-preserving layers do.
        self.micro_batch_count = cluster.largest(math.ceil(len(share) / max_micro_batch))
        self.micro_batch = math.ceil(len(share) / self.micro_batch_count)
        self.graph = Graphed(self._losses_and_gradients) if self._uses_a_graph() else None
        self.parallel: DataParallel | None = None

    def compute(self, batch: Batch, draws: Draws, state: TrainingState, seed: int) -> Losses:
        """Set each parameter's `grad`, and return the losses. `seed` is for the network's own randomness."""
        with forwarding(self.checkpointed):
            network = self.denoiser.network
            if isinstance(network, Compiled) and not network.is_tried:
                self._try_compiling(network, batch, draws, state, seed)
            if self.graph and batch.mask is None and batch.weight is None:
                losses = self._replay(self.graph, batch, draws, seed)
            else:
                losses = self._accumulate(batch, draws, state, seed, sync=True)
        if cluster.world_size() > 1:
            self._sum_over_ranks(losses)
        return losses

    @contextmanager
    def overlapping_communication(self) -> Iterator[None]:
        """Meanwhile, have DDP sum the gradients during each backward pass. It must be gone before its group is."""
        # A CUDA graph is one launch, with no backward pass for DDP to follow, and gloo cannot read from MPS.
        cannot_overlap = bool(self.graph) or self.device.type == "mps"
        if cluster.world_size() > 1 and not cluster.largest(cannot_overlap):
            with forwarding(self.checkpointed):
                self.parallel = DataParallel(self.model, self.plan.precision)
        try:
            yield
        finally:
            self.parallel = None

    def _accumulate(self, batch: Batch, draws: Draws, state: TrainingState, seed: int, sync: bool) -> Losses:
        """Accumulate this rank's gradients over micro-batches. If `sync`, DDP all-reduces them during the last."""
        self._clear()
        count = len(batch.y)
        totals: Losses = {}
        for index in range(self.micro_batch_count):
            start = index * self.micro_batch
            # A rank with a smaller share may run out of examples, and then repeats its last one with no weight.
            is_padding = start >= count
            if is_padding:
                start = count - 1
            rows = slice(start, start + self.micro_batch)
            is_last = index == self.micro_batch_count - 1
            with seeded(seed + self.share[start], self.device):
                losses = self._forward_backward(batch.rows(rows), draws.rows(rows), state, is_padding, sync and is_last)
            totals = {name: totals.get(name, 0) + loss for name, loss in losses.items()}
        return totals

    def _forward_backward(
        self, batch: Batch, draws: Draws, state: TrainingState, is_padding: bool, sync: bool
    ) -> Losses:
        """Add one micro-batch's gradient, and return its part of each loss."""
        losses: Losses = {}

        def scaled_loss() -> Tensor:
            losses.update(self._forward(batch, draws, state, is_padding))
            return losses["loss"] * self.loss_scale.factor

        if self.parallel:
            self.parallel.backward(scaled_loss, sync)
        else:
            scaled_loss().backward()
        return {name: loss.detach() for name, loss in losses.items()}

    def _forward(self, batch: Batch, draws: Draws, state: TrainingState, is_padding: bool) -> Losses:
        with autocast(self.device, self.plan.precision):
            terms = loss_terms(self.model, self.denoiser, batch, draws, state)
        if not terms["loss"].requires_grad:
            raise InputError(
                "The loss reached no weight that requires a gradient. Unfreeze one that every example uses."
            )
        if is_padding:
            terms = {name: 0 * term for name, term in terms.items()}
        return {name: term.sum() / self.plan.batch for name, term in terms.items()}

    def _clear(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def _sum_over_ranks(self, losses: Losses) -> None:
        """Sum the losses in place, and the gradients too unless DDP has."""
        tensors = list(losses.values())
        if not self.parallel:
            for parameter in self.parameters:
                if parameter.requires_grad and parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
            tensors += [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        cluster.all_reduce_together(tensors)

    def _try_compiling(self, network: Compiled, batch: Batch, draws: Draws, state: TrainingState, seed: int) -> None:
        """Take a trial step that leaves no trace. It sends nothing, since the compiler may fail on one rank alone."""
        before = copy.deepcopy(self.model.state_dict())
        network.trial(lambda: self._accumulate(batch, draws, state, seed, sync=False))
        self.model.load_state_dict(before)

    def _uses_a_graph(self) -> bool:
        loss = self.objective
        if self.device.type != "cuda" or self.micro_batch_count > 1 or type(loss) is not DenoisingLoss:
            return False
        if self.plan.cuda_graphs is not None:
            return self.plan.cuda_graphs
        is_plain_loss = type(loss.density) is densities.LogNormal and type(loss.weight) is weights.EDM
        has_dropout = any(isinstance(layer, nn.Dropout) and layer.p for layer in self.model.modules())
        if not is_plain_loss or has_dropout or self.checkpointed:
            return False
        return suits_a_graph(self.model, self.plan.precision, PASSES_PER_STEP * len(self.share))

    def _replay(self, graph: Graphed, batch: Batch, draws: Draws, seed: int) -> Losses:
        # A null condition comes from the host, which a graph cannot record.
        condition = self.model.conditioners.completed(batch.condition, len(batch.y), self.device)
        inputs = {f"{CONDITION}{name}": values for name, values in condition.items()}
        with seeded(seed + self.share[0], self.device):
            outputs = dict(graph(y=batch.y, uniform=draws.uniform, noise=draws.noise, **inputs))
        for index, parameter in enumerate(self.parameters):
            parameter.grad = outputs.pop(str(index), None)
        return outputs

    def _losses_and_gradients(self, y: Tensor, uniform: Tensor, noise: Tensor, **inputs: Tensor) -> Losses:
        """A whole pass as a function of tensors, for a graph. Each gradient is named by its parameter's index."""
        self._clear()
        condition = {name.removeprefix(CONDITION): values for name, values in inputs.items()}
        state = TrainingState(ema=self.denoiser)  # which the denoising loss does not use
        outputs = self._forward_backward(
            Batch(y, condition), Draws(uniform, noise), state, is_padding=False, sync=False
        )
        for index, parameter in enumerate(self.parameters):
            if parameter.grad is not None:
                outputs[str(index)] = parameter.grad
        return outputs
