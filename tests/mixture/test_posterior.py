"""The exact posterior of a mixture against that of dense Gaussians."""

import pytest
import torch
from exact import seeded
from torch.distributions import MultivariateNormal
from torch.testing import assert_close

from sigmaspace.mixture.density import MixtureDensity
from sigmaspace.mixture.posterior import MixturePosterior

SHAPE, SIZE, COMPONENTS, LABEL = (2, 2, 3), 12, 3, torch.tensor([1])


def density_of(coordinates, rank):
    density, generator = MixtureDensity(SHAPE, coordinates, COMPONENTS, rank, classes=2).double(), seeded()
    parts = density.components
    for buffer in (density.centre, density.shifts, density.log_weights, parts.means, parts.directions):
        buffer.normal_(0, 0.3, generator=generator)
    for buffer in (density.spectrum, parts.variances, parts.floors):
        buffer.uniform_(0.05, 0.5, generator=generator)
    parts.directions = torch.linalg.qr(parts.directions.mT).Q.mT
    parts.variances += parts.floors[:, None] * (rank < coordinates)
    density.leading = torch.randperm(SIZE, generator=generator)[:coordinates]
    return density


def dense(density, component):
    """A component's mean and covariance, from what it makes of no noise and of each unit vector."""
    noise = torch.cat([torch.zeros(1, SIZE), torch.eye(SIZE)]).double().view(-1, *SHAPE)
    draws = density.sample_from(torch.full([SIZE + 1], component), noise, 0.0, LABEL).flatten(1)
    return draws[0], (draws[1:] - draws[0]).T @ (draws[1:] - draws[0])


@pytest.mark.parametrize(("coordinates", "rank", "measured"), [(7, 2, 4), (5, 2, 9), (SIZE, SIZE, 6)])
def test_the_shares_and_the_draws_are_those_of_dense_gaussians(coordinates, rank, measured):
    density, count, generator = density_of(coordinates, rank), 20_000, seeded(1)

    def normal(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    matrix, std, values = normal(measured, SIZE) / 3, torch.linspace(1e-3, 0.5, measured).double(), normal(measured) / 2
    evidence, means, seconds = [], [], []
    for mean, covariance in (dense(density, component) for component in range(COMPONENTS)):
        total = matrix @ covariance @ matrix.T + torch.diag(std**2)
        gain = covariance @ matrix.T @ total.inverse()
        evidence.append(MultivariateNormal(matrix @ mean, total).log_prob(values))
        means.append(mean + gain @ (values - matrix @ mean))
        seconds.append(covariance - gain @ matrix @ covariance + means[-1].outer(means[-1]))
    shares = (density.log_weights[LABEL] + torch.stack(evidence)).softmax(1)[0]

    posterior = MixturePosterior(density, matrix, std)
    assert_close(posterior.log_shares(values[None], LABEL).exp()[0], shares)
    noise = normal(count, *SHAPE), normal(count, measured), torch.special.ndtr(normal(count))
    samples = posterior.sample(values.expand(count, -1), *noise, LABEL).flatten(1)
    assert_close(samples.mean(0), shares @ torch.stack(means), rtol=0, atol=0.02)
    assert_close(samples.T @ samples / count, (shares[:, None, None] * torch.stack(seconds)).sum(0), rtol=0, atol=0.03)
