"""ONNX forms of the operators that our models use and torch's exporter lacks."""

from typing import Any

import torch
from onnxscript import FLOAT, INT32, INT64, opset20

OPSET = 20
op: Any = opset20  # whose annotations admit no plain lists


def _searchsorted(
    sorted_sequence: FLOAT,
    self: FLOAT,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
) -> Any:
    """Count the knots below each value, since ONNX has no binary search and our tables are short."""
    knots = sorted_sequence
    if len(knots.shape or ()) > 1:
        knots = op.Unsqueeze(knots, [-2])
    compare = op.LessOrEqual if right or side == "right" else op.Less
    index_type = INT32 if out_int32 else INT64
    is_below = compare(knots, op.Unsqueeze(self, [-1]))
    return op.ReduceSum(op.Cast(is_below, to=index_type.dtype), [-1], keepdims=False)


def _bucketize(self: FLOAT, boundaries: FLOAT, out_int32: bool = False, right: bool = False) -> Any:
    return _searchsorted(boundaries, self, out_int32, right)


TRANSLATIONS: dict[Any, Any] = {
    torch.ops.aten.searchsorted.Tensor: _searchsorted,
    torch.ops.aten.bucketize.Tensor: _bucketize,
}
