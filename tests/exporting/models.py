"""Small models to export, and running what was exported."""

import json

import onnxruntime
import pytest
import torch
from exact import seeded
from runs import train

MLP = "mlp:width=16,blocks=1"

traces_a_loop = pytest.mark.skipif(torch.__version__ < "2.13", reason="Exporting a loop is tested from torch 2.13.")


def roused(model):
    """A few steps leave a network's last layers near zero, which would hide the rest of it."""
    generator = seeded()
    for parameter in model.denoiser.network.parameters():
        parameter.data += 0.03 * torch.randn(parameter.shape, generator=generator)
    return model


def small(data, folder, **options):
    return roused(train(data, folder / "run", **{"steps": 2, "batch": 8, "net": MLP, "snapshots": 0} | options))


def opened(path):
    """The program as a function of named arrays, and its facts."""
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        facts = session.get_modelmeta().custom_metadata_map["sigmaspace.json"]
        return lambda inputs: session.run(None, inputs)[0], json.loads(facts)
    module = torch.export.load(path, extra_files=(extra := {"sigmaspace.json": ""})).module()
    return lambda inputs: module(*map(torch.tensor, inputs.values())).numpy(), json.loads(extra["sigmaspace.json"])
