import pytest
import torch

from sigmaspace.networks import sizing
from sigmaspace.registry import create


@pytest.fixture(autouse=True, scope="module")
def remembered_costs():
    """Counting a network's operations is slow, and each budget counts the same reference networks."""
    count = sizing.cost
    costs = {}

    def cost(network, shape):
        key = (str(network), shape)
        if key not in costs:
            costs[key] = count(network, shape)
        return costs[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sizing, "cost", cost)
        yield


@pytest.mark.parametrize(("name", "shape"), [("unet", (3, 64, 64)), ("unet", (1, 32, 32, 32)), ("dit", (3, 64, 64))])
@pytest.mark.parametrize("flops", [2e9, 2e10])
def test_a_suggested_network_costs_about_what_was_asked(name, shape, flops):
    options = sizing.suggested_options(name, sizing.Workload(shape, flops))
    with torch.device("meta"):
        network = create("network", {"name": name, "options": options}, shape=shape)
        assert 0.5 < sizing.cost(network, shape) / flops < 2


@pytest.mark.parametrize(("name", "shape"), [("mine", (3, 8, 8)), ("unet", (5,)), ("dit", (5,))])
def test_a_network_with_no_rule_for_the_shape_keeps_its_defaults(name, shape):
    assert sizing.suggested_options(name, sizing.Workload(shape, 1e8)) == {}
