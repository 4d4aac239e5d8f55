"""Exports to ONNX, and exports of the whole sampler."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from checkpoints import checkpoint
from encoders import save_autoencoder, save_text_encoder
from exact import seeded
from runs import VECTORS, train
from tokenizers import Tokenizer
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.exporting.traced_solver import TracedSolver
from sigmaspace.maths.bands import Bands
from sigmaspace.maths.solvers.banded import Tuned

MLP = "mlp:width=16,blocks=1"
SAMPLER = ss.Sampler(ss.solvers.Euler(), ss.grids.Geometric(), ss.schedules.EDM(), 0.02, 10.0, steps=7)
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = sys.modules["sigmaspace"] = None
import numpy, onnxruntime
session, saved = onnxruntime.InferenceSession("model.onnx"), numpy.load("inputs.npz")
print(session.run(None, {one.name: saved[one.name] for one in session.get_inputs()})[0].tolist())
"""

traces_a_loop = pytest.mark.skipif(torch.__version__ < "2.13", reason="Exporting a loop is tested from torch 2.13.")


def roused(model):
    """A few steps leave a network's last layers near zero, which would hide the rest of it."""
    generator = seeded()
    for parameter in model.denoiser.network.parameters():
        parameter.data += 0.03 * torch.randn(parameter.shape, generator=generator)
    return model


def small(data, folder, **options):
    return roused(train(data, folder / "run", **{"steps": 2, "batch": 8, "net": MLP} | options))


def opened(path):
    """The program as a function of named arrays, and its facts."""
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        facts = session.get_modelmeta().custom_metadata_map["sigmaspace.json"]
        return lambda inputs: session.run(None, inputs)[0], json.loads(facts)
    module = torch.export.load(path, extra_files=(extra := {"sigmaspace.json": ""})).module()
    return lambda inputs: module(*map(torch.tensor, inputs.values())).numpy(), json.loads(extra["sigmaspace.json"])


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


def assert_replays(sampler, shape=(2, 3)):
    solver, generator = TracedSolver(sampler, shape), seeded()
    start, *noises = torch.randn(1 + solver.draws, 4, *shape, generator=generator)
    noise = torch.stack([*noises, start], dim=1).flatten(2)

    def denoise(x, sigma):
        return (x / (1 + sigma.reshape(-1, 1, 1))).flip(1).sin()

    x, history = solver.begin(start, noise)
    for index, sigma in enumerate(solver.sigmas):
        x, history = solver.advance(torch.tensor([index]), x, denoise(x, sigma), history, noise)
    expected = ss.solve(denoise, start, sampler.sigmas, sampler.solver, sampler.schedule, noise=lambda _: noises.pop(0))
    assert_close(x, expected, rtol=1e-5, atol=1e-5)
    assert not noises
    return solver


@pytest.mark.parametrize(
    "options",
    [
        *({"solver": name} for name in ("ddim", "ddpm", "dpmpp-2m:eta=0.5", "dpmpp-3m", "unipc", "unipc-3", "ipndm")),
        *({"solver": name, "schedule": "vp"} for name in ("euler", "heun", "rk2", "euler-maruyama")),
        {"solver": "heun", "s_churn": 3, "s_tmin": 0.1, "s_tmax": 4},
        {"solver": "ddpm", "steps": 1},
    ],
    ids=str,
)
def test_a_traced_solver_takes_the_solvers_own_steps(options):
    assert_replays(SAMPLER.changed(**options))


def test_a_traced_solver_keeps_only_the_history_that_it_needs():
    solver = assert_replays(SAMPLER.changed(solver="dpmpp-2m:eta=1", steps=40))
    assert (solver.weights.shape[1], solver.noise_weights.shape[1], solver.draws) == (4, 1, 39)


@pytest.mark.parametrize("opening", [True, False])
def test_a_tuned_solver_is_traced_in_its_bands(opening):
    generator = seeded()
    bands = Bands.fit(torch.randn(20, 2, 6, generator=generator))
    weights = [torch.rand(3 + step - opening, len(bands.index.unique()), generator=generator) for step in range(4)]
    solver = Tuned(bands, torch.randn(12, generator=generator), weights, opening)
    assert_replays(replace(SAMPLER, solver=solver, steps=4), (2, 6))


