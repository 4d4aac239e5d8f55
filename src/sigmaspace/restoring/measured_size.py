"""Finding the size of the examples that were measured."""

from collections.abc import Sequence

from sigmaspace.arrays.datasets import ArrayDataset
from sigmaspace.arrays.resized import at_size
from sigmaspace.data.layout import model_shape
from sigmaspace.data.wording import shape_text
from sigmaspace.errors import InputError
from sigmaspace.model.base import BaseModel
from sigmaspace.reading.sizes import parse_sides
from sigmaspace.reading.whole import size_of
from sigmaspace.restoring.forward_model import ForwardModel
from sigmaspace.restoring.measurement_space import typical_states


def at_measured_size(
    model: BaseModel, data: ArrayDataset, forward: ForwardModel, size: int | str | Sequence[int] | None
) -> BaseModel:
    """The model at the size of the examples that were measured. Only a user's function leaves a `size` to give."""
    if size is not None:
        size = parse_sides(size, model)
    if not forward.function:
        implied = tuple(side * forward.factor for side in size_of(data, model.codec.format))
        if size:
            raise InputError(
                f"Without an operator, the measurement makes the result {shape_text(implied)}. Remove --size."
            )
        return at_size(model, implied)

    measured_shape = data.examples.shape[1:]
    candidates = [size] if size else _likely_sizes(model, measured_shape, forward.factor)
    errors = []
    for candidate in candidates:
        try:
            resized = at_size(model, candidate)
            examples = resized.codec.to_data(typical_states(resized, 2))
            forward.check_function(resized.codec.format, examples, measured_shape)
            return resized
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _likely_sizes(model: BaseModel, measured_shape: tuple[int, ...], factor: int) -> list[tuple[int, ...]]:
    """The model's own size, and then the one that the measurement implies if the function keeps the grid."""
    format = model.codec.format
    sizes = [format.shape[1:]]
    if len(format.shape) > 1 and len(measured_shape) == len(format.data_shape):
        measured_size = model_shape(measured_shape, format.channel_axis)[1:]
        sizes.append(tuple(side * factor for side in measured_size))
    return sizes
