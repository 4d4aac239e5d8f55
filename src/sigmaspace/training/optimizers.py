"""Muon for the hidden matrices, and fused Adam for the rest."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn

from sigmaspace.networks.hidden_matrices import hidden_matrices

# A quintic that pushes every singular value in (0, 1] to near 1 in five applications (Jordan et al. 2024).
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
#: By default Muon takes layers of at least this width.
MUON_MIN_WIDTH = 32
MAX_BLOCK_EXPONENT = 12
MUON_WEIGHT_DECAY = 0.01


def orthogonalise(matrices: Tensor, block: int | None = None) -> Tensor:
    """Roughly U V^T for each U S V^T in [B, m, n], by Newton-Schulz iteration.

    With `block`, the shorter side is cut into parts of at most that size, and each part is taken alone.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, block).mT
    rows = _block_size(matrices.shape[1], block)
    if rows < matrices.shape[1]:
        return orthogonalise(matrices.reshape(-1, rows, matrices.shape[2])).view(matrices.shape)
    a, b, c = NEWTON_SCHULZ
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _block_size(side: int, block: int | None) -> int:
    """The largest divisor of `side` that is at most `block`."""
    return next(size for size in range(min(block or side, side), 0, -1) if side % size == 0)


def affordable_block(module: nn.Module, min_width: int, flops: float) -> int | None:
    """The largest block that Muon can orthogonalise in within these operations, or None if it needs none."""
    hidden = hidden_matrices(module, min_width).values()
    sides = [sorted((len(weight), weight[0].numel())) for weight in hidden]

    def cost(block: int | None) -> float:
        total = 0
        for short, long in sides:
            rows = _block_size(short, block)
            total += 5 * short * rows * (4 * long + 2 * rows)
        return total

    blocks = [None, *(2**exponent for exponent in range(MAX_BLOCK_EXPONENT, 0, -1))]
    return next((block for block in blocks if cost(block) <= flops), 1)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised, and scaled to the size of Adam's steps (Liu et al. 2025, arXiv 2502.16982)."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        dtype: torch.dtype,
        block: int | None = None,
        weight_decay: float = MUON_WEIGHT_DECAY,
    ) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": 0.9, "weight_decay": weight_decay})
        self.dtype = dtype
        self.block = block

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    by_shape[parameter.shape].append(parameter)
            for parameters in by_shape.values():
                self._update(parameters, group)

    def _update(self, parameters: list[Tensor], group: Mapping[str, Any]) -> None:
        """Matrices of one shape are orthogonalised together."""
        directions = torch.stack([self._direction(parameter, group["momentum"]) for parameter in parameters])
        updates = orthogonalise(directions.flatten(2), self.block)
        adam_scale = 0.2 * max(updates.shape[1:]) ** 0.5
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        for parameter, update in zip(parameters, updates.reshape(directions.shape), strict=True):
            parameter.movedim(1, -1).add_(update, alpha=-group["lr"] * adam_scale)

    def _direction(self, parameter: Tensor, momentum: float) -> Tensor:
        """Inputs go last, which is how channels-last weights lie in memory."""
        state = self.state[parameter]
        gradient = cast(Tensor, parameter.grad)
        if not state:
            state["momentum"] = torch.zeros_like(parameter)
        average = state["momentum"].lerp_(gradient, 1 - momentum)
        return gradient.lerp(average, momentum).to(self.dtype).movedim(1, -1)


def make_optimizers(
    name: str,
    module: nn.Module,
    lr: float,
    precision: str,
    min_width: int = MUON_MIN_WIDTH,
    block: int | None = None,
    weight_decay: float = MUON_WEIGHT_DECAY,
) -> list[torch.optim.Optimizer]:
    trained = {path: parameter for path, parameter in module.named_parameters() if parameter.requires_grad}
    for_muon = hidden_matrices(module, min_width) if name == "muon" else {}
    hidden = [parameter for path, parameter in trained.items() if path in for_muon]
    rest = [parameter for path, parameter in trained.items() if path not in for_muon]
    optimizers: list[torch.optim.Optimizer] = []
    if rest:
        fused = all(parameter.is_floating_point() for parameter in rest)  # the kernel takes no complex numbers
        optimizers.append(torch.optim.Adam(rest, lr, betas=(0.9, 0.99), fused=fused))
    if hidden:
        dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
        optimizers.append(Muon(hidden, lr, dtype, block, weight_decay))
    return optimizers


def optimizer_state(optimizers: list[torch.optim.Optimizer], module: nn.Module) -> dict[str, Tensor]:
    """Every tensor that the optimizers keep, as '<parameter>/<name>'."""
    return {
        f"{path}/{name}": tensor
        for optimizer in optimizers
        for path, parameter in module.named_parameters()
        for name, tensor in optimizer.state.get(parameter, {}).items()
    }


def restore_optimizers(optimizers: list[torch.optim.Optimizer], module: nn.Module, state: Mapping[str, Tensor]) -> None:
    owners = {parameter: optimizer for optimizer in optimizers for parameter in optimizer.param_groups[0]["params"]}
    for key, tensor in state.items():
        path, name = key.split("/")
        parameter = module.get_parameter(path)
        if name == "step":
            restored = tensor.to(parameter.device)
        else:  # the fused kernel walks a parameter and its state in memory order, so their layouts must match
            restored = torch.empty_like(parameter).copy_(tensor)
        owners[parameter].state[parameter][name] = restored
