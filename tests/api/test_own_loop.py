"""A loop of the user's own has all that `train` has."""

import copy
import io
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from exact import seeded
from runs import PLAIN, VECTORS, assert_same_weights, train
from tiny import IMAGES, LABELS, UNET
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.training.plan import learning_rate_factor
from sigmaspace.training.trainer import Trainer

SMALL = {"net": "mlp:width=32,blocks=1", "batch": 32, "device": "cpu", "precision": "float32"}
MODES = np.random.default_rng(0).normal(np.repeat([[-2.0, 50], [2, 70]], 512, 0), [0.3, 2]).astype(np.float32)


def take_steps(model, optimizer, ema, steps, data=VECTORS):
    for step in steps:
        rows = torch.randint(len(data), (32,), generator=seeded(step))
        optimizer.zero_grad()
        model.loss(data[rows], generator=seeded(step)).backward()
        optimizer.step()
        ema.update()


def test_for_data_gives_the_model_and_the_plan_that_train_starts_from(monkeypatch):
    started = []
    step = Trainer.step

    def noting(trainer, *arguments):
        started.append((copy.deepcopy(trainer.model), trainer.plan))
        return step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "step", noting)
    train(VECTORS, None, steps=1, seed=3, **SMALL)
    model = ss.Model.for_data(VECTORS, steps=1, seed=3, **SMALL)
    assert_same_weights(model, started[0][0])
    assert isinstance(model.preconditioning, ss.MixturePreconditioning)
    assert (model.plan.lr, model.plan.optimizer, model.training) == (started[0][1].lr, "muon", True)


def test_train_gives_the_same_model_with_no_folder_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    in_memory = train(VECTORS, None, steps=12, **SMALL)
    assert not list(tmp_path.iterdir())
    in_a_run = train(VECTORS, "run", steps=12, **SMALL)
    assert_same_weights(in_memory, in_a_run)
    assert in_memory.sampler == in_a_run.sampler


def test_with_no_folder_a_part_needs_no_name_and_a_signal_returns_the_model_so_far():
    class Interrupted(ss.DenoisingLoss):
        calls = 0

        def loss(self, *arguments):
            self.calls += self.training
            if self.calls == 3:
                signal.raise_signal(signal.SIGINT)
            return super().loss(*arguments)

    Interrupted.changes_coupling = False
    with pytest.warns(ss.Notice, match="stopped after 3 steps"):
        model = train(VECTORS, None, steps=1000, objective=Interrupted(), **PLAIN)
    assert model.denoiser.network.project.weight.any()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ss.train(VECTORS, steps=1, keep=2), "nothing is saved. Remove keep"),
        (lambda: ss.Model.for_data(VECTORS, callback=print), "Your own loop.*Remove callback"),
        (lambda: ss.optimizer(torch.nn.Linear(2, 2)), "takes a sigmaspace.Model"),
        (lambda: ss.optimizer(ss.Model.for_data(VECTORS, **PLAIN), "sgd"), "muon"),
        (lambda: ss.Model.for_data(VECTORS, **PLAIN).loss(np.zeros((4, 3))), "shape"),
        (lambda: ss.Model.for_data(VECTORS, **PLAIN).loss(VECTORS[:4], label=[0] * 4), "has no classes"),
        (lambda: ss.Model.for_data(VECTORS, condition=VECTORS, **PLAIN).loss(VECTORS[:4]), "must be given a condition"),
    ],
)
def test_what_would_change_nothing_or_cannot_work_is_refused(make, message):
    with pytest.raises(ss.InputError, match=message):
        make()


def test_the_loss_is_in_the_datas_own_units_and_has_edms_value_before_training():
    model = ss.Model.for_data(MODES, **PLAIN)
    loss = model.loss(np.tile(MODES, (16, 1)), generator=seeded())
    assert loss.shape == () and loss.requires_grad
    assert loss.item() == pytest.approx(1, abs=0.03)


