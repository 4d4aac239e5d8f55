import torch
from exact import normal, transported
from torch.testing import assert_close

from sigmaspace.tuning.teachers import Teachers, teacher_grid


def test_teachers_are_exact_between_their_levels():
    sigmas, x = teacher_grid(0.002, 80), 80 * normal(4, 1).float()
    teachers = Teachers(sigmas, torch.stack([transported(x, 80, sigma) for sigma in sigmas]))
    for sigma in (50.0, 0.7, 0.01):
        assert_close(teachers.at(sigma), transported(x, 80, sigma), rtol=1e-4, atol=1e-4)


def test_blur_shows_in_the_high_frequency_amplitude():
    images = normal(8, 1, 16, 16).float()
    teachers = Teachers(torch.zeros(1), images[None])
    assert teachers.fidelity(images) == (0, 1)
    assert teachers.fidelity(torch.nn.functional.avg_pool2d(images, 3, 1, 1)).high_frequency < 0.4
