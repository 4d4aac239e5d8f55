"""The options of reading data."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from numpy.typing import ArrayLike

from sigmaspace.data.format import Format

#: Which splits to read. "fit" is the training and validation splits, and "held-out" is test, or else validation.
Selection = Literal["all", "fit", "train", "held-out"]
#: Reads a file of labels, given the count of examples and any files by whose names it may list them.
LabelReader = Callable[[int, Sequence[Path] | None], ArrayLike]
AnyRequest = TypeVar("AnyRequest", bound="ReadRequest")


@dataclass(frozen=True)
class ReadRequest:
    """How some data is to be read. A modality's `read` may ignore all of it.

    Attributes:
        labels: the labels that the user gave, which replace the data's own.
        classes: whether the data's own labels are wanted.
        condition_names: the conditions to take from the data itself, if it has parts of these names.
        missing: whether gaps become NaN. Otherwise they are refused.
        sets_gaps_aside: whether gaps are instead filled with stand-ins, and marked in the data set's `present`.
        like: the format that the examples must have, if they are read for a model.
        encoding: the encoding of text files, if it is not to be detected.
        splits: which splits to read, if the data has any.
        options: the options that only some kinds of data have, such as `size`, by keyword.
    """

    labels: ArrayLike | LabelReader | None = None
    classes: bool = True
    condition_names: Collection[str] = ()
    missing: bool = False
    sets_gaps_aside: bool = False
    like: Format | None = None
    encoding: str | None = None
    splits: Selection = "all"
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        """A request from keywords. Those that are not fields of this class go into `options`."""
        names = {entry.name for entry in fields(cls)}
        own = {name: value for name, value in keywords.items() if name in names}
        others = {name: value for name, value in keywords.items() if name not in names}
        return cls(**own, options=others)

    def as_type(self, subclass: type[AnyRequest]) -> AnyRequest:
        """The same request as a subclass that has fields for some of the `options`."""
        keywords = {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.name != "options"}
        return subclass.of(**keywords, **self.options)

    @property
    def wants_own_labels(self) -> bool:
        return self.classes and self.labels is None

    def given_labels(self, count: int, files: Sequence[Path] | None = None) -> ArrayLike | None:
        """The user's labels for `count` examples. A file of labels may list them by the names of these `files`."""
        if callable(self.labels):
            return self.labels(count, files)
        return self.labels