def test_the_noise_follows_the_generator_or_else_the_global_seed():
    model = ss.Model.for_data(VECTORS, **PLAIN)
    state = torch.get_rng_state()
    generator = seeded()
    first, second = (model.loss(VECTORS, generator=generator) for _ in range(2))
    assert first != second and first == model(VECTORS, generator=seeded())
    assert torch.equal(state, torch.get_rng_state())
    with torch.random.fork_rng([]):
        losses = [(torch.manual_seed(seed), model.loss(VECTORS))[1] for seed in (0, 0, 1)]
    assert losses[0] == losses[1] != losses[2]


def test_training_mode_drops_labels_and_augments_and_eval_mode_does_not():
    model = ss.Model.for_data(IMAGES, labels=LABELS, net=UNET, label_dropout=0.3, augment=0.5, device="cpu")
    seen = []
    model.denoiser.network.register_forward_pre_hook(lambda _, x, given: seen.append(given), with_kwargs=True)
    for mode in (True, False):
        model.train(mode).loss(np.tile(IMAGES, (16, 1, 1)), label=LABELS * 16, generator=seeded())
    training, validation = seen
    assert (training["label"] == 2).float().mean() == pytest.approx(0.3, abs=0.05)
    assert training["values"].any() and not validation["values"].any()
    assert validation["label"].tolist() == [1, 0] * 512


def test_the_optimizer_is_torchs_adam_on_a_clipped_gradient_and_a_schedule():
    model = ss.Model.for_data(VECTORS, optimizer="adam", steps=40, **PLAIN)
    twin = copy.deepcopy(model)
    ours = ss.optimizer(model)
    theirs = torch.optim.Adam(twin.parameters(), model.plan.lr, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(theirs, lambda step: learning_rate_factor(step, step / 40))
    for step in range(40):
        for each, optimizer in ((model, ours), (twin, theirs)):
            optimizer.zero_grad()
            (100 * each.loss(VECTORS[:8], generator=seeded(step))).backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 1.0)
        for optimizer in (ours, theirs, schedule):
            optimizer.step()
    assert_close(model.state_dict(), twin.state_dict())

    before = copy.deepcopy(model)
    with pytest.warns(ss.Notice, match="40 steps that were planned"):
        ours.step()
    assert not torch.equal(before.denoiser.network.project.weight, model.denoiser.network.project.weight)


def test_a_loop_goes_on_exactly_from_the_states_of_its_model_optimizer_and_ema():
    def start():
        model = ss.Model.for_data(VECTORS, steps=8, **SMALL)
        return model, ss.optimizer(model), ss.EMA(model)

    unbroken, first, second = start(), start(), start()
    assert [group["algorithm"] for group in first[1].param_groups] == ["adam", "muon"]
    take_steps(*unbroken, range(8))
    take_steps(*first, range(4))
    file = io.BytesIO()
    torch.save([part.state_dict() for part in first], file)
    file.seek(0)
    for part, state in zip(second, torch.load(file, weights_only=True), strict=True):
        part.load_state_dict(state)
    take_steps(*second, range(4, 8))
    assert_same_weights(unbroken[2].average, second[2].average)


def test_a_loop_learns_and_its_calibrated_model_is_saved_whole(tmp_path):
    model = ss.Model.for_data(MODES, steps=60, **SMALL)
    ema = ss.EMA(model)
    take_steps(model, ss.optimizer(model), ema, range(60), MODES)
    result = ema.average
    result.calibrate(MODES[::4])
    assert result.sampler.starts != model.sampler.starts
    result.save(tmp_path / "model.safetensors")
    samples = ss.load(tmp_path / "model.safetensors", device="cpu").sample(1000)
    assert torch.equal(samples, result.sample(1000))
    assert_close(samples[samples[:, 0] > 0].mean(0), torch.tensor([2.0, 70]), atol=0.05, rtol=0.005)


def test_the_examples_that_are_kept_for_calibration_reach_no_file(tmp_path):
    pictures = np.random.default_rng(0).integers(256, size=(300, 8, 8), dtype=np.uint8)
    model = ss.Model.for_data(pictures, labels=np.arange(300) % 2, net=UNET, steps=1, device="cpu")
    ema = ss.EMA(model)
    ema.average.calibrate(pictures[:8], label=[0, 1] * 4)
    kept = ema.average.recent_examples.source().data.examples[0].tobytes()
    assert kept in pictures.tobytes()
    ema.average.save(tmp_path / "model.safetensors")
    torch.save(ema.state_dict(), tmp_path / "state.pt")
    torch.save(model, tmp_path / "whole.pt")
    assert [file.name for file in tmp_path.iterdir() if kept in file.read_bytes()] == []


