"""Exports of the whole sampler."""

import copy
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from checkpoints import checkpoint
from encoders import save_autoencoder, save_text_encoder
from exporting.models import opened, roused, small, traces_a_loop
from runs import VECTORS
from tokenizers import Tokenizer
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.exporting.sampler_program import SamplerProgram

WITHOUT_TORCH = """
import sys
sys.modules["torch"] = sys.modules["sigmaspace"] = None
import numpy, onnxruntime
session, saved = onnxruntime.InferenceSession("model.onnx"), numpy.load("inputs.npz")
print(session.run(None, {one.name: saved[one.name] for one in session.get_inputs()})[0].tolist())
"""


def exported_samples(model, path, given=None, **options):
    """What the exported sampler makes of seeds 3 to 7, and its facts."""
    ss.export(model, path, with_sampler=True, **options)
    ss.export(model, path.with_suffix(".npz"), with_sampler=True, n=5, seed=3, **options, **given or {})
    (program, facts), saved = opened(path), np.load(path.with_suffix(".npz"))
    samples = program({name: saved[name] for name in facts["inputs"]})
    alone = program({name: saved[name][:1] for name in facts["inputs"]})
    assert_close(alone, samples[:1], rtol=0, atol=1e-4 if samples.dtype.kind == "f" else 1, equal_nan=True)
    return samples, facts


def assert_exports(model, path, given=None, within=1e-4, **options):
    samples, facts = exported_samples(model, path, given, **options)
    expected = model.sample(5, seed=3, **options | {"precision": "float32"}, **given or {})
    assert_close(samples, expected.numpy(), rtol=0, atol=within)
    return facts


@pytest.mark.slow
@traces_a_loop
def test_the_default_model_gives_our_samples_without_torch(trained, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("export", trained, "--out", "model.onnx", "--with-sampler") == "Wrote model.onnx.\n"
    run("export", trained, "--out", "inputs.npz", "--with-sampler", "-n", 7, "--seed", 11)
    ran = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], capture_output=True, check=True)
    expected = ss.load(trained, device="cpu").sample(7, seed=11, precision="float32")
    errors = (torch.tensor(json.loads(ran.stdout)) - expected).abs()
    assert (errors.max() <= 1, errors.sum() <= 2, ran.stderr) == (True, True, b"")  # a value may round the other way
    assert_close(np.load("inputs.npz")["samples"], expected.numpy())
    content = (tmp_path / "model.onnx").read_bytes()
    assert len(content) < 1.3 * (trained / "model.safetensors").stat().st_size
    assert ss.__path__[0].encode() not in content


@pytest.mark.slow
@traces_a_loop
def test_guidance_in_an_interval_on_a_class_and_a_vector(tmp_path, monkeypatch):
    trace = SamplerProgram.traced
    traces = []

    def traced_once(program):  # tracing is most of the work, and is the same for both formats
        if not traces:
            traces.append(trace(program))
        return traces[0]

    monkeypatch.setattr(SamplerProgram, "traced", traced_once)
    sums = VECTORS.sum(1, keepdims=True)
    model = small(VECTORS, tmp_path, labels=["a", "b"] * 256, condition={"noise": sums}, paper=True)
    given = {"condition": sums[:5], "label": "b"}
    types = {"noise": "float32", "extra_noise": "float32", "label": "int64", "given_noise": "float64"}
    for name in ("torch.pt2", "runtime.onnx"):
        facts = assert_exports(model, tmp_path / name, given, guidance=2.5, interval=(0.1, 3), steps=8)
        assert facts["types"] == types


@pytest.mark.slow
@traces_a_loop
def test_a_signal_keeps_its_bounds_and_discrete_values(tmp_path):
    random = np.random.default_rng(0)
    signals = np.stack([random.normal(size=(64, 12)).clip(0), random.choice([0, 1, 5], (64, 12))], axis=2)
    model = small(signals, tmp_path, net="dit:width=32,blocks=1", condition=signals[:, ::2, :1], channel_axis="last")
    assert model.codec.limits and model.codec.discrete
    assert_exports(model, tmp_path / "model.onnx", {"condition": signals[:5, ::2, :1]}, boost=1.5, evals=6)


