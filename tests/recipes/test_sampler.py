"""A sampler's range of noise levels."""

import pytest

import sigmaspace as ss


@pytest.mark.parametrize(
    ("changes", "keep", "expected"),
    [
        ({"steps": 1}, False, (0.5, 0.25)),
        ({"steps": 4}, False, (2.0, 0.1)),
        ({"steps": 16}, False, (8.0, 0.02)),
        ({"steps": 17}, False, (80.0, 0.002)),
        ({"steps": 4}, True, (2.0, 0.1)),
        ({"steps": 16}, True, (80.0, 0.02)),
        ({"steps": 4, "sigma_max": 30}, False, (30.0, 0.002)),
        ({"steps": 4, "sigma_min": 0.01}, False, (2.0, 0.01)),
        ({"steps": 4, "grid": "karras"}, False, (80.0, 0.002)),
        ({"solver": "adaptive"}, False, (80.0, 0.002)),
    ],
)
def test_the_range_follows_the_steps_unless_the_user_sets_it(changes, keep, expected):
    parts = ss.solvers.DDIM(), ss.grids.Geometric(), ss.schedules.EDM()
    sampler = (
        ss.Sampler(*parts, 0.002, 80.0, 20, starts=[(1, 0.5, 0.5), (16, 8, 0.02)]).changed(**changes).narrowed(keep)
    )
    assert (sampler.sigma_max, sampler.sigma_min) == pytest.approx(expected)


def test_a_list_of_noise_levels_is_a_grid():
    sampler = ss.Model(lambda x, sigma: x, ss.Codec((2,))).sampler.changed(grid=[5.0, 1.0, 0.1])
    assert sampler.sigmas.tolist() == pytest.approx([5, 1, 0.1, 0])
