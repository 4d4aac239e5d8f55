"""Where the mixture is the default, and fitting it to a run's data within the budget."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from sigmaspace.arrays.augmentation import moved
from sigmaspace.data.conditioners.base import Conditioners
from sigmaspace.data.dataset import FULL_WEIGHT
from sigmaspace.data.source import ArraySource, Source, checked
from sigmaspace.data.transform_codec import AnyCodec
from sigmaspace.devices import CPU
from sigmaspace.latents.sources import StreamedLatents, batch_codec
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.tensors import per_example
from sigmaspace.mixture.fitting import HELD_OUT_SHARE, MAX_HELD_OUT
from sigmaspace.mixture.parts import Fitted
from sigmaspace.registry import as_text, describe
from sigmaspace.text.conditioners import Tokens
from sigmaspace.training.batches import encoded, for_denoiser, naming_new_classes
from sigmaspace.training.settings import Settings

Part = TypeVar("Part", bound=Fitted)

#: Fitting runs on the host, whose nominal speed is this, and may take this share of the budget.
HOST_FLOPS, SHARE_OF_THE_BUDGET = 8e10, 0.1
#: Its operations for each example: for each value, with reading and transforms, and for each leading coordinate.
FLOPS_FOR_A_VALUE, FLOPS_FOR_A_COORDINATE = 400, 3000
MIN_EXAMPLES, MAX_EXAMPLES = 32, 2**16
#: Each of these has to pass through the autoencoder before the first step.
MAX_STREAMED_LATENTS = 512
#: Fitting takes its examples in batches of about this many values.
BATCH_ELEMENTS = 2**22
MAX_VALUES_EQUAL_BY_CHANCE = 64
#: An evaluation of the mixture may cost this share of the network's, or else this many operations.
SHARE_OF_THE_NETWORK, MIN_FLOPS = 0.5, 2e7


def suits(settings: Settings, training: Source) -> bool:
    """Whether the mixture is the default. It is for EDM's design, on enough examples that have all their values."""
    named = any(name in settings for name in ("preconditioning", "objective", "schedule"))
    for_diffusers = str(settings.get("net")).partition(":")[0] == "diffusers"  # whose pipelines have no place for it
    if named or for_diffusers or settings["paper"] or settings["recipe"] != "edm":
        return False
    return _available(_unmasked(training)) >= MIN_EXAMPLES and has_whole_examples(training)


def has_whole_examples(training: Source) -> bool:
    """Whether there are examples to fit to in which every value counts."""
    batch = checked(_unmasked(training).head(2))
    return batch.mask is None and batch.weight is None


def _unmasked(training: Source) -> Source:
    """Only the examples that count in full, if they are most of every class. A mixture would learn what is masked."""
    if not isinstance(training, ArraySource) or training.data.masks is None:
        return training
    data, rows = training.data, training.rows
    is_whole = training.data.masks.reshape(len(data), -1).min(1)[rows] == FULL_WEIGHT
    labels = np.zeros(len(rows), int) if data.labels is None else data.labels[rows]
    if (2 * np.bincount(labels, is_whole) < np.bincount(labels)).any():
        return training
    return replace(training, data=replace(data, masks=None), rows=rows[is_whole])


def within_budget(part: Part, shape: tuple[int, ...], training: Source, seconds: float, flops: float) -> Part:
    """The part with the limits that it lacks, for a run of these nominal seconds and a network of this cost."""
    size = math.prod(shape)
    each = FLOPS_FOR_A_VALUE * size + FLOPS_FOR_A_COORDINATE * min(size, 1024)
    affordable = min(max(SHARE_OF_THE_BUDGET * seconds * HOST_FLOPS / each, 8 * MIN_EXAMPLES), MAX_EXAMPLES)
    given = describe(part)["options"]
    limits = {
        "examples": int(min(affordable, _available(_unmasked(training)))),
        "flops": float(f"{max(SHARE_OF_THE_NETWORK * flops, MIN_FLOPS):.2g}"),
    }
    if _has_windows(training):  # clusters of them stand for stretches of time, which do not come again
        limits["components"] = 1
    return part.changed(**{name: limit for name, limit in limits.items() if given[name] is None})


def _has_windows(training: Source) -> bool:
    return isinstance(training, ArraySource) and training.data.windows is not None


