"""Ten times the input costs about ten times the work, which is counted and never timed."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import sigmaspace as ss
from sigmaspace.scoring import memorising, metrics
from sigmaspace.tables.metrics import trees


class Elements(TorchDispatchMode):
    """Counts the elements that torch's operators put out."""

    count = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        self.count += result.numel() if torch.is_tensor(result) and not operator.is_view else 0
        return result


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2,), (40,), (3, 4, 4)])
@pytest.mark.parametrize("n", [None, 100])
def test_evaluating_is_linear_in_the_data_and_in_the_samples(monkeypatch, shape, n):
    for module, name, value in [
        (metrics, "BLOCK", 100),
        (metrics, "MAX_FEATURES_FOR_COVARIANCES", 44),
        (memorising, "MAX_QUERIES", 100),
        (trees, "available", lambda: False),  # they do not run in torch
    ]:
        monkeypatch.setattr(module, name, value)
    model = ss.Model(ss.GaussianMixture(torch.zeros(1, *shape), 0.5), ss.Codec(shape))

    def work(rows):
        with Elements() as elements:
            ss.evaluate(model, np.random.default_rng(0).normal(size=(rows, *shape)), n=n, evals=1, quiet=True)
        return elements.count

    assert work(2000) <= 10.1 * work(200)


def test_scoring_is_linear_in_the_classes():
    class Name(str):
        uses = 0

        def __eq__(self, other):
            Name.uses += 1
            return super().__eq__(other)

        def __hash__(self):
            Name.uses += 1
            return super().__hash__()

    def work(count):
        Name.uses, names = 0, [Name(index) for index in range(count)]
        denoiser = ss.Denoiser(ss.networks.MLP((64,), count, width=8, blocks=1))
        model = ss.Model(denoiser, ss.Codec((64,)), conditioners={"label": ss.conditioners.Classes(names)})
        ss.likelihood(model, np.zeros((count, 64)), labels=np.arange(count), max_draws=2, quiet=True)
        return Name.uses

    assert 0 < work(1000) <= 10 * work(100)
