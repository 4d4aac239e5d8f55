"""`export`: a model in the form that some other program needs."""

import copy
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch

from sigmaspace.data.conditioners.base import TEXT
from sigmaspace.data.transform_codec import TransformCodec
from sigmaspace.devices import CPU, PRECISIONS, find_precision
from sigmaspace.errors import InputError, notify
from sigmaspace.exporting.diffusers_folder import write_pipeline
from sigmaspace.exporting.program_files import write_onnx, write_pt2
from sigmaspace.exporting.programs import DenoiserProgram, Program
from sigmaspace.exporting.sampler_program import SamplerProgram
from sigmaspace.files import atomic
from sigmaspace.files.outputs import Output, owned_file
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.priors import Isotropic
from sigmaspace.mixture.parts import MixturePrior
from sigmaspace.model import adapters
from sigmaspace.model.base import BaseModel
from sigmaspace.model.description import save_model
from sigmaspace.options.declaration import accepts, declared, flag_for, only
from sigmaspace.options.exporting import ExportOptions
from sigmaspace.options.sampling import ConditionOptions, JobOptions
from sigmaspace.reading.for_sampling import read_inputs
from sigmaspace.reading.inputs import inputs_of
from sigmaspace.sampling.conditioning import Conditioning
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.text.prompts import require_text_to_decode

PROGRAM_SUFFIXES = (".pt2", ".onnx")
FILE_SUFFIXES = (".safetensors", *PROGRAM_SUFFIXES, ".npz")
#: A path with one of these is meant as a file, and so is not taken for a folder's name.
PICKLE_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin")


@accepts(ExportOptions)
def export(model: BaseModel, out: str | os.PathLike[str], **options: Unpack[ExportOptions]) -> None:
    """Write a model for inference alone, in a form that suits another program.

    Args:
        model: the model to write.
        out: a `.safetensors` model file; an `.onnx` or `.pt2` program of the denoiser or of the whole sampler, which
            runs without sigmaspace; a `.npz` of the inputs with which that sampler gives some of a seed's samples;
            or else a folder for a diffusers pipeline.
    """
    path = Path(out)
    suffix = path.suffix.lower()
    with_sampler = options.get("with_sampler", False)
    precision = find_precision(options.get("precision", "float32"), CPU, model.codec.shape)
    _require_denoiser(model)
    _check_destination(path, precision)
    if with_sampler:
        _check_sampler_options(suffix, options)
    else:
        _check_denoiser_options(model, suffix, options)
    require_text_to_decode(model, options)

    overwrite = options.get("overwrite", False)
    inputs = inputs_of(ExportOptions, options, model)
    if suffix not in FILE_SUFFIXES:
        _export_pipeline(model, precision, Output(path, overwrite, inputs, is_folder=True))
    else:
        with owned_file(path, overwrite, inputs):
            if suffix == ".safetensors":
                _export_model_file(model, precision, path)
            elif suffix == ".npz":
                _export_sampler_inputs(model, precision, path, options)
            elif suffix == ".pt2":
                write_pt2(_program(model, precision, options), path)
            else:
                write_onnx(_program(model, precision, options), path, overwrite, inputs)

    if model.guidance is not None and suffix != ".safetensors" and not with_sampler:
        notify("The model's default guidance is not part of this export. --with-sampler keeps it.")


def _export_model_file(model: BaseModel, precision: str, path: Path) -> None:
    model = _copy_for_inference(model)
    _finalise_weights(model, precision)
    save_model(model, path)


def _export_pipeline(model: BaseModel, precision: str, output: Output) -> None:
    if model.pretrained:
        raise InputError(
            "A model of latents or captions cannot become a diffusers pipeline. Export an .onnx or a .pt2."
        )
    codec = model.codec
    is_transformed = isinstance(codec, TransformCodec)
    if not is_transformed and isinstance(model.prior, MixturePrior):
        raise InputError("diffusers has no place for a mixture. Train with --net diffusers --paper, or export a .pt2.")
    if is_transformed or not isinstance(model.prior, Isotropic):
        raise InputError("diffusers has no place for a codec or a prior of your own. Export a .safetensors file.")
    model = _copy_for_inference(model)
    _finalise_weights(model, precision)
    write_pipeline(_require_denoiser(model), codec, output)


def _export_sampler_inputs(model: BaseModel, precision: str, path: Path, options: ExportOptions) -> None:
    job = _sampling_job(model, precision, options)
    job.require_every_condition()
    arrays: dict[str, Any] = SamplerProgram(job).inputs_and_samples()
    with atomic(path) as file:
        np.savez(file, **arrays)


