import copy

import numpy as np
import torch
from exact import MIXTURE, Zero

import sigmaspace as ss
from sigmaspace.model.identity import digest, identify


def test_every_weight_and_every_choice_tells_models_apart(trained):
    model = ss.load(trained, device="cpu")
    others = [copy.deepcopy(model) for _ in range(4)]
    max(others[0].parameters(), key=torch.numel).data[1] += 1e-3  # in neither the first slice nor the last
    others[1].codec = model.codec.changed(mean=(3.0,))
    others[2].denoiser.preconditioning.density.components.means[-1, -1] += 1e-3
    del others[3].denoiser.preconditioning
    others[3].denoiser.preconditioning = ss.preconditioning.EDM(sigma_data=0.4)
    assert identify(model) == identify(ss.load(trained, device="cpu"))
    assert len({identify(one) for one in (model, *others)}) == 5


def test_a_mixture_is_known_by_its_components_and_code_with_no_name_is_not_known():
    wider = ss.GaussianMixture(MIXTURE.means, 2 * MIXTURE.stds, MIXTURE.weights)
    first, second, unnamed = (identify(ss.Model(one, ss.Codec((2,)))) for one in (MIXTURE, wider, ss.Denoiser(Zero())))
    assert first and second and first != second
    assert unnamed is None


def test_a_digest_sees_values_types_and_shapes():
    parts = [np.zeros((2, 3)), np.zeros((3, 2)), np.eye(2, 3), torch.zeros(6), torch.zeros(6, dtype=torch.int32)]
    assert (
        len({digest({"part": part}) for part in [*parts, np.int64(1), torch.zeros(0), torch.ones(()).expand(1)]}) == 8
    )
