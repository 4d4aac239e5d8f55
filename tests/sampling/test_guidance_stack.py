"""What a job makes of the options of guidance."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn

import sigmaspace as ss
from sigmaspace.sampling.guidance_stack import GuidanceStack


class AtItsLabel(nn.Module):
    def forward(self, x, sigma, label):
        return label[:, None].to(x).expand_as(x)


MODEL = ss.Model(AtItsLabel(), ss.Codec((1,)), conditioners={"label": ss.conditioners.Classes(["a", "b"])})


class Shifted(ss.guidance.ClassifierFree):
    def combine(self, conditional, unconditional, x):
        return super().combine(conditional, unconditional, x) + 10


@dataclass(frozen=True)
class ShiftedCFG(ss.guidance.CFG):
    def wrap(self, denoiser, model):
        return Shifted(denoiser, self.weight, model.null_condition(1))


@pytest.mark.parametrize("weight", [1, 3])
def test_a_variant_of_cfg_acts_at_any_weight(weight):
    plain, shifted = (MODEL.sample(2, label="b", guidance=choice, evals=2) for choice in (weight, ShiftedCFG(weight)))
    torch.testing.assert_close(shifted, plain + 10)


def test_a_variant_of_cfg_is_never_taken_for_the_plain_one():
    plain, shifted = (GuidanceStack.of(MODEL, {"guidance": choice}) for choice in (3, ShiftedCFG(3)))
    assert shifted.described != plain.described
    with pytest.raises(ss.InputError, match="without a guidance weight"):
        GuidanceStack.of(MODEL, {"guidance": ShiftedCFG(3), "guide": MODEL})


@pytest.mark.parametrize("switch", [False, True])
def test_true_and_false_are_no_weights(switch):
    with pytest.raises(ss.InputError, match="A weight of 1 is no guidance"):
        MODEL.sample(2, label="b", guidance=switch)


def test_two_forward_passes_may_say_that_they_need_no_gradient():
    class Twice(ss.Guidance):
        passes = 2

    class TwiceForward(Twice):
        needs_gradients = False

    assert GuidanceStack.of(MODEL, {"guidance": Twice()}).needs_gradients
    assert not GuidanceStack.of(MODEL, {"guidance": TwiceForward()}).needs_gradients