@pytest.mark.parametrize("change", [torch.tanh, lambda x: x.roll(1, -1), lambda x: x[:, [1, 0]]])
def test_a_solver_that_is_no_weighted_sum_is_refused(change):
    class Bent(ss.Solver):
        def step(self, x, step):
            x, denoised = yield x, step.sigma
            return change(denoised + x)

    with pytest.raises(ss.InputError, match="Bent cannot be exported"):
        TracedSolver(replace(SAMPLER, solver=Bent()), (2, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.onnx --with-sampler --solver adaptive", "fixed steps"),
        ("model.onnx --with-sampler --solver ddim --steps 2001", "at most 2,000"),
        ("model.onnx --with-sampler --class dark --seed 1", "no use for --seed, --class"),
        ("model.onnx --precision bfloat16", "--precision float16"),
        ("model.pt2 --evals 4", "--evals. Add --with-sampler"),
        ("model.safetensors --with-sampler", "Only an .onnx or .pt2"),
        ("inputs.npz --with-sampler -n 100000000", "Lower -n"),
        ("inputs.npz", "Add --with-sampler"),
        ("model.ckpt", ".onnx or .pt2 file, or a folder"),
    ],
)
def test_what_cannot_be_exported_is_refused(trained, refused, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in refused("export", trained, "--out", *arguments.split())
    assert not list(tmp_path.iterdir())


def test_a_reward_is_refused(trained, tmp_path):
    with pytest.raises(ss.InputError, match="backward pass"):
        ss.export(ss.load(trained), tmp_path / "model.onnx", with_sampler=True, guidance=lambda y: y.mean((1, 2)))


def test_a_missing_extra_is_named(trained, refused, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install onnx onnxscript" in refused("export", trained, "--out", tmp_path / "model.onnx")


def test_a_failed_export_keeps_the_earlier_file_and_prints_only_its_cause(tmp_path, capfd):
    class Branching(torch.nn.Module):
        def forward(self, x, c_noise):
            return x if x.sum() > 0 else -x

    model, path = ss.Model(ss.Denoiser(Branching()), ss.Codec((2,))), tmp_path / "model.onnx"
    path.write_bytes(b"earlier")
    with pytest.raises(ss.InputError, match="--overwrite"):
        ss.export(model, path)
    with pytest.raises(ss.InputError, match="not branch on a tensor's values"):
        ss.export(model, path, overwrite=True)
    assert (path.read_bytes(), list(tmp_path.iterdir()), capfd.readouterr()) == (b"earlier", [path], ("", ""))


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
def test_an_onnx_denoiser_has_a_programs_facts_and_may_keep_its_weights_beside_it(tmp_path, monkeypatch):
    model = small(VECTORS, tmp_path, labels=["a", "b"] * 256)
    monkeypatch.setattr("sigmaspace.exporting.program_files.MAX_BYTES_INSIDE", 0)
    ss.export(model, tmp_path / "out/model.pt2")
    with pytest.warns(ss.Notice, match="Keep the two files together"):
        ss.export(model, tmp_path / "out/model.onnx")
    assert {one.name for one in (tmp_path / "out").iterdir()} == {"model.pt2", "model.onnx", "model.onnx.data"}
    program, facts = opened(tmp_path / "out/model.onnx")
    x, sigma, label = torch.randn(3, 2, generator=seeded()), torch.tensor([0.1, 1.0, 3.0]), torch.arange(3)
    denoised = program({"x": x.numpy(), "sigma": sigma.numpy(), "label": label.numpy()})
    assert_close(denoised, model.denoiser(x, sigma, label=label).numpy(force=True))
    assert facts == opened(tmp_path / "out/model.pt2")[1]


@pytest.mark.slow
@traces_a_loop
@pytest.mark.parametrize("ending", [".onnx", ".pt2"])
def test_guidance_in_an_interval_on_a_class_and_a_vector(tmp_path, ending):
    sums = VECTORS.sum(1, keepdims=True)
    model = small(VECTORS, tmp_path, labels=["a", "b"] * 256, condition={"noise": sums}, paper=True)
    given = {"condition": sums[:5], "label": "b"}
    facts = assert_exports(model, tmp_path / f"model{ending}", given, guidance=2.5, interval=(0.1, 3), steps=8)
    assert facts["types"] == {"noise": "float32", "extra_noise": "float32", "label": "int64", "given_noise": "float64"}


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
def test_a_stored_tuned_sampler_is_exported_with_a_guide(tmp_path):
    model, guide = small(VECTORS, tmp_path, paper=True), small(VECTORS, tmp_path / "weaker", paper=True, seed=1)
    ss.tune(model, 4, guidance=2, guide=guide, teachers=16, trials=1, quiet=True)
    facts = assert_exports(model, tmp_path / "model.pt2", evals=4, guidance=2, guide=guide)
    assert facts["sampler"].startswith("tuned")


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
def test_token_embeddings_are_taken_as_the_user_has_them(tmp_path, pictures):
    embeddings = np.random.default_rng(0).normal(size=(64, 3, 4)).astype(np.float32)
    model = small(pictures / 255, tmp_path, net="dit:width=32,blocks=1", token_embeddings=embeddings, paper=True)
    facts = assert_exports(model, tmp_path / "model.pt2", {"token_embeddings": embeddings[:5, :2]}, evals=3)
    assert facts["shapes"]["tokens"] == [3, 4]
