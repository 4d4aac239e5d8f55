import numpy as np
import torch
from exact import normal

import sigmaspace as ss
from sigmaspace.scoring import memorising


def test_the_nearest_training_example_is_that_of_a_full_search():
    codec, training, samples = ss.Codec((3,)), normal(700, 3).float(), normal(50, 3, seed=1).float()
    found = memorising.check_for_copies(codec, samples.numpy(), training.numpy(), None)
    distances, rows = torch.cdist(samples.double(), training.double()).min(1)
    others = torch.cdist(training.double(), training.double()).fill_diagonal_(torch.inf).amin(1)
    assert torch.equal(found.rows, rows)
    torch.testing.assert_close(found.distances, 2 * distances / 3**0.5)
    torch.testing.assert_close(found.usual, 2 * others[np.linspace(0, 699, 50).astype(int)] / 3**0.5)
