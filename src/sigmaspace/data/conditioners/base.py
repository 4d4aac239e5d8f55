"""The interface of a conditioner, and the set of them that a model has."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from sigmaspace.data.format import Format
from sigmaspace.data.wording import abbreviate, shape_text
from sigmaspace.devices import evaluating, send
from sigmaspace.errors import InputError, notify, suggestion
from sigmaspace.maths.capabilities import Part
from sigmaspace.maths.denoiser import Condition
from sigmaspace.maths.tensors import joined
from sigmaspace.pretrained.encoder import Pretrained

# The names of the conditions that have flags of their own.
LABEL = "label"  # the class
UNNAMED = "condition"  # a condition that was given no name
AUGMENTATION = "augmentation"  # what was done to an example in training
TEXT = "text"
TOKENS = "tokens"  # the user's own token embeddings


class Conditioner(Part):
    """Turns one named condition, such as a class, a text or a vector, into a tensor for the network.

    A subclass defines `encode` and `null`, whose output has one fixed shape. Training, classifier-free guidance,
    editing and scoring then work with it. One that is also a `torch.nn.Module` and defines `embed` is trained with the
    network, and saved with it.

    Attributes:
        argument: the network's keyword that receives the tensor. The built-in networks take "values",
            a vector that joins the embedding of the noise level; "maps", channels that are
            concatenated with x; "label", an index; and "tokens", a sequence to cross-attend to. A network of
            your own may take any. Conditioners that share a keyword are concatenated along axis 1.
        is_shareable: whether one given condition serves any number of samples. Otherwise each makes one sample.
    """

    kind: ClassVar[str] = "conditioner"
    argument: ClassVar[str] = "values"
    is_shareable: ClassVar[bool] = False
    #: What messages call its conditions, and the flag and the keyword that give one to a job.
    noun: ClassVar[str] = "condition"
    plural: ClassVar[str] = "conditions"
    flag: ClassVar[str] = "--condition"
    option: ClassVar[str] = "condition"
    #: The frozen network that it runs, if any. A saved model names that network, and does not hold it.
    pretrained: Pretrained | None = None

    def fit(self, conditions: np.ndarray) -> "Conditioner":
        """Return the conditioner to use for the training data's conditions. By default that is this one."""
        return self

    def encode(self, conditions: np.ndarray) -> Tensor:
        """Turn an array with one condition for each example, as the user gave them, into a tensor [B, ...]."""
        raise NotImplementedError

    def null(self) -> Tensor:
        """The tensor that stands for no condition, for one example. Classifier-free guidance guides away from it."""
        raise NotImplementedError

    def embed(self, encoded: Tensor) -> Tensor:
        """What the network receives of encoded conditions, or of null ones. By default they go as they are.

        It runs once for each sample, and not at each step.
        """
        return encoded

    @property
    def is_trained(self) -> bool:
        """Whether it is a module whose `embed` learns."""
        return isinstance(self, nn.Module) and type(self).embed is not Conditioner.embed

    def fixed_part(self, embedded: Tensor) -> Tensor:
        """The output of `embed`, with zeros wherever training changes it. A mixture is fitted to this."""
        return torch.zeros_like(embedded) if self.is_trained else embedded

    def measured_on(self, conditions: np.ndarray) -> "Conditioner":
        """The same conditioner, which knows how far these training conditions reach. By default it does not ask."""
        return self

    def notice(self, conditions: np.ndarray) -> str | None:
        """What to tell a user who gives these conditions, such as that they are far from those of training."""
        return None

    def example(self, generator: torch.Generator) -> Any:
        """Draw a condition for a sample that is given none. The default, None, means that one must be given."""
        return None

    def examples(self, generators: Sequence[torch.Generator]) -> list[Any]:
        """One `example` from each sample's own generator."""
        return [self.example(generator) for generator in generators]

    @property
    def format(self) -> Format | None:
        """The shape and type that conditions are read as and checked against, if they are arrays."""
        return None

    def is_blank(self, conditions: np.ndarray | None) -> bool:
        """Whether a job with these conditions, or with None, would have the `null` one for every sample."""
        return False

    def condense(self, conditions: np.ndarray) -> Tensor:
        """As much of `encode` as a preconditioning or a prior is fitted to, which may be far smaller and quicker."""
        return self.encode(conditions)

    @property
    def condensed_width(self) -> int:
        """The number of values that `condense` keeps of a condition, or 0 if it keeps them all."""
        return 0

    def summary(self) -> str:
        if self.format is None:
            return super().summary()
        return abbreviate(self.format.names) or shape_text(self.format.data_shape)


