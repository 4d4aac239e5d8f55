"""Pictures of two Gaussian modes, whose shares under any linear measurement have a closed form."""

import math

import numpy as np
import torch
from torch import nn

import sigmaspace as ss
from sigmaspace.arrays.operators import blurred, downscaled, gaussian_kernel


class TwoModes(nn.Module):
    """The ideal denoiser of sum_k w_k N(m_k, c_k^2 K), where K is a product of one matrix for each axis.

    With a `length`, K falls off exponentially with distance, and its contrast grows from one corner to the other.
    """

    def __init__(self, means, stds, weight, length=0.0):
        super().__init__()
        self.means, self.stds = means, torch.tensor(stds)
        self.log_weights = torch.tensor([weight, 1 - weight]).log()
        self.kernels = [_kernel(side, length) for side in means.shape[1:]]
        values, self.bases = zip(*(torch.linalg.eigh(kernel) for kernel in self.kernels), strict=True)
        self.variances = self.stds[:, None] ** 2 * torch.einsum("a,b,c->abc", *values).float().flatten()
        self.bases = [basis.float() for basis in self.bases]
        self.centres, self.passes = _turned(means, [basis.T for basis in self.bases]).flatten(1), 0

    def forward(self, x, sigma):
        offsets = _turned(x, [basis.T for basis in self.bases]).flatten(1)[:, None] - self.centres
        totals = self.variances + sigma[0] ** 2
        scores = offsets / totals
        shares = (self.log_weights - ((offsets * scores).sum(2) + totals.log().sum(1)) / 2).softmax(1)
        denoised = x - sigma[0] ** 2 * _turned((shares[:, None] @ scores).view(x.shape), self.bases)
        self.passes += len(x)
        if denoised.requires_grad:
            denoised.register_hook(lambda _: setattr(self, "passes", self.passes + len(x)))
        return denoised


def _kernel(side, length):
    places = torch.arange(side, dtype=torch.float64)
    if not length:
        return torch.eye(side, dtype=torch.float64)
    contrast = torch.linspace(0.85, 1.15, side, dtype=torch.float64) if side > 1 else torch.ones(1)
    return (-(places[:, None] - places).abs() / length).exp() * contrast[:, None] * contrast


def _turned(x, matrices):
    channels, rows, columns = matrices
    return (channels @ (rows @ x @ columns.T).flatten(2)).view(x.shape)


def task(name, shape):
    """An operator's options, the operator, its noise, and a pattern that it hardly sees."""
    _, height, width = shape
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    checks = (-1.0) ** (rows + columns)
    if name == "blur":
        cosines = torch.outer(*((math.pi * (n - 1) * (torch.arange(n) + 0.5) / n).cos() for n in (height, width)))
        return {"blur": 1.0}, lambda y: blurred(y, gaussian_kernel(1.0, 2)), 0.02, 2 * cosines
    if name == "downscale":
        return {"downscale": 2}, lambda y: downscaled(y, 2), 0.02, checks
    if name == "noise":
        return {}, lambda y: y, math.sqrt(math.prod(shape)), checks
    hidden = columns >= width // 2 if name == "half" else (rows < 4) & (columns < 4)
    return {"mask": hidden.expand(shape).numpy()}, lambda y: y * ~hidden, 0.0, hidden.float()


def problem(name, shape, prior, share, *, length=0.0, stds=(0.1, 0.1), gap=3.0):
    """A model, a measurement and its options, under which the first mode's share goes from `prior` to `share`.

    The modes differ by 1.4 in what is hardly seen, and by `gap` standard deviations of the measurement in the rest.
    """
    options, operator, noise, pattern = task(name, shape)
    size, generator = math.prod(shape), torch.Generator().manual_seed(0)
    matrix = operator(torch.eye(size, dtype=torch.float64).view(size, *shape)).flatten(1).T
    is_measured = matrix.any(1)
    matrix = matrix[is_measured]
    channels, rows, columns = (_kernel(side, length) for side in shape)
    seen = matrix @ torch.kron(channels, torch.kron(rows, columns)) @ matrix.T
    modes = [torch.linalg.cholesky(std**2 * seen + noise**2 * torch.eye(len(seen))) for std in stds]
    level = gap / torch.linalg.solve_triangular(modes[0], matrix.sum(1, keepdim=True), upper=False).norm()
    level = 0.0 if name == "noise" else level / 2
    means = torch.stack([sign * (0.7 * pattern + level).expand(shape) for sign in (1, -1)]).float()
    centres = means.flatten(1).double() @ matrix.T
    laws = [
        torch.distributions.MultivariateNormal(one, scale_tril=root) for one, root in zip(centres, modes, strict=True)
    ]

    def share_of(values):
        return float((math.log(prior / (1 - prior)) + laws[0].log_prob(values) - laws[1].log_prob(values)).sigmoid())

    # A draw of the second mode moves towards one of the first, until the share is as wanted.
    z = torch.randn(len(seen), generator=generator, dtype=torch.float64)
    ends, low, high = [centre + root @ z for centre, root in zip(centres, modes, strict=True)], -2.0, 3.0
    for _ in range(30):
        values = ends[1].lerp(ends[0], middle := (low + high) / 2)
        low, high = (middle, high) if share_of(values) < share else (low, middle)
    measured = operator(torch.zeros(1, *shape)).contiguous()
    measured.view(-1)[is_measured] = values.float()
    model = ss.Model(TwoModes(means, stds, prior, length), ss.Codec(shape))
    return model, measured.numpy(), options | {"noise_std": noise}, share_of(values)


def first_share(model, samples):
    """The share of the samples that are nearest to the first mode."""
    distances = torch.cdist(torch.as_tensor(np.asarray(samples)).flatten(1).float(), model.denoiser.means.flatten(1))
    return float((distances.argmin(1) == 0).float().mean())
