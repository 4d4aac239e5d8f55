"""How closely exported samplers agree with ours, in an environment that has only ONNX Runtime and NumPy."""

import copy
import subprocess
import sys
import time
import venv

import numpy as np

import sigmaspace as ss
from bench.data import fashion
from bench.page import SCRATCH, Row
from sigmaspace.data.transform_codec import data_codec_of, with_data_codec

FOLDER, SAMPLES = SCRATCH / "exporting", 64
PYTHON = FOLDER / "venv" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
WITHOUT_TORCH = """
import importlib.util, sys, numpy, onnxruntime
assert not importlib.util.find_spec("torch")
session, saved = onnxruntime.InferenceSession(sys.argv[1]), numpy.load(sys.argv[2])
numpy.save(sys.argv[3], session.run(None, {one.name: saved[one.name] for one in session.get_inputs()})[0])
"""


def trained(name: str, data: object, **options: object) -> ss.Model:
    return ss.train(data, FOLDER / name, **{"steps": 200, "batch": 32, "device": "cpu", "quiet": True} | options)


def unrounded(model: ss.Model) -> ss.Model:
    """The same sampler, whose pictures are floats from 0 to 255."""
    model = copy.deepcopy(model)
    in_floats = data_codec_of(model.codec).changed(dtype="float64", step=2.0**-30)
    model.codec = with_data_codec(model.codec, in_floats)
    return model


def compared(title: str, model: ss.Model, given: dict | None = None, count: int = SAMPLES, **options: object) -> Row:
    program, inputs, outputs = (FOLDER / name for name in ("sampler.onnx", "inputs.npz", "samples.npy"))
    start = time.perf_counter()
    ss.export(model, program, with_sampler=True, overwrite=True, **options)
    seconds = time.perf_counter() - start
    ss.export(model, inputs, with_sampler=True, overwrite=True, n=count, **options, **given or {})
    subprocess.run([PYTHON, "-I", "-c", WITHOUT_TORCH, program, inputs, outputs], check=True)
    theirs, ours = np.load(outputs), model.sample(count, precision="float32", seed=0, **options, **given or {}).numpy()
    errors, span = np.abs(theirs.astype(float) - ours), float(ours.max()) - float(ours.min())
    return {
        "Model and sampler": title,
        "Largest difference": f"{errors.max():.2g}",
        "As a share of the samples' range": f"{errors.max() / span:.1e}",
        "Integers that differ": f"{np.count_nonzero(errors)} of {errors.size:,}" if ours.dtype.kind == "u" else "",
        "Seconds to export": f"{seconds:.0f}",
        "MB": f"{program.stat().st_size / 1e6:.1f}",
    }


def measure() -> list[Row]:
    if not PYTHON.parent.exists():
        venv.create(PYTHON.parents[1], with_pip=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", "onnxruntime", "numpy"], check=True)
    images = fashion()[0][:4000]
    default = trained("default", images, labels=(images.mean((1, 2)) // 64).astype(int))
    student = ss.distill(FOLDER / "default", out=FOLDER / "student", steps=10, batch=16, device="cpu", quiet=True)
    dit = trained("dit", images, net="dit:width=64,blocks=2", paper=True)
    rows, sums = images[:, 14] / 255, images[:, 14].sum(1, keepdims=True) / 255
    vectors = trained("vectors", rows, condition=sums)
    return [
        compared("The defaults, with classes, as 8-bit pictures", default),
        compared("The same, not rounded", unrounded(default)),
        compared("Distilled, not rounded", unrounded(student)),
        compared("A DiT with EDM's recipe and churn, not rounded", unrounded(dit), steps=10, s_churn=5),
        compared(
            "Vectors from 0 to 1 with a condition, guidance 2", vectors, {"condition": sums[:SAMPLES]}, guidance=2
        ),
    ]
