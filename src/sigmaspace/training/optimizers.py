"""Muon for the hidden matrices, and fused Adam for the rest."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

# A quintic that pushes every singular value in (0, 1] to near 1 in five applications (Jordan et al. 2024).
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
#: Muon takes layers of at least this width. A network that corrects a mixture does its main work in narrower ones.
NARROWEST, NARROWEST_BESIDE_A_MIXTURE = 32, 16


def orthogonalise(matrices: Tensor, block: int | None = None) -> Tensor:
    """Roughly U V^T for each U S V^T in [B, rows, columns], by Newton-Schulz iteration.

    With `block`, the shorter side is cut into parts of at most that size, and each part is taken alone.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, block).mT
    if (rows := _part(matrices.shape[1], block)) < matrices.shape[1]:
        return orthogonalise(matrices.reshape(-1, rows, matrices.shape[2])).view(matrices.shape)
    a, b, c = NEWTON_SCHULZ
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _part(side: int, block: int | None) -> int:
    return next(size for size in range(min(block or side, side), 0, -1) if side % size == 0)


def affordable_block(module: nn.Module, narrowest: int, flops: float) -> int | None:
    """The largest block that Muon can orthogonalise in within these operations, or None if it needs none."""
    hidden = [weight for path, weight in module.named_parameters() if _is_hidden_matrix(path, weight, narrowest)]
    sides = [sorted((len(weight), weight[0].numel())) for weight in hidden]

    def cost(block: int | None) -> float:
        return sum(5 * short * _part(short, block) * (4 * long + 2 * _part(short, block)) for short, long in sides)

    return next((block for block in (None, *(2**n for n in range(12, 0, -1))) if cost(block) <= flops), 1)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised, and scaled to the size of Adam's steps (Liu et al. 2025, arXiv 2502.16982)."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, dtype: torch.dtype, block: int | None = None) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": 0.9, "weight_decay": 0.01})
        self.dtype, self.block = dtype, block

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    by_shape[parameter.shape].append(parameter)
            for parameters in by_shape.values():
                directions = torch.stack([self._direction(parameter, group["momentum"]) for parameter in parameters])
                updates = orthogonalise(directions.flatten(2), self.block)
                size = 0.2 * max(updates.shape[1:]) ** 0.5
                torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
                for parameter, update in zip(parameters, updates.reshape(directions.shape), strict=True):
                    parameter.movedim(1, -1).add_(update, alpha=-group["lr"] * size)

    def _direction(self, parameter: Any, momentum: float) -> Tensor:
        """Inputs go last, which is how channels-last weights lie in memory."""
        state = self.state[parameter]
        if not state:
            state["momentum"] = torch.zeros_like(parameter)
        average = state["momentum"].lerp_(parameter.grad, 1 - momentum)
        return parameter.grad.lerp(average, momentum).to(self.dtype).movedim(1, -1)


def make_optimizers(
    name: str, module: nn.Module, lr: float, precision: str, narrowest: int = NARROWEST, block: int | None = None
) -> list[torch.optim.Optimizer]:
    hidden: list[Tensor] = []
    rest: list[Tensor] = []
    for path, parameter in module.named_parameters():
        if parameter.requires_grad:
            (hidden if name == "muon" and _is_hidden_matrix(path, parameter, narrowest) else rest).append(parameter)
    optimizers: list[torch.optim.Optimizer] = []
    if rest:
        fused = all(parameter.is_floating_point() for parameter in rest)  # the kernel takes no complex numbers
        optimizers.append(torch.optim.Adam(rest, lr, betas=(0.9, 0.99), fused=fused))
    if hidden:
        optimizers.append(Muon(hidden, lr, torch.bfloat16 if precision == "bfloat16" else torch.float32, block))
    return optimizers


def _is_hidden_matrix(path: str, parameter: Tensor, narrowest: int) -> bool:
    """Narrow layers, and those fed by the embedding, have gradients of low rank, which orthogonalising would blur."""
    conditioning = "embed" in path or "modulation" in path
    matrix = path.endswith("weight") and parameter.ndim > 1 and parameter.is_floating_point()
    return matrix and not conditioning and min(parameter.shape[:2]) >= narrowest


def optimizer_state(optimizers: list[torch.optim.Optimizer], module: nn.Module) -> dict[str, Tensor]:
    """Every tensor that the optimizers keep, as '<parameter>/<name>'."""
    return {
        f"{path}/{name}": tensor
        for optimizer in optimizers
        for path, parameter in module.named_parameters()
        for name, tensor in optimizer.state.get(parameter, {}).items()
    }


def restore_optimizers(optimizers: list[torch.optim.Optimizer], module: nn.Module, state: Mapping[str, Tensor]) -> None:
    owners = {p: optimizer for optimizer in optimizers for group in optimizer.param_groups for p in group["params"]}
    for key, tensor in state.items():
        path, name = key.split("/")
        parameter = module.get_parameter(path)
        # The fused kernel walks a parameter and its state in memory order, so their layouts must match.
        restored = tensor.to(parameter.device) if name == "step" else torch.empty_like(parameter).copy_(tensor)
        owners[parameter].state[parameter][name] = restored