def _program(model: BaseModel, precision: str, options: ExportOptions) -> Program:
    if not options.get("with_sampler"):
        model = _copy_for_inference(model)
        _finalise_weights(model, precision)
        return DenoiserProgram(model)
    # A program takes its conditions as inputs. Its job needs only a stand-in prompt, without which it cannot be guided.
    stand_ins = {}
    if TEXT in model.conditioners:
        stand_ins[TEXT] = np.array(["a prompt"], object)
    job = _sampling_job(model, precision, options, stand_ins)
    if torch.__version__ < "2.13":
        notify(f"A sampler's export may fail in torch {torch.__version__}. If it does, upgrade to 2.13.")
    return SamplerProgram(job)


def _sampling_job(
    model: BaseModel, precision: str, options: ExportOptions, stand_ins: dict[str, np.ndarray] | None = None
) -> SamplingJob:
    """Return a job on copies of the model and of any guide, whose weights have this precision."""
    model = _copy_for_inference(model)
    job_options: JobOptions = {**only(JobOptions, options), "precision": "float32", "compile": False}
    guide = job_options.get("guide")
    if isinstance(guide, BaseModel):
        job_options["guide"] = _copy_for_inference(guide)
    conditioning = None
    if stand_ins is not None:
        conditioning = Conditioning(model, stand_ins)
    # A tuned sampler is found by the weights, so the job is made before they change.
    job = SamplingJob(model, options.get("n"), conditioning, **read_inputs(model, job_options, stand_ins))
    _finalise_weights(model, precision)
    if job.guidance.guide:
        _finalise_weights(job.guidance.guide, precision)
    return job


def _copy_for_inference(model: BaseModel) -> BaseModel:
    """Return a frozen copy on the CPU, whose weights are in the usual order in memory."""
    model = copy.deepcopy(model).to(CPU).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
    return model


def _finalise_weights(model: BaseModel, precision: str) -> None:
    """Merge any adapters into the network, and give it the precision."""
    adapters.merge(model)
    _require_denoiser(model).network.to(PRECISIONS[precision])


def _require_denoiser(model: BaseModel) -> Denoiser:
    if not isinstance(model.denoiser, Denoiser):
        raise InputError(f"Only a sigmaspace.Denoiser can be exported, not a {type(model.denoiser).__name__}.")
    return model.denoiser


def _check_destination(path: Path, precision: str) -> None:
    suffix = path.suffix.lower()
    if suffix not in FILE_SUFFIXES and (path.is_file() or suffix in PICKLE_SUFFIXES):
        raise InputError(f"{path} cannot be exported to. Give --out a .safetensors, .onnx or .pt2 file, or a folder.")
    if suffix in FILE_SUFFIXES and path.is_dir():
        raise InputError(f"{path} is a folder, and this export is a file. Choose another path with --out.")
    if suffix == ".onnx" and precision == "bfloat16":
        raise InputError("ONNX Runtime has no bfloat16 on a CPU. Pass --precision float16, or export a .pt2 file.")


def _check_denoiser_options(model: BaseModel, suffix: str, options: ExportOptions) -> None:
    if suffix == ".npz":
        raise InputError("A .npz file holds the inputs of an exported sampler. Add --with-sampler.")
    unused = _given_flags(options, ["n", *declared(JobOptions)])
    if unused:
        raise InputError(f"Only an export of the sampler has a use for {unused}. Add --with-sampler.")
    if not model.can("denoising") and suffix != ".safetensors":
        raise InputError(
            "This model is distilled, so it has no denoiser to export. "
            "Export an .onnx or .pt2 file with --with-sampler, or a .safetensors file."
        )


def _check_sampler_options(suffix: str, options: ExportOptions) -> None:
    if suffix == ".npz":
        return
    if suffix not in PROGRAM_SUFFIXES:
        raise InputError("Only an .onnx or .pt2 file can hold the sampler. Change --out, or remove --with-sampler.")
    unused = _given_flags(options, ["n", "seed", "first", *declared(ConditionOptions)])
    if unused:
        raise InputError(
            f"An exported sampler takes its noise and its conditions as inputs, so it has no use for {unused}. "
            "To write such inputs, give --out a .npz file."
        )


def _given_flags(options: ExportOptions, names: Iterable[str]) -> str:
    """List the flags of those of the named options that were given. Every export has a use for `precision`."""
    declarations = declared(ExportOptions)
    flags = []
    for name in names:
        if name in options and name != "precision":
            own_flags = declarations[name].flags or [flag_for(name)]
            flags.append(own_flags[0])
    return ", ".join(flags)
