import shutil

import numpy as np
import pytest
import tiny
import torch
from exact import MIXTURE, ORACLE, normal, seeded, transported
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.model.evaluator import Evaluator
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.tuning.teachers import FIRST_TEACHER

QUICK = {"teachers": 32, "trials": 2, "quiet": True}


@pytest.fixture(scope="module")
def shared_run(tmp_path_factory, blank_previews):
    folder = tmp_path_factory.mktemp("run")
    tiny.train(tiny.IMAGES, folder, labels=tiny.LABELS, net=tiny.MLP, steps=4)
    return folder


@pytest.fixture
def own_run(shared_run, tmp_path, monkeypatch):
    """A run that a test may change. Its teachers take few steps, since it has learnt too little for them to matter."""
    monkeypatch.setattr("sigmaspace.tuning.teachers.TEACHER_STEPS", 6)
    return shutil.copytree(shared_run, tmp_path / "run")


def test_one_evaluation_solves_a_gaussian_whose_ode_is_linear():
    model, noise = ss.Model(ORACLE, ss.Codec((1,))), torch.randn(16, 1, generator=seeded())
    samples = model.sample(noise=noise, sampler=ss.tune(model, 1, **QUICK))
    assert_close(samples, transported(noise * np.hypot(80, 0.5), 80, 0), rtol=0, atol=2e-3)


def test_the_tuned_sampler_beats_the_untuned_on_new_noise():
    model = ss.Model(MIXTURE, ss.Codec((2,)))
    tuned, converged = ss.tune(model, 4, trials=12, quiet=True), model.sample(500, solver="heun", steps=300)
    ours, theirs = (
        float((model.sample(500, **options) - converged).square().mean(1).sqrt().mean())
        for options in ({"sampler": tuned}, {"solver": "unipc", "grid": "budget", "evals": 4})
    )
    assert ours < theirs / 2
    assert ours == pytest.approx(tuned.report["tuned"]["error"], rel=0.3)


def bounded(mixture):
    """A model that often strays past the bounds of its data, so that clamping matters."""
    return ss.Model(mixture, ss.Codec((2,), dtype="uint8", mean=(128.0,), scale=(250.0,), bounds=(0, 255), step=1))


@pytest.mark.parametrize(("evals", "teachers", "trials", "kept"), [(4, 64, 2, "tuned"), (30, 4, 1, "untuned")])
@pytest.mark.parametrize("guided", [False, True])
def test_sampling_delivers_the_errors_that_tuning_reports(tmp_path, evals, teachers, trials, kept, guided):
    model = bounded(MIXTURE)
    guidance = {"guidance": 2, "guide": bounded(ss.GaussianMixture([[0.0, 0.0]], 0.6))} if guided else {}
    report = ss.tune(model, evals, tmp_path / "tuned", teachers=teachers, trials=trials, quiet=True, **guidance).report
    first = FIRST_TEACHER + report["teachers"]

    def sample(**options):
        return model.codec.encode(model.sample(report["held_out"], seed=0, first=first, **guidance, **options))

    def error(**options):
        return float((sample(**options) - converged).square().mean(1).sqrt().mean())

    converged = sample(solver="unipc-3", grid="geometric", steps=64)
    rivals = [("unipc", "budget"), ("unipc-3", "budget"), ("dpmpp-2m", "karras")]
    untuned = min(error(solver=solver, grid=grid, evals=evals) for solver, grid in rivals)
    assert error(sampler=tmp_path / "tuned") == pytest.approx(report[kept]["error"], abs=1e-6)
    assert untuned == pytest.approx(report["untuned"]["error"], abs=1e-6)
    assert report["first_held_out"] == first


@pytest.mark.parametrize(("teachers", "evals", "trials"), [(4, 1, 2), (8, 12, 1)])
@pytest.mark.parametrize("scale", [[1], [1] * 6, [1] * 40, [1, 0, 1, 0], [0, 0]], ids=len)
def test_few_teachers_are_enough_for_any_table(scale, teachers, evals, trials):
    """A Gaussian's ODE is linear, so even three teachers find it. Constant columns have a scale of zero."""
    model = ss.Model(ss.GaussianMixture([[0.0] * len(scale)], 0.5), ss.Codec((len(scale),), scale=scale))
    noise = normal(16, len(scale)).float()
    tuned = ss.tune(model, evals, teachers=teachers, trials=trials, quiet=True)
    assert_close(model.sample(noise=noise, sampler=tuned), 0.5 * noise * torch.tensor(scale), rtol=0, atol=0.05)


