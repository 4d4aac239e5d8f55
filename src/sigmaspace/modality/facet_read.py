"""The members of `Modality` for reading."""

from collections.abc import Collection
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from sigmaspace.data.dataset import Dataset
from sigmaspace.data.read_request import ReadRequest

#: The options of reading that only some kinds of data have a use for.
READ_OPTIONS = ("size", "crop", "channels", "columns", "condition_columns", "types", "header")


class Reading:
    #: Those of `READ_OPTIONS` that your `read` looks for in `request.options`. The others are refused for you.
    read_options: ClassVar[Collection[str]] = ()

    def reads(self, source: Any) -> bool:
        """Whether `source` is data of this kind.

        Your own modality is asked before the built-in ones, and only about the `Path` of a file or folder that exists.
        """
        return False

    def read(self, source: Any, request: ReadRequest) -> Dataset | ArrayLike:
        """Return the examples [N, ...] of a `source` that it `reads`, or a `Dataset` that has their labels too.

        The user's own labels and conditions are attached afterwards, and the result is checked against any model.
        """
        raise NotImplementedError
