from sigmaspace.networks import MLP
from sigmaspace.networks.hidden_matrices import hidden_matrices


def test_narrow_layers_and_those_that_read_the_conditioning_are_left_out():
    network = MLP((2,), classes=40, width=32, blocks=1)
    assert list(hidden_matrices(network, min_width=32)) == ["blocks.0.0.weight", "blocks.0.2.weight"]
    assert "lift.weight" in hidden_matrices(network, min_width=2)
