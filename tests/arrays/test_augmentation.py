"""EDM's augmentations."""

import torch
from torch.testing import assert_close

from sigmaspace.arrays import augmentation


def test_an_augmentation_does_what_its_description_says():
    images, description = torch.randn(3, 1, 8, 8, generator=torch.Generator().manual_seed(0)), torch.zeros(3, 9)
    description[1, 0], description[2, 3:5] = 1, torch.tensor([-1.0, 1.0])
    expected = torch.stack([images[0], images[1].flip(-1), images[2].rot90(1, (1, 2))])
    assert_close(augmentation.augment(images, description), expected)