def as_typed(part: Fitted) -> str:
    """What fits the same mixture again, whatever the budget and the machine."""
    description = describe(part)
    options = {name: value for name, value in description["options"].items() if value and name != "sizes"}
    return as_text(description | {"options": options})


def fitted(part: Part, training: Source, codec: AnyCodec, conditioners: Conditioners, settings: Settings) -> Part:
    return part.fit_stream(examples_for(part, training, codec, conditioners, settings))


def examples_for(
    part: Fitted, training: Source, codec: AnyCodec, conditioners: Conditioners, settings: Settings
) -> Iterator[Batch]:
    """As many encoded examples as the part is to be fitted to, in random order."""
    training = _unmasked(training)
    count = int(min(describe(part)["options"]["examples"], _available(training)))
    with naming_new_classes(training):
        for source, number in _fitted_and_held_out(training, count):
            yield from _examples(source, number, codec, conditioners, settings["flip"])


def _fitted_and_held_out(training: Source, count: int) -> list[tuple[Source, int]]:
    """The fit holds out its last examples. Windows of a series need times of their own, or it would learn them."""
    fitting, held_out = training.split(HELD_OUT_SHARE, MAX_HELD_OUT) if _has_windows(training) else (training, None)
    if held_out is None:
        return [(training, count)]
    count = int(min(count, _available(fitting)))
    return [(fitting, count), (held_out, int(min(math.ceil(HELD_OUT_SHARE * count), _available(held_out))))]


def _available(training: Source) -> float:
    """An example that came twice could be both fitted and held out. A large picture holds many separate crops."""
    if not isinstance(training, ArraySource):
        return MAX_STREAMED_LATENTS if isinstance(training, StreamedLatents) else training._most_to_fit
    whole = training.data.examples.shape[1:]
    return len(training.rows) * (math.prod(whole) // math.prod(training.window or whole))


def _examples(training: Source, count: int, codec: AnyCodec, conditioners: Conditioners, flip: bool) -> Iterator[Batch]:
    """Examples as training will see them, but for its augmentations. They are the same for every seed."""
    generator, seen = torch.Generator().manual_seed(0), set[int]()
    token_width = sum(one.width for one in conditioners.values() if isinstance(one, Tokens))
    elements = math.prod(batch_codec(codec).format.shape) + token_width
    size = min(max(BATCH_ELEMENTS // elements, 64), count)
    for done, raw in zip(
        range(0, count, size), map(checked, training.batches(size, 0, 0, slice(0, size))), strict=False
    ):
        batch = _summarised(raw, codec, conditioners).rows(slice(count - done))
        batch = batch if isinstance(training, ArraySource) else batch.rows(_usable(batch.y, seen))
        if done and not len(batch.y):
            return
        batch = batch._replace(y=codec.dequantise(batch.y, generator))
        if batch.weight is not None:  # what does not count becomes the mean
            batch = batch._replace(y=batch.y.where(batch.weight > 0, 0), weight=None)
        if flip and codec.elementwise:
            flipped = torch.rand(len(batch.y), generator=generator) < 0.5
            batch = moved(batch, conditioners, lambda x: x.flip(-1).where(per_example(flipped, x), x))  # noqa: B023 (used at once)
        yield for_denoiser(batch, conditioners)


def _summarised(raw: Batch, codec: AnyCodec, conditioners: Conditioners) -> Batch:
    """The encoded batch, with one token in place of each example's many."""
    summaries = {
        name: conditioner.summarise(raw.condition[name])
        for name, conditioner in conditioners.items()
        if isinstance(conditioner, Tokens) and name in raw.condition
    }
    others = {name: values for name, values in raw.condition.items() if name not in summaries}
    batch = encoded(raw._replace(condition=others), codec, conditioners, CPU)
    return batch._replace(condition={**batch.condition, **summaries})


def _usable(y: Tensor, seen: set[int]) -> Tensor:
    """A stream's examples that are finite, and not among those `seen`. Small ones may be equal by chance."""
    usable = y.flatten(1).isfinite().all(1)
    for index, example in enumerate(y.numpy() if y[0].numel() > MAX_VALUES_EQUAL_BY_CHANCE else ()):
        usable[index] &= (key := hash(example.tobytes())) not in seen
        seen.add(key)
    return usable
