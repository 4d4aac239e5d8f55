"""`torch.export` with a dynamic batch, and a loop whose body is traced only once."""

import io
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stderr
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from sigmaspace.errors import InputError

#: The size of the batch that is traced. The tracer would take a size of one to be fixed.
TRACED_BATCH = 2


def trace(module: nn.Module, inputs: Sequence[Tensor], batch_axes: Mapping[int, int | None] = {}) -> ExportedProgram:
    """Each input has its batch along the first axis, unless `batch_axes` gives another for its position, or None."""
    shapes: Any = torch.export.ShapesCollection()
    for position, tensor in enumerate(inputs):
        axis = batch_axes.get(position, 0)
        if axis is not None:
            shapes[tensor] = {axis: torch.export.Dim.DYNAMIC}
    try:
        with redirect_stderr(io.StringIO()):  # where it prints the graph if it fails
            return torch.export.export(module, tuple(inputs), dynamic_shapes=shapes, strict=False)
    except InputError:
        raise
    except Exception as error:  # the tracer has many ways to fail on a part of one's own
        raise InputError(
            f"torch.export cannot trace this model: {first_cause(error)}. Your own parts must use torch's operations, "
            "and not branch on a tensor's values or fix the batch's size. Otherwise, export a .safetensors file."
        ) from error


def first_cause(error: BaseException) -> str:
    """Return the first line of the error that began a chain of them."""
    if error.__cause__:
        return first_cause(error.__cause__)
    return str(error).strip().partition("\n")[0][:300].rstrip(".")


class TracedLoop(nn.Module):
    """Repeats `step(index, *carried, *fixed) -> carried`, as one `while_loop` in a graph.

    A loop's body may use no tensor that it is not handed. Tracing the step first finds them all.
    """

    def __init__(self, step: ExportedProgram) -> None:
        super().__init__()
        self.body: Callable[..., Any] = step.graph_module.forward
        by_name = {**step.state_dict, **step.constants}
        specs = step.graph_signature.input_specs
        needed = [by_name[spec.target] for spec in specs if spec.kind != InputKind.USER_INPUT]
        distinct = {id(tensor): tensor for tensor in needed}  # a weight may have two names
        #: For each tensor that the body needs, its index among the buffers.
        self.buffer_indices = [list(distinct).index(id(tensor)) for tensor in needed]
        for index, tensor in enumerate(distinct.values()):
            self.register_buffer(f"tensor_{index}", tensor)

    def forward(self, indices: range, carried: Sequence[Tensor], fixed: Sequence[Tensor]) -> tuple[Tensor, ...]:
        buffers = tuple(self.buffers())
        buffers_start = len(carried)
        fixed_start = buffers_start + len(buffers)

        def is_unfinished(index: Tensor, *_: Tensor) -> Tensor:
            return index < indices.stop

        def body(index: Tensor, *operands: Tensor) -> tuple[Tensor, ...]:
            weights = [operands[buffers_start + offset] for offset in self.buffer_indices]
            results = self.body(*weights, index[None], *operands[:buffers_start], *operands[fixed_start:])
            return index + 1, *results

        first = torch.full((), indices.start)
        _, *results = torch.ops.higher_order.while_loop(is_unfinished, body, (first, *carried), (*buffers, *fixed))
        return tuple(results)
