"""A run that overfits goes back to its best weights, and ends by annealing them."""

import pytest
import torch
from runs import PLAIN, VECTORS, Planned

from sigmaspace.training import early_stopping
from sigmaspace.training.early_stopping import EarlyStopping

BEST_STEP = 50


@pytest.fixture(autouse=True)
def losses_that_fall_and_rise(monkeypatch):
    """The loss follows from the weights, which `advance` sets to the step."""

    def losses(trainer, source, progress):
        return torch.full([4], 1 + abs(weight_of(trainer.ema.average) - BEST_STEP))

    monkeypatch.setattr(early_stopping, "validation_losses", losses)


def weight_of(model):
    return next(model.parameters()).flatten()[0].item()


def hook_for(example_count=10, **budget):
    planned = Planned(VECTORS, snapshots=0, **PLAIN, **budget)
    trainer = planned.trainer()
    trainer.hooks = [EarlyStopping(trainer, *planned.split, example_count)]
    return trainer.hooks[0]


def advance(hook, last_step, total_steps):
    trainer = hook.trainer
    weight = next(trainer.ema.average.parameters())
    while trainer.steps < last_step and not trainer.has_stopped_early:
        trainer.steps += 1
        weight.fill_(trainer.steps)
        hook.after_step(trainer.steps / total_steps)


def test_a_budget_in_minutes_ends_early_with_the_best_weights():
    hook = hook_for(minutes=1)
    trainer = hook.trainer
    advance(hook, 10_000, total_steps=10_000)
    assert 1.3 * BEST_STEP + 400 <= hook.annealing_from < 520
    assert trainer.steps == hook.annealing_from + BEST_STEP
    assert weight_of(trainer.model) == weight_of(trainer.result) == BEST_STEP
    factors = [trainer.lr_schedule(hook.annealing_from + steps, 0.0) for steps in (0, 25, 50)]
    assert factors == [0.5, 0.25, 0]
    assert f"lowest at step {BEST_STEP}," in hook.outcome()


def test_a_budget_in_steps_is_spent_and_ends_with_the_annealing():
    hook = hook_for(steps=700)
    advance(hook, 700, total_steps=700)
    assert (hook.annealing_from, hook.trainer.steps) == (700 - BEST_STEP, 700)


def test_a_loss_that_rises_in_the_first_epochs_is_no_reason_to_go_back():
    hook = hook_for(example_count=2000, minutes=1)
    advance(hook, 700, total_steps=10_000)
    assert not hook.annealing_from


@pytest.mark.parametrize(("last_weight", "result"), [(BEST_STEP + 0.0078125, BEST_STEP + 0.0078125), (60, BEST_STEP)])
def test_the_last_weights_are_kept_unless_they_are_clearly_worse(last_weight, result):
    hook = hook_for(steps=1000)
    advance(hook, 60, total_steps=1000)
    next(hook.trainer.ema.average.parameters()).fill_(last_weight)
    hook.finish(clock=None)
    assert weight_of(hook.trainer.result) == result


@pytest.mark.parametrize("stop", [5, 70, 520, 10_000], ids=["uncompared", "risen", "annealing", "ended"])
def test_it_goes_on_from_a_checkpoint_as_if_it_had_not_stopped(stop):
    whole, resumed = hook_for(minutes=1), hook_for(minutes=1)
    advance(whole, stop, total_steps=10_000)
    resumed.trainer.load_state_dict(whole.trainer.state_dict())

    def behaviour(hook):
        trainer = hook.trainer
        rate = trainer.lr_schedule(trainer.steps, 0.0)
        return trainer.state_dict().values, rate, len(trainer.extra_averages), weight_of(trainer.result)

    assert behaviour(resumed) == behaviour(whole)
    for hook in (whole, resumed):
        advance(hook, 10_000, total_steps=10_000)
    assert behaviour(resumed) == behaviour(whole)
