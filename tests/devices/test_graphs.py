"""CUDA graphs give what plain calls give, and one that fails costs only a notice."""

import numpy as np
import pytest
import torch
from marks import slow_except
from runs import assert_same_state
from tiny import FLOAT32, IMAGES, LABELS, TABLE, train
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.model.graphs import Graphed
from sigmaspace.networks import MLP

pytestmark = [
    pytest.mark.usefixtures("blank_previews"),
    pytest.mark.parametrize("device", ["cuda"], indirect=True),
    pytest.mark.filterwarnings("error::sigmaspace.Notice"),
]

DESIGNS = {
    "mlp": (TABLE, {}),
    "unet": (IMAGES, {}),
    "dit": (IMAGES, {"net": "dit:width=32,blocks=1"}),
    "no mixture": (IMAGES, {"preconditioning": "edm"}),
    "bfloat16": (np.tile(IMAGES[..., None], (1, 2, 2, 3)), {"precision": "bfloat16"}),
}


@pytest.fixture
def replays(monkeypatch):
    """The calls that a graph answered."""
    call, found = Graphed.__call__, []

    def watched(graphed, **inputs):
        outputs = call(graphed, **inputs)
        if graphed.graph and outputs is graphed.outputs:
            found.append(graphed)
        return outputs

    monkeypatch.setattr(Graphed, "__call__", watched)
    return found


@pytest.mark.parametrize("design", slow_except(DESIGNS, "mlp"))
def test_graphs_train_and_sample_as_plain_calls_do(design, device, replays, tmp_path):
    data, options = DESIGNS[design]
    options = options | {"labels": LABELS, "device": device, "steps": 6}
    train(data, tmp_path / "plain", cuda_graphs=False, **options)
    assert not replays
    model = train(data, tmp_path / "graphed", **options)
    assert len(replays) == 4
    assert_same_state(tmp_path / "graphed", tmp_path / "plain", within=1e-6)
    plain, graphed = (
        model.sample(5, batch=2, steps=3, guidance=2, cuda_graphs=one, **FLOAT32) for one in (False, True)
    )
    assert len(replays) == 8  # the last, smaller batch runs as it is
    assert_close(graphed, plain)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["waits", "draws"])
def test_a_network_that_cannot_be_replayed_trains_without_a_graph(fault, device, replays, monkeypatch, tmp_path):
    forward = MLP.forward
    change = {"waits": lambda y: y + 0 * float(y.detach().sum()), "draws": lambda y: y + torch.randn_like(y)}[fault]
    monkeypatch.setattr(MLP, "forward", lambda *arguments, **maps: change(forward(*arguments, **maps)))
    with pytest.warns(ss.Notice, match="CUDA graph failed"):
        train(TABLE, tmp_path / "tried", device=device, steps=5)
    assert not replays
    assert torch.randn(8, device=device).isfinite().all()  # a capture takes over the global generator
    if fault == "waits":
        train(TABLE, tmp_path / "plain", device=device, steps=5, cuda_graphs=False)
        assert_same_state(tmp_path / "tried", tmp_path / "plain")
