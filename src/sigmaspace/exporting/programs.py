"""What a `.pt2` or `.onnx` file computes. The simplest such program is the denoiser alone."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from sigmaspace.data.conditioners import Conditioner
from sigmaspace.data.conditioners.base import UNNAMED
from sigmaspace.data.transform_codec import TransformCodec
from sigmaspace.exporting.program_inputs import ConditionInput, denoiser_input
from sigmaspace.exporting.tracing import TRACED_BATCH, trace
from sigmaspace.maths.denoiser import Condition
from sigmaspace.model.base import BaseModel
from sigmaspace.model.description import describe_codec
from sigmaspace.registry import describe

#: The names of the inputs and outputs that are not conditions.
RESERVED_NAMES = ("x", "sigma", "denoised", "noise", "extra_noise", "samples")


class Program(nn.Module):
    """A function of tensors that can be traced. Its last inputs are the model's conditions, each in turn.

    Attributes:
        conditions: the form in which it takes each condition, by the condition's name.
        inputs: an example of each input, by name.
        output: the name of the output.
    """

    inputs: dict[str, Tensor]
    output: str

    def __init__(self, model: BaseModel, input_for: Callable[[Conditioner], ConditionInput]) -> None:
        super().__init__()
        self.model = model
        self.conditions = {name: input_for(model.conditioners[name]) for name in model.conditioners.from_data}

    def traced(self) -> ExportedProgram:
        raise NotImplementedError

    def facts(self) -> dict[str, Any]:
        """Return, as JSON, what another program needs to know in order to use this one."""
        model = self.model
        facts: dict[str, Any] = {"inputs": list(self.inputs)}
        if isinstance(model.codec, TransformCodec):
            facts["codec"] = describe_codec(model.codec.latent)["options"]
            facts["transform"] = describe(model.codec)
        else:
            facts["codec"] = describe_codec(model.codec)["options"]
        return facts | {
            "prior": describe(model.prior.at_level(model.sampler.sigma_max)),
            "classes": model.classes.names,
            "sigma_data": model.sigma_data,
            "sigmas": model.sampler.sigmas.tolist(),
        }

    def example_conditions(self) -> dict[str, Tensor]:
        """Return a batch of each condition, by the name of its input."""
        examples = {input_name(name): form.example() for name, form in self.conditions.items()}
        return {name: torch.stack([example] * TRACED_BATCH) for name, example in examples.items()}

    def denoiser_arguments(self, given: Sequence[Tensor], like: Tensor) -> Condition:
        """Turn the inputs that are conditions into the denoiser's keyword arguments."""
        encoded = {}
        for (name, form), values in zip(self.conditions.items(), given, strict=True):
            encoded[name] = form.encode(values)
        return self.model.conditioners.arguments(encoded, like.shape[0], like.device)


def input_name(condition: str) -> str:
    if condition == UNNAMED:
        return "given"
    if condition in RESERVED_NAMES:
        return f"given_{condition}"
    return condition


class DenoiserProgram(Program):
    """D(x, sigma, ...), in the model's space."""

    output = "denoised"

    def __init__(self, model: BaseModel) -> None:
        super().__init__(model, denoiser_input)
        self.inputs = {
            "x": torch.zeros(TRACED_BATCH, *model.codec.shape),
            "sigma": torch.ones(TRACED_BATCH),
            **self.example_conditions(),
        }

    def forward(self, x: Tensor, sigma: Tensor, *conditions: Tensor) -> Tensor:
        return self.model.denoiser(x, sigma, **self.denoiser_arguments(conditions, x))

    def traced(self) -> ExportedProgram:
        self(*self.inputs.values())  # fills any cached table with real values, which tracing would not
        return trace(self, list(self.inputs.values()))
