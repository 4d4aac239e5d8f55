"""`export`: a model in the form that some other program needs."""

import copy
import json
import os
from pathlib import Path
from typing import Any, Unpack

import torch
from torch import Tensor, nn

from sigmaspace.closed_form.parts import MixturePrior
from sigmaspace.core.description import describe_codec
from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners.base import UNNAMED
from sigmaspace.devices import CPU, PRECISIONS, find_precision
from sigmaspace.errors import InputError, notify
from sigmaspace.files import atomic, refuse_existing
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.priors import Isotropic
from sigmaspace.models.diffusers_folder import write_pipeline
from sigmaspace.models.model import Model
from sigmaspace.options.common import ExportOptions
from sigmaspace.options.declaration import accepts, with_defaults
from sigmaspace.registry import describe


@accepts(ExportOptions)
def export(model: Model, out: str | os.PathLike[str], **options: Unpack[ExportOptions]) -> None:
    """Write a model for inference alone, in a form that suits another program.

    Args:
        model: the model to write.
        out: a `.safetensors` model file; a `.pt2` program of the denoiser, which `torch.export.load`
            runs without sigmaspace; or else a folder for a diffusers pipeline.
    """
    options = with_defaults(ExportOptions, options)
    precision, overwrite = options["precision"], options["overwrite"]
    if not isinstance(model.denoiser, Denoiser):
        raise InputError(f"Only a sigmaspace.Denoiser can be exported, not a {type(model.denoiser).__name__}.")
    path = Path(out)
    if path.suffix.lower() in (".safetensors", ".pt2"):
        refuse_existing(path, overwrite, model.training_data)
    if path.suffix.lower() != ".safetensors":
        model.require_denoiser("Any export but a .safetensors file")
    plain: Any = copy.deepcopy(model).to(CPU).eval().requires_grad_(False)
    plain.denoiser.network.to(PRECISIONS[find_precision(precision, CPU, model.codec.shape)])
    for parameter in plain.parameters():
        parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
    if path.suffix.lower() == ".safetensors":
        plain.save(path, overwrite=True)
    elif path.suffix.lower() == ".pt2":
        _write_program(plain, path)
    elif path.is_file() or path.suffix.lower() in (".pt", ".pth", ".onnx", ".ckpt", ".bin"):
        raise InputError(f"{path} is not a .safetensors file, a .pt2 file or a folder, which are what can be exported.")
    elif isinstance(model.codec, Codec) and isinstance(model.prior, MixturePrior):
        raise InputError("diffusers has no place for a mixture. Train with --net diffusers --paper, or export a .pt2.")
    elif not isinstance(model.codec, Codec) or not isinstance(model.prior, Isotropic):
        raise InputError("diffusers has no place for a codec or a prior of your own. Export a .safetensors file.")
    else:
        write_pipeline(plain.denoiser, model.codec, path, overwrite)
    if model.guidance is not None and path.suffix.lower() != ".safetensors":
        notify("The model's default guidance is not part of this export. Only a .safetensors file keeps it.")


class Program(nn.Module):
    """D(x, sigma, ...), with each of the model's conditions in turn.

    Arrays and images are in the user's units. Any other condition is as its conditioner encodes it.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.denoiser, self.conditioners = model.denoiser, model.conditioners

    def forward(self, x: Tensor, sigma: Tensor, *conditions: Any) -> Tensor:
        named, encoded = zip(self.conditioners.from_data, conditions, strict=True), {}
        for name, values in named:
            encoded[name] = self.conditioners[name].encode(values) if self.conditioners[name].format else values
        return self.denoiser(x, sigma, **self.conditioners.arguments(encoded, x.shape[0], x.device))


def _starts_hidden(model: Model) -> bool:
    """At the noise level that hides the data, a mixture prior is the isotropic one, which needs no tensors."""
    return isinstance(model.prior, MixturePrior) and model.prior.is_hidden(model.sampler.sigma_max)


def _write_program(model: Model, path: Path) -> None:
    inputs = {"x": torch.zeros(2, *model.codec.shape), "sigma": torch.ones(2)}
    for name in model.conditioners.from_data:
        format, null = model.conditioners[name].format, model.conditioners[name].null()
        example = torch.zeros(2, *format.data_shape) if format else torch.stack([null, null])
        inputs["given" if name == UNNAMED else name] = example
    program, arguments = Program(model), tuple(inputs.values())
    program(*arguments)  # fills any cached table with real values, which tracing would not
    shapes: Any = torch.export.ShapesCollection()
    for tensor in arguments:
        shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
    try:
        exported = torch.export.export(program, arguments, dynamic_shapes=shapes, strict=False)
    except Exception as error:  # the tracer has many ways to fail on a network or a schedule of one's own
        raise InputError(f"torch.export cannot trace this model: {str(error).splitlines()[0]}") from error
    exported._example_inputs = None  # they would be pickled
    facts = {
        "inputs": list(inputs),
        "codec": describe_codec(getattr(model.codec, "latent", model.codec))["options"],
        **({} if isinstance(model.codec, Codec) else {"transform": describe(model.codec)}),
        "prior": describe(Isotropic(model.sigma_data) if _starts_hidden(model) else model.prior),
        "classes": model.classes.names,
        "sigma_data": model.sigma_data,
        "sigmas": model.sampler.sigmas.tolist(),
    }
    with atomic(path) as file:
        torch.export.save(exported, file, extra_files={"sigmaspace.json": json.dumps(facts)})