class Conditioners(dict[str, Conditioner]):
    """A model's conditioners by name, in the order in which they are concatenated."""

    @property
    def from_data(self) -> list[str]:
        """The conditions that come with the data, which training sometimes drops and guidance strengthens."""
        return [name for name in self if name != AUGMENTATION]

    @property
    def has_more_than_classes(self) -> bool:
        """Whether the data comes with any condition besides a class."""
        return bool(set(self.from_data) - {LABEL})

    @property
    def has_tokens(self) -> bool:
        """Whether the network cross-attends to a sequence, such as a text's."""
        return any(conditioner.argument == TOKENS for conditioner in self.values())

    @property
    def modules(self) -> list[nn.Module]:
        """Those that are trained."""
        return [part for part in self.values() if part.is_trained and isinstance(part, nn.Module)]

    def notify_of_unusual(self, conditions: Mapping[str, np.ndarray]) -> None:
        for name, values in conditions.items():
            notice = self[name].notice(values)
            if notice:
                notify(notice if name == UNNAMED else f"{name}: {notice}")

    def put(self, name: str, conditioner: Conditioner | None) -> None:
        """Set a condition's conditioner. None, or no classes, removes the condition."""
        if conditioner:
            self[name] = conditioner
        else:
            self.pop(name, None)

    def require_known(self, names: Iterable[str]) -> None:
        """Refuse a condition that the model was not trained with."""
        for name in names:
            if name in self.from_data:
                continue
            if name == LABEL:
                raise InputError("This model has no classes, so it cannot be given one. Remove --class or --labels.")
            known = [other for other in self.from_data if other != LABEL]
            if not known:
                raise InputError("This model was trained with no condition, so it takes none. Remove --condition.")
            raise InputError(
                f"This model has no condition named '{name}'.{suggestion(name, known)} It has: {', '.join(known)}."
            )

    def require_given(self, names: Iterable[str]) -> None:
        """Refuse if a condition is not among `names`, and cannot be drawn."""
        given = set(names)
        for name, conditioner in self.items():
            if name in given or conditioner.example(torch.Generator()) is not None:
                continue
            missing = "a condition" if name == UNNAMED else f"the condition '{name}'"
            if conditioner.format:
                missing += f" of shape {conditioner.format.data_shape}"
            flag = "--token-embeddings" if name == TOKENS else "--condition"
            raise InputError(f"This model must be given {missing}. Pass {flag}.")

    def encode(self, conditions: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        return {name: self[name].encode(values) for name, values in conditions.items()}

    def completed(self, encoded: Mapping[str, Tensor], count: int, device: torch.device) -> dict[str, Tensor]:
        """The encoded conditions of `count` examples, with the null one for each that is left out."""
        nulls = {name: conditioner.null() for name, conditioner in self.items() if name not in encoded}
        complete = {**encoded, **{name: null.expand(count, *null.shape) for name, null in nulls.items()}}
        return {name: send(values, device) for name, values in complete.items()}

    def arguments(self, encoded: Mapping[str, Tensor], count: int, device: torch.device) -> Condition:
        """The denoiser's keyword arguments for `count` examples, with no dropout. A condition left out is null."""
        with evaluating(*self.modules):
            return self.joined(self.embedded(encoded, count, device))

    def embedded(self, encoded: Mapping[str, Tensor], count: int, device: torch.device) -> dict[str, Tensor]:
        """What the network receives of each condition. A module runs in the mode, and on the device, that it is in."""
        complete = self.completed(encoded, count, device)
        embedded = {}
        for name, conditioner in self.items():
            values = complete[name]
            if conditioner.is_trained and isinstance(conditioner, nn.Module):
                values = send(values, next(conditioner.parameters(), values).device)
            embedded[name] = send(conditioner.embed(values), device)
        return embedded

    def joined(self, embedded: Mapping[str, Tensor]) -> Condition:
        by_argument = defaultdict(list)
        for name, conditioner in self.items():
            by_argument[conditioner.argument].append(embedded[name])
        return {argument: joined(tensors, dim=1) for argument, tensors in by_argument.items()}
