"""The plugin that `parts.safetensors` and `plugin-run` need."""

from dataclasses import dataclass

import torch

import sigmaspace as ss


@ss.register("saved-asinh")
@dataclass(frozen=True)
class Asinh(ss.TransformCodec):
    scale: torch.Tensor = None
    elementwise = True

    def fit(self, values):
        return Asinh(values.std(0))

    def transform(self, values):
        return (values / self.scale.to(values)).asinh()

    def inverse(self, z):
        return z.sinh() * self.scale.to(z)


@ss.register("saved-one-hot")
@dataclass(frozen=True)
class OneHot(ss.Conditioner):
    words: tuple = ()

    def fit(self, texts):
        return OneHot(sorted(set(texts.tolist())))

    def encode(self, texts):
        return torch.tensor([[float(text == word) for word in self.words] for text in texts])

    def null(self):
        return torch.zeros(len(self.words))


@ss.register("saved-distilling", context=["density"])
class Distilling(ss.Objective):
    needs_teacher = True

    def __init__(self, density):
        super().__init__()
        self.density = density

    def loss(self, denoiser, batch, draws, state):
        sigma = self.density.quantile(draws.uniform)
        x = batch.y + sigma[:, None] * draws.noise
        target = (batch.y + state.teacher(x, sigma, **batch.condition)) / 2
        return batch.mean((denoiser(x, sigma, **batch.condition) - target) ** 2)


@ss.register("saved-shrunk")
@dataclass(frozen=True)
class Shrunk(ss.preconditioning.Operator):
    variances: torch.Tensor = None

    def fit(self, examples):
        return Shrunk(examples.y.var(0))

    def skip(self, x, sigma, **condition):
        return x * self.variances.to(x) / (self.variances.to(x) + sigma[:, None] ** 2)


@ss.register("saved-shifted")
@dataclass(frozen=True)
class Shifted(ss.Prior):
    shift: float = 0.0

    def sample(self, noise, sigma, randn_like, **condition):
        return self.shift + sigma * noise


@ss.register("saved-damped")
@dataclass(frozen=True)
class Damped(ss.Guidance):
    factor: float = 1.0

    def wrap(self, denoiser, model):
        return lambda x, sigma, **condition: self.factor * denoiser(x, sigma, **condition)
