"""`export`: a model in the form that some other program needs."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch

from sigmaspace.api.model import Model
from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners.base import TEXT
from sigmaspace.devices import CPU, PRECISIONS, find_precision
from sigmaspace.errors import InputError, notify
from sigmaspace.exporting.diffusers_folder import write_pipeline
from sigmaspace.exporting.program_files import write_onnx, write_pt2
from sigmaspace.exporting.programs import DenoiserProgram, Program, SamplerProgram
from sigmaspace.files import atomic
from sigmaspace.files.outputs import Output, owned_file
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.priors import Isotropic
from sigmaspace.mixture.parts import MixturePrior
from sigmaspace.model import adapters
from sigmaspace.options.declaration import accepts, declared, flag_for, only
from sigmaspace.options.exporting import ExportOptions
from sigmaspace.options.inputs import inputs_of
from sigmaspace.options.sampling import ConditionOptions, JobOptions
from sigmaspace.sampling.conditioning import Conditioning
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.text.prompts import require_text_to_decode

PROGRAMS = (".pt2", ".onnx")
FILES = (".safetensors", *PROGRAMS, ".npz")


@accepts(ExportOptions)
def export(model: Model, out: str | os.PathLike[str], **options: Unpack[ExportOptions]) -> None:
    """Write a model for inference alone, in a form that suits another program.

    Args:
        model: the model to write.
        out: a `.safetensors` model file; an `.onnx` or `.pt2` program of the denoiser or of the whole sampler, which
            runs without sigmaspace; a `.npz` of the inputs with which that sampler gives some of a seed's samples;
            or else a folder for a diffusers pipeline.
    """
    path, overwrite = Path(out), options.get("overwrite", False)
    ending, precision = path.suffix.lower(), find_precision(options.get("precision", "float32"), CPU, model.codec.shape)
    _require_exportable(model, path, precision, options)
    require_text_to_decode(model, options)
    inputs = inputs_of(ExportOptions, options, model)
    if ending in FILES:
        with owned_file(path, overwrite, inputs):
            _write_file(model, path, precision, options, inputs)
    else:
        codec = _pipeline_codec(model)
        plain = _on_the_cpu(model)
        _prepare_weights(plain, precision)
        write_pipeline(plain.denoiser, codec, Output(path, overwrite, inputs, is_folder=True))
    if model.guidance is not None and ending != ".safetensors" and not options.get("with_sampler"):
        notify("The model's default guidance is not part of this export. --with-sampler keeps it.")


def _write_file(model: Model, path: Path, precision: str, options: Mapping[str, Any], inputs: list[Path]) -> None:
    plain, ending = _on_the_cpu(model), path.suffix.lower()
    # A tuned sampler is found by the weights, so the job is made before they change.
    job = _job(plain, options, ending == ".npz") if options.get("with_sampler") else None
    for one in filter(None, [plain, job.guiding.guide if job else None]):
        _prepare_weights(one, precision)
    if ending == ".safetensors":
        plain.save(path, overwrite=True)
    elif ending in PROGRAMS:
        if job and torch.__version__ < "2.13":
            notify(f"A sampler's export may fail in torch {torch.__version__}. If it does, upgrade to 2.13.")
        program: Program = SamplerProgram(job) if job else DenoiserProgram(plain)
        if ending == ".pt2":
            write_pt2(program, path)
        else:
            write_onnx(program, path, options.get("overwrite", False), inputs)
    elif job:
        job.require_every_condition()
        arrays: dict[str, Any] = SamplerProgram(job).inputs_and_samples()
        with atomic(path) as file:
            np.savez(file, **arrays)


def _prepare_weights(model: Any, precision: str) -> None:
    adapters.merge(model)
    model.denoiser.network.to(PRECISIONS[precision])


def _pipeline_codec(model: Model) -> Codec:
    """The model's codec, unless it has a part for which diffusers has no place."""
    if model.pretrained:
        raise InputError(
            "A model of latents or captions cannot become a diffusers pipeline. Export an .onnx or a .pt2."
        )
    if isinstance(model.codec, Codec) and isinstance(model.prior, MixturePrior):
        raise InputError("diffusers has no place for a mixture. Train with --net diffusers --paper, or export a .pt2.")
    if not isinstance(model.codec, Codec) or not isinstance(model.prior, Isotropic):
        raise InputError("diffusers has no place for a codec or a prior of your own. Export a .safetensors file.")
    return model.codec


def _require_exportable(model: Model, path: Path, precision: str, options: Mapping[str, Any]) -> None:
    ending = path.suffix.lower()
    if not isinstance(model.denoiser, Denoiser):
        raise InputError(f"Only a sigmaspace.Denoiser can be exported, not a {type(model.denoiser).__name__}.")
    if ending not in FILES and (path.is_file() or ending in (".pt", ".pth", ".ckpt", ".bin")):
        raise InputError(f"{path} cannot be exported to. Give --out a .safetensors, .onnx or .pt2 file, or a folder.")
    if ending in FILES and path.is_dir():
        raise InputError(f"{path} is a folder, and this export is a file. Choose another path with --out.")
    if ending == ".onnx" and precision == "bfloat16":
        raise InputError("ONNX Runtime has no bfloat16 on a CPU. Pass --precision float16, or export a .pt2 file.")
    if not options.get("with_sampler"):
        if ending == ".npz":
            raise InputError("A .npz file holds the inputs of an exported sampler. Add --with-sampler.")
        if idle := _flags(options, ["n", *declared(JobOptions)]):
            raise InputError(f"Only an export of the sampler has a use for {idle}. Add --with-sampler.")
        if not model.can("denoising") and ending != ".safetensors":
            raise InputError(
                "This model is distilled, so it has no denoiser to export. "
                "Export an .onnx or .pt2 file with --with-sampler, or a .safetensors file."
            )
    elif ending not in (*PROGRAMS, ".npz"):
        raise InputError("Only an .onnx or .pt2 file can hold the sampler. Change --out, or remove --with-sampler.")
    elif ending in PROGRAMS and (idle := _flags(options, ["n", "seed", "first", *declared(ConditionOptions)])):
        raise InputError(
            f"An exported sampler takes its noise and its conditions as inputs, so it has no use for {idle}. "
            "To write such inputs, give --out a .npz file."
        )


def _flags(options: Mapping[str, Any], names: list[str]) -> str:
    """The flags of those of the named options that were given."""
    known = declared(ExportOptions)
    given = [known[name] for name in names if name in options and name != "precision"]
    return ", ".join(one.flags[0] if one.flags else flag_for(one.name) for one in given)


def _on_the_cpu(model: Any) -> Any:
    """A copy for inference."""
    plain = copy.deepcopy(model).to(CPU).eval().requires_grad_(False)
    for parameter in plain.parameters():
        parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
    return plain


def _job(model: Model, options: Mapping[str, Any], has_conditions: bool) -> SamplingJob:
    """A program takes its conditions as inputs, so its job needs only a stand-in, which lets it be guided."""
    chosen: JobOptions = {**only(JobOptions, options), "precision": "float32", "compile": False}
    if isinstance(guide := chosen.get("guide"), Model):
        chosen["guide"] = _on_the_cpu(guide)
    stand_in = Conditioning(model, {TEXT: np.array(["a prompt"], object)} if TEXT in model.conditioners else {})
    return SamplingJob(model, options.get("n"), None if has_conditions else stand_in, **chosen)
