"""`export`: a model in the form that some other program needs."""

import copy
import json
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sigmaspace.devices import PRECISIONS, find_precision
from sigmaspace.errors import InputError
from sigmaspace.files import atomic, refuse_existing
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.models.diffusers_folder import write_pipeline
from sigmaspace.models.model import Model


def export(model: Model, out: str | os.PathLike[str], *, precision: str = "float32", overwrite: bool = False) -> None:
    """Write a `.safetensors` model file, a `.pt2` program of the denoiser, or else a diffusers folder.

    The program is `torch.export`'s, and runs without sigmaspace. `precision` is that of the network's weights.
    In a folder, `overwrite` replaces only the files of an earlier export.
    """
    if not isinstance(model.denoiser, Denoiser):
        raise InputError(f"Only a sigmaspace.Denoiser can be exported, not a {type(model.denoiser).__name__}.")
    path, cpu = Path(out), torch.device("cpu")
    if path.suffix.lower() in (".safetensors", ".pt2"):
        refuse_existing(path, overwrite, model.training_data)
    plain: Any = copy.deepcopy(model).to(cpu).eval().requires_grad_(False)
    plain.denoiser.network.to(PRECISIONS[find_precision(precision, cpu, model.codec.shape)])
    for parameter in plain.parameters():
        parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
    if path.suffix.lower() == ".safetensors":
        plain.save(path, overwrite=True)
    elif path.suffix.lower() == ".pt2":
        _write_program(plain, path)
    elif path.is_file() or path.suffix.lower() in (".pt", ".pth", ".onnx", ".ckpt", ".bin"):
        raise InputError(f"{path} is not a .safetensors file, a .pt2 file or a folder, which are what can be exported.")
    else:
        write_pipeline(plain.denoiser, model.codec, path, overwrite)


class Program(nn.Module):
    """D(x, sigma), and then the labels and what is given, for a model that takes them."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.denoiser, self.classes, self.given = model.denoiser, model.classes, model.given

    def forward(self, x: Tensor, sigma: Tensor, *rest: Tensor) -> Tensor:
        condition = {"label": rest[0]} if self.classes else {}
        return self.denoiser(x, sigma, **condition, **(self.given.condition(rest[-1]) if self.given else {}))


def _write_program(model: Model, path: Path) -> None:
    inputs = {"x": torch.zeros(2, *model.codec.shape), "sigma": torch.ones(2)}
    if model.classes:
        inputs["label"] = torch.zeros(2, dtype=torch.long)
    if model.given:
        inputs["given"] = torch.zeros(2, *model.given.codec.data_shape)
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
        "codec": vars(model.codec),
        "classes": model.classes.names,
        "sigma_data": model.sigma_data,
        "sigmas": model.sampler.sigmas.tolist(),
    }
    with atomic(path) as file:
        torch.export.save(exported, file, extra_files={"sigmaspace.json": json.dumps(facts)})
