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
EXAMPLES = 2


def trace(module: nn.Module, inputs: Sequence[Tensor], batch_axes: Mapping[int, int | None] = {}) -> ExportedProgram:
    """Each input has its batch along the first axis, unless `batch_axes` gives another for its place, or None."""
    shapes: Any = torch.export.ShapesCollection()
    for place, tensor in enumerate(inputs):
        if (axis := batch_axes.get(place, 0)) is not None:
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
    """The first line of the error that began a chain of them."""
    if error.__cause__:
        return first_cause(error.__cause__)
    return str(error).strip().partition("\n")[0][:300].rstrip(".")


class Loop(nn.Module):
    """Repeats `step(index, *carried, *fixed) -> carried`, as one `while_loop` in a graph.

    A loop's body may use no tensor that it is not handed. Tracing the step first finds them all.
    """

    def __init__(self, step: ExportedProgram) -> None:
        super().__init__()
        self.body: Callable[..., Any] = step.graph_module.forward
        named = {**step.state_dict, **step.constants}
        wanted = [named[one.target] for one in step.graph_signature.input_specs if one.kind != InputKind.USER_INPUT]
        held = {id(tensor): tensor for tensor in wanted}  # a weight may have two names
        self.places = [list(held).index(id(tensor)) for tensor in wanted]
        for place, tensor in enumerate(held.values()):
            self.register_buffer(f"tensor_{place}", tensor)

    def forward(self, indices: range, carried: Sequence[Tensor], fixed: Sequence[Tensor]) -> tuple[Tensor, ...]:
        held = tuple(self.buffers())
        count, split = len(carried), len(carried) + len(held)

        def goes_on(index: Tensor, *_: Tensor) -> Tensor:
            return index < indices.stop

        def body(index: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
            tensors = [rest[count + place] for place in self.places]
            return index + 1, *self.body(*tensors, index[None], *rest[:count], *rest[split:])

        first = torch.full((), indices.start)
        return torch.ops.higher_order.while_loop(goes_on, body, (first, *carried), (*held, *fixed))[1:]
