"""Steps of optimisation learn the data, whatever the network predicts."""

import numpy as np
import pytest
import torch
from exact import PREDICTIONS
from runs import PLAIN, VECTORS, Planned


@pytest.mark.slow
@pytest.mark.parametrize("prediction", PREDICTIONS)
def test_nearly_pink_images_give_nearly_pink_samples(prediction):
    generator = np.random.default_rng(0)
    data = generator.normal([230, 150, 180], 6, (512, 1, 1, 3)) + generator.normal(0, 2, (512, 6, 6, 3))
    # Noise and score predictions get the weight that they were made for.
    recipe = "vp" if prediction in ("epsilon", "score", "scaled-score") else "edm"
    steps = 500 if prediction == "score" else 250  # whose target spans many scales, and is the slowest to learn
    options = {"steps": steps, "batch": 32, "net": "unet:width=16", "snapshots": 0}
    planned = Planned(data.round().astype(np.uint8), recipe=recipe, preconditioning=prediction, **options)
    model = planned.trained().result
    colours = model.sample(128).double().mean((1, 2))
    assert colours.mean(0).tolist() == pytest.approx([230, 150, 180], abs=2.5)
    assert colours.std(0).tolist() == pytest.approx([6, 6, 6], rel=0.3)


@pytest.mark.slow
def test_epsilon_follows_a_class():
    generator = np.random.default_rng(0)
    labels = generator.integers(0, 2, 1000)
    data = (2 * labels[:, None] - 1) + 0.2 * generator.normal(size=(1000, 16))
    options = {"steps": 150, "batch": 64, "net": "mlp:width=32,blocks=2", "snapshots": 0}
    model = Planned(data, labels=labels, preconditioning="epsilon", **options).trained().result
    assert abs(model.sample(200, label="1").mean(1) - 1).median() < 0.2


def test_the_average_is_float32_and_moves_under_bfloat16():
    one, many = (Planned(VECTORS, steps=steps, precision="bfloat16", **PLAIN).trained().result for steps in (1, 9))
    assert {parameter.dtype for parameter in many.parameters()} == {torch.float32}
    assert all(not torch.equal(a, b) for a, b in zip(one.parameters(), many.parameters(), strict=True))
