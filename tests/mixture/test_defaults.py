"""Where the mixture is the default, and what it changes about a run."""

import pytest
import torch
from runs import PLAIN, VECTORS, Planned
from torch import nn
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.mixture.defaults import has_mixture

BRIEF = {"steps": 1, "net": PLAIN["net"]}


def test_the_default_mixture_is_shared_with_the_prior_and_allows_a_higher_rate():
    mixed, plain = Planned(VECTORS, **BRIEF), Planned(VECTORS, preconditioning="edm", **BRIEF)
    assert has_mixture(mixed.model)
    assert mixed.model.prior.density is mixed.model.preconditioning.density
    assert (mixed.plan.calibrates, plain.plan.calibrates) == (True, False)
    assert (mixed.plan.muon_min_width, plain.plan.muon_min_width) == (16, 32)
    assert mixed.plan.lr == pytest.approx(2 * plain.plan.lr)


@pytest.mark.parametrize(
    "options", [{"recipe": "vp"}, {"paper": True}, {"schedule": "edm"}, {"objective": "denoising"}], ids=str
)
def test_a_design_that_is_named_has_none(options):
    assert not has_mixture(Planned(VECTORS, **BRIEF, **options).model)


def test_a_few_examples_have_none():
    assert [has_mixture(Planned(VECTORS[:count], **BRIEF).model) for count in (31, 32)] == [False, True]


def test_a_network_of_the_users_own_gets_edms_input():
    class Watching(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(2, 2)

        def forward(self, x, c_noise):
            self.seen = x
            return self.layer(x)

    model = Planned(VECTORS, steps=1, net=Watching()).model
    x = torch.ones(1, 2)
    model.denoiser(x, 2.0)
    assert has_mixture(model)
    assert_close(model.denoiser.network.seen, x / 4.25**0.5)


def test_a_model_with_no_mixture_refuses_a_boost():
    with pytest.raises(ss.InputError, match="Remove --boost"):
        Planned(VECTORS, preconditioning="edm", boost=1.2, **BRIEF)
