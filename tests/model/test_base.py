"""What a model says that it can do, which it learns by asking its parts."""

import numpy as np
import pytest
import torch
from exact import ORACLE, Zero

import sigmaspace as ss
from sigmaspace.model.base import BaseModel

REALS = np.random.default_rng(0).uniform(1, 2, (40, 2))


class Log(ss.TransformCodec):
    def transform(self, values):
        return values.log()

    def inverse(self, z):
        return z.exp()

    def log_det(self, values):
        return -values.log().sum(1)


class NoLikelihood(ss.Prior):
    def refusal(self, capability):
        return "needs another prior." if capability == "likelihood" else None


def model_with(codec, **parts):
    return BaseModel(ss.Denoiser(Zero()), codec, **parts)


def test_any_part_can_refuse_and_its_reason_follows_the_job():
    model = model_with(ss.Codec((2,)), prior=NoLikelihood())
    assert model.can("denoising")
    with pytest.raises(ss.InputError, match=r"^Scoring needs another prior\. Choose one\.$"):
        model.require("likelihood", "Scoring", "Choose one.")


@pytest.mark.parametrize("capability", ["inpainting", "resizing"])
def test_some_jobs_need_an_elementwise_codec(capability):
    assert model_with(ss.Codec((2,))).can(capability)
    assert "elementwise, and Log is not" in model_with(Log().fitted_to(REALS)).refusal(capability)


def test_a_transform_gives_only_real_values_a_likelihood():
    codec = Log().fitted_to(REALS)
    assert model_with(codec).can("likelihood")
    expected = -torch.tensor(REALS).float().log().mean(1)
    torch.testing.assert_close(codec.log_det_per_dimension(REALS, codec.encode(REALS)), expected)
    assert "Integers have no density" in model_with(Log().fitted_to((99 * REALS).astype(int))).refusal("likelihood")


def test_only_a_fitted_preconditioning_can_be_boosted():
    assert BaseModel(ss.Denoiser(Zero(), ss.MixturePreconditioning()), ss.Codec((2,))).can("boost")
    for model in (model_with(ss.Codec((2,))), BaseModel(ORACLE, ss.Codec((1,)))):
        assert not model.can("boost")
        with pytest.raises(ss.InputError, match="Remove --boost"):
            model.boosted(model.denoiser, 2)


def test_a_users_own_attribute_is_not_taken_for_a_pretrained_encoder():
    conditioner = ss.Conditioner()
    conditioner.pretrained = torch.nn.Identity()
    assert model_with(ss.Codec((2,)), conditioners={"mine": conditioner}).pretrained == []