@pytest.mark.slow
@traces_a_loop
def test_a_table_is_a_matrix_that_its_facts_explain(tmp_path):
    sizes = np.where(VECTORS[:, 1] > 0, np.nan, VECTORS[:, 0].round(1))
    table = pd.DataFrame({"kind": np.where(VECTORS[:, 0] > 0, "up", "down"), "size": sizes})
    model = small(table, tmp_path, net="table:width=16,blocks=1")
    samples, facts = exported_samples(model, tmp_path / "model.onnx", evals=6)
    expected = model.sample(5, seed=3, evals=6)
    assert [facts["columns"][0]["levels"][int(index)] for index in samples[:, 0]] == list(expected["kind"])
    assert_close(samples[:, 1], expected["size"].to_numpy(float, copy=True, na_value=np.nan), equal_nan=True)


@pytest.mark.slow
@traces_a_loop
def test_a_distilled_model_with_a_codec_of_ones_own(tmp_path):
    @ss.register("exported-cube-root")
    class CubeRoot(ss.TransformCodec):
        def transform(self, values):
            return values.sign() * values.abs() ** (1 / 3)

        def inverse(self, z):
            return z**3

    small(VECTORS, tmp_path, codec=CubeRoot())
    student = roused(ss.distill(tmp_path / "run", out=tmp_path / "student", steps=2, batch=8, device="cpu", quiet=True))
    assert_exports(student, tmp_path / "model.onnx")


@pytest.mark.slow
@traces_a_loop
def test_an_imported_checkpoint_in_half_precision(tmp_path):
    checkpoint(tmp_path / "original")
    model = ss.load(tmp_path / "original", device="cpu")
    assert_exports(model, tmp_path / "model.onnx", within=2, precision="float16", evals=4, sigma_max=2)


@pytest.mark.slow
@traces_a_loop
def test_a_stored_tuned_sampler_with_a_guide_and_the_users_token_embeddings(tmp_path, monkeypatch):
    monkeypatch.setattr("sigmaspace.tuning.teachers.TEACHER_STEPS", 16)
    embeddings = np.random.default_rng(0).normal(size=(len(VECTORS), 3, 4)).astype(np.float32)
    model = small(VECTORS, tmp_path, token_embeddings=embeddings, paper=True)
    guidance = {"guidance": 2, "guide": roused(copy.deepcopy(model))}
    ss.tune(model, 4, token_embeddings=embeddings[:16], teachers=16, trials=1, quiet=True, **guidance)
    facts = assert_exports(model, tmp_path / "model.pt2", {"token_embeddings": embeddings[:5, :2]}, evals=4, **guidance)
    assert facts["sampler"].startswith("tuned")
    assert facts["shapes"]["tokens"] == [3, 4]


@pytest.mark.slow
@traces_a_loop
def test_a_latent_model_goes_from_a_prompt_to_a_picture(tmp_path, pictures):
    save_autoencoder(tmp_path / "vae")
    save_text_encoder(tmp_path / "text")
    encoders = {"autoencoder": tmp_path / "vae", "text_encoder": tmp_path / "text"}
    captions = {"text": ["a dark square"] * 32 + ["bright"] * 32}
    model = small(pictures / 255, tmp_path, net="dit:width=32,blocks=1", condition=captions, **encoders)
    prompts = ["bright", "", "a dark square", "dark " * 40, "square"]
    with pytest.warns(ss.Notice, match="ignores the end"):
        options = {"guidance": 3, "negative_prompt": "dark", "evals": 4}
        facts = assert_exports(model, tmp_path / "model.onnx", {"prompt": prompts}, **options)
    tokenizer = Tokenizer.from_str(json.dumps(facts["tokenizer"]))
    rows = [row[row >= 0].tolist() for row in np.load(tmp_path / "model.npz")["text"]]
    assert rows == [tokenizer.encode(prompt).ids if prompt else [] for prompt in prompts]


@pytest.mark.slow
@traces_a_loop
def test_a_flow_map_jumps_as_it_does_here(tmp_path):
    assert_exports(small(VECTORS, tmp_path, recipe="meanflow"), tmp_path / "model.onnx", steps=3)


@pytest.mark.slow
@traces_a_loop
def test_a_learnt_conditioner_is_part_of_the_program(tmp_path):
    observations = VECTORS[:, :1] + VECTORS[::-1]
    model = small(VECTORS, tmp_path, condition=observations)
    assert model.conditioners.modules
    assert_exports(model, tmp_path / "model.onnx", {"condition": observations[:5]}, steps=3)
