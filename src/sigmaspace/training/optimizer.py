"""The optimizer of a plan: Muon for the hidden matrices, and fused Adam for the rest."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from sigmaspace.errors import notify
from sigmaspace.networks.hidden_matrices import hidden_matrices
from sigmaspace.training.muon import muon_update
from sigmaspace.training.plan import Plan, learning_rate_factor

MAX_GRADIENT_NORM = 1.0
ADAM_BETAS = (0.9, 0.99)
#: A loop that outlasts its planned steps goes on at this share of the peak learning rate.
OVERTIME_FACTOR = 0.1

Group = dict[str, Any]


class Optimizer(torch.optim.Optimizer):
    """It has a group of parameters for each `algorithm`, whose `lr` is the peak learning rate.

    `step` clips the gradient, and updates at the rate that is due. A `Trainer` calls `clip` and `update` itself, since
    its schedule may follow the clock.
    """

    def __init__(self, module: nn.Module, plan: Plan) -> None:
        trained = {path: parameter for path, parameter in module.named_parameters() if parameter.requires_grad}
        hidden = hidden_matrices(module, plan.muon_min_width) if plan.optimizer == "muon" else {}
        for_muon = [parameter for path, parameter in trained.items() if path in hidden]
        for_adam = [parameter for path, parameter in trained.items() if path not in hidden]
        groups: list[Group] = []
        if for_adam:
            fused = all(parameter.is_floating_point() for parameter in for_adam)  # the kernel takes no complex numbers
            groups.append({"algorithm": "adam", "params": for_adam, "fused": fused})
        if for_muon:
            settings = {"weight_decay": plan.muon_weight_decay, "block": plan.muon_block, "precision": plan.precision}
            groups.append({"algorithm": "muon", "params": for_muon, "lr": plan.muon_lr_factor * plan.lr, **settings})
        # The counts are kept in the groups, so that `state_dict` has them. A group that a user adds gets Adam.
        defaults = {"lr": plan.lr, "steps_taken": 0, "steps_planned": plan.steps, "algorithm": "adam", "fused": False}
        defaults["max_norm"] = MAX_GRADIENT_NORM
        super().__init__(groups, defaults)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure:
            with torch.enable_grad():
                loss = closure()
        self.clip()
        self.update(self._scheduled_factor())
        return loss

    def _scheduled_factor(self) -> float:
        """A warm-up, and then a decay to zero if the count of steps is known."""
        taken = self.param_groups[0]["steps_taken"]
        planned = self.param_groups[0]["steps_planned"]
        if planned is None:
            return learning_rate_factor(taken, progress=0.0)
        if taken < planned:
            return learning_rate_factor(taken, taken / planned)
        if taken == planned:
            notify(
                f"The optimizer has taken the {planned:,} steps that were planned, and goes on at a low learning rate. "
                "Pass the whole count as `steps`."
            )
        return OVERTIME_FACTOR

    def clip(self) -> Tensor:
        """Limit the norm of the gradient, and return what it was."""
        parameters = [parameter for group in self.param_groups for parameter in group["params"]]
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=parameters[0].is_cpu or None)
        if not norm.is_cpu or norm > self.defaults["max_norm"]:  # asking an accelerator would wait for it
            nn.utils.clip_grads_with_norm_(parameters, self.defaults["max_norm"], norm)
        return norm

    @torch.no_grad()
    def update(self, lr_factor: float) -> None:
        """Move each parameter that has a gradient, at this multiple of its group's `lr`."""
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            algorithm = self._muon if group["algorithm"] == "muon" else self._adam
            algorithm(parameters, group["lr"] * lr_factor, group)
            group["steps_taken"] += 1

    def _adam(self, parameters: list[Tensor], lr: float, group: Group) -> None:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = torch.zeros((), device=parameter.device if group["fused"] else "cpu")
                state["exp_avg"] = torch.zeros_like(parameter)
                state["exp_avg_sq"] = torch.zeros_like(parameter)
        adam(
            parameters,
            grads=[parameter.grad for parameter in parameters],  # type: ignore[misc]
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=group["fused"],
            has_complex=not group["fused"],
            amsgrad=False,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            lr=lr,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )

    def _muon(self, parameters: list[Tensor], lr: float, group: Group) -> None:
        dtype = torch.bfloat16 if group["precision"] == "bfloat16" else torch.float32
        by_shape = defaultdict(list)
        for parameter in parameters:
            by_shape[parameter.shape].append(parameter)
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        for alike in by_shape.values():
            momenta = [self.state[parameter]["momentum"] for parameter in alike]
            muon_update(alike, momenta, lr, group["weight_decay"], dtype, group["block"])

    @property
    def state_bytes(self) -> int:
        """The size of its state once it has stepped. Adam keeps two moments, and Muon one."""
        moments = {"adam": 2, "muon": 1}
        return sum(
            moments[group["algorithm"]] * parameter.nbytes
            for group in self.param_groups
            for parameter in group["params"]
        )

    def named_state(self, module: nn.Module) -> dict[str, Tensor]:
        """Every tensor that it keeps, as '<parameter>/<name>'."""
        return {
            f"{path}/{name}": tensor
            for path, parameter in module.named_parameters()
            for name, tensor in self.state.get(parameter, {}).items()
        }

    def load_named_state(self, module: nn.Module, state: Mapping[str, Tensor]) -> None:
        for key, tensor in state.items():
            path, name = key.split("/")
            self._restore(module.get_parameter(path), name, tensor)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for parameter, state in self.state.items():
            for name, tensor in state.items():
                self._restore(parameter, name, tensor)

    def _restore(self, parameter: Tensor, name: str, tensor: Tensor) -> None:
        if name == "step":
            restored = tensor.to(parameter.device, copy=True)
        else:  # the fused kernel walks a parameter and its state in memory order, so their layouts must match
            restored = torch.empty_like(parameter).copy_(tensor)
        self.state[parameter][name] = restored