def test_tuning_replaces_no_file_but_a_tuned_sampler(own_run, refused):
    tune = ["tune", own_run, "--evals", 2, "--teachers", 4, "--overwrite"]
    (mine := own_run / "model.samplers/evals-2.safetensors").parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    assert "not even --overwrite" in refused(*tune)
    assert "never replaced" in refused(*tune, "--out", own_run / "model.safetensors")
    assert mine.read_text() == "mine"


def test_more_teachers_than_memory_holds_are_refused():
    with pytest.raises(ss.InputError, match="Lower --teachers"):
        ss.tune(ss.Model(MIXTURE, ss.Codec((2,))), 2, teachers=2**32)


def test_sampling_finds_a_stored_sampler_and_falls_back_for_another_purpose(own_run, run, refused, tmp_path):
    tune = ["tune", own_run, "--evals", 3, "--teachers", 16, "--trials", 1, "--guidance", 2]
    assert "high-frequency amplitude" in run(*tune)
    assert "--overwrite" in refused(*tune)
    sample = ["sample", own_run, "--evals", 3, "--out", tmp_path / "s.npy", "--overwrite"]
    printed = run(*sample, "--guidance", 2)
    assert "(3 NFE)" in printed
    assert "evals-3-guidance-2.safetensors" in printed
    assert "tuned for guidance 2.0, not None, so the untuned default is used" in run(*sample)
    assert np.array_equal(np.load(tmp_path / "s.npy"), ss.load(own_run).sample(16, evals=3, tuned=False))
    model = ss.load(own_run)
    model.denoiser.network.lift.weight.data += 0.1
    with pytest.warns(ss.Notice, match="other weights"):
        model.sample(1, evals=3, guidance=2)


def test_an_interrupted_tuning_goes_on_and_a_second_budget_reuses_the_teachers(own_run, monkeypatch):
    model, solve, taught = ss.load(own_run), SamplingJob.final_states, []
    del model.prior  # since a mixture's teachers begin where each budget does
    model.prior = ss.priors.Isotropic()

    def counting(sampling, rows, *arguments, trajectory=False):
        taught.extend([rows.start] * trajectory)
        if taught == [0, 8]:
            raise KeyboardInterrupt
        return solve(sampling, rows, *arguments, trajectory=trajectory)

    monkeypatch.setattr(SamplingJob, "final_states", counting)
    options = {"teachers": 16, "trials": 1, "batch": 8, "seed": 9, "quiet": True}
    with pytest.raises(KeyboardInterrupt):
        ss.tune(model, 2, **options)
    for evals in (2, 3):
        ss.tune(model, evals, **options)
    assert taught == [0, 8, 8]


@pytest.mark.parametrize(
    "options",
    [{}, {"solver": "unipc", "guidance": 2, "interval": (0.1, 2)}, {"solver": "heun", "s_churn": 3}, {"tuned": True}],
    ids=str,
)
def test_the_loop_never_waits_for_the_device(own_run, options):
    """A tensor on the meta device has no values, so any attempt to read one fails."""
    model = ss.load(own_run, device="cpu")
    if "tuned" in options:
        ss.tune(model, 4, teachers=8, trials=1, quiet=True)
    sampling, seen = SamplingJob(model, 2, evals=4, precision="float32", **options), []
    model.to("meta").denoiser.register_forward_hook(lambda _, inputs, output: seen.append(output.device.type))
    sampling.evaluator = Evaluator.of(model, "float32", 2, sampling.guidance.guided(model.denoiser, model))
    sampling.final_states(slice(0, 2), sampling.sigmas, sampling.sampler.solver)
    assert seen == ["meta"] * sampling.sampler.evaluations
