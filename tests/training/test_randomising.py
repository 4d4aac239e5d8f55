"""The random changes that a step makes to its batch."""

import numpy as np
import pytest
import torch
from runs import PLAIN, VECTORS, Planned

from sigmaspace.maths.batch import Batch
from sigmaspace.training.randomising import Randomiser, StepRandomness


@pytest.mark.slow
@pytest.mark.parametrize(("option", "mirrored"), [({"flip": True}, 0.5), ({"augment": 0.4}, 0.0)], ids=str)
def test_flips_reach_the_samples_and_augmentation_does_not(option, mirrored):
    data = np.random.default_rng(0).normal(np.repeat([1.0, -1.0], 3), 0.1, (64, 6, 6))
    options = {"steps": 120, "batch": 16, "net": "unet:width=8,multipliers=[1]", "snapshots": 0}
    samples = Planned(data, **options, **option).trained().result.sample(400, steps=16)
    share = float((samples[..., :3].mean((1, 2)) < 0).double().mean())
    assert share == pytest.approx(mirrored, abs=0.1 * mirrored + 0.05)


def test_labels_are_dropped_at_their_rate_and_a_share_draws_what_the_whole_batch_does():
    planned = Planned(VECTORS, labels=np.arange(len(VECTORS)) % 2, label_dropout=0.3, steps=1, **PLAIN)
    randomiser = Randomiser(planned.model, planned.plan)
    batch = Batch(torch.zeros(4000, 2), {"label": torch.zeros(4000, dtype=torch.long)})

    def labels_and_noise(share):
        randomness = StepRandomness(torch.Generator().manual_seed(0), 4000, share)
        changed, draws = randomiser(batch.rows(share), randomness)
        return torch.cat([changed.condition["label"][:, None], draws.noise], dim=1)

    whole = labels_and_noise(slice(0, 4000))
    assert (whole[:, 0] == 2).double().mean() == pytest.approx(0.3, abs=0.02)
    assert torch.equal(labels_and_noise(slice(100, 300)), whole[100:300])