def test_a_table_is_given_cells_in_a_loop_too_and_takes_frames():
    frame = pd.DataFrame({"size": MODES[:, 1].round(1), "side": np.where(MODES[:, 0] > 0, "right", "left")})
    model = ss.Model.for_data(frame, device="cpu")
    assert ss.EMA(model).exponent == ss.EMA(model, 0.1).exponent
    model.loss(frame[::8]).backward()
    assert model.preconditioning.embedding.grad is not None


def test_a_model_that_was_trained_or_put_together_by_hand_is_fine_tuned_gently():
    by_hand = ss.Model(ss.Denoiser(ss.networks.MLP((2,), width=32)), ss.Codec.fit(VECTORS))
    for model in (by_hand, train(VECTORS, None, steps=1, **PLAIN)):
        optimizer = ss.optimizer(model)
        (group,) = optimizer.param_groups
        assert (group["algorithm"], group["lr"]) == ("adam", 4e-4)
        take_steps(model, optimizer, ss.EMA(model), range(2))
        assert model.denoiser.network.project.weight.any()


def test_a_choices_name_works_wherever_its_object_does():
    vp = ss.schedules.VP()
    assert ss.Sampler("heun", "uniform", "vp", 0.1, 9, 4) == ss.Sampler(
        ss.solvers.Heun(), ss.grids.Uniform(vp), vp, 0.1, 9, 4
    )
    assert ss.densities.Uniform("vp") == ss.densities.Uniform(vp)
    assert ss.grids.Uniform("vp").schedule == ss.Dynamics("vp").schedule == ss.preconditioning.V("vp").schedule == vp
    assert ss.weights.Native("edm:sigma_data=2").preconditioning == ss.preconditioning.EDM(2)
    assert ss.solvers.Churn(solver="euler").solver == ss.solvers.Euler()
    loss = ss.DenoisingLoss("log-normal:mean=0", "snr")
    assert (loss.density, loss.weight) == (ss.densities.LogNormal(0), ss.weights.SNR())

    parts = {"prior": "isotropic:sigma_data=2", "schedule": "vp", "objective": "variational"}
    model = ss.Model(ss.Denoiser(ss.networks.MLP((2,)), "v"), ss.Codec((2,)), **parts)
    assert (model.prior, model.objective.schedule) == (ss.priors.Isotropic(2), vp)
    assert model.loss(VECTORS[:4]).isfinite()
    with pytest.raises(ss.InputError, match="Did you mean 'log-normal'"):
        ss.DenoisingLoss("lognormal")


def test_a_model_with_classes_refuses_a_batch_that_forgets_them():
    model = ss.Model.for_data(VECTORS, labels=VECTORS[:, 0] > 0, steps=1)
    with pytest.raises(ss.InputError, match="has classes"):
        model.loss(VECTORS)
    assert model.loss(ss.Batch(VECTORS)).isfinite()


@pytest.mark.parametrize("options", [{}, {"objective": "denoising"}], ids=str)
def test_nan_is_a_gap_whatever_the_objective(options):
    data = np.where(VECTORS > 1, np.nan, VECTORS)
    model = ss.Model.for_data(data, steps=1, **options)
    assert model.loss(data).isfinite()
    assert model.loss(ss.Batch(data)).isfinite()


def test_a_group_that_is_added_to_the_optimizer_is_trained():
    optimizer = ss.optimizer(ss.Model.for_data(VECTORS, steps=10))
    extra = torch.nn.Parameter(torch.ones(2))
    optimizer.add_param_group({"params": [extra]})
    extra.sum().backward()
    optimizer.step()
    assert (extra < 1).all()


def test_a_gradient_through_frozen_weights_is_refused():
    with pytest.raises(ss.InputError, match="requires a gradient"):
        ss.EMA(ss.Model.for_data(VECTORS, steps=1)).average.sample(2, grad=True)
