"""Writing a run's tensors, which goes on beside the training if an accelerator or other ranks would wait."""

from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from torch import Tensor

from sigmaspace.store import tensorfile

#: A snapshot, a checkpoint and a model, each of which holds a copy of its tensors until it is written.
MAX_PENDING = 3


class Writer:
    """Files are written in the order that they were given, and none after one that failed.

    One process that trains on the CPU leaves no core idle, so there a `background` thread would gain nothing.
    """

    def __init__(self, background: bool = False) -> None:
        self.thread = ThreadPoolExecutor(1) if background else None
        self.pending: deque[Future[None]] = deque()

    def write(
        self,
        path: Path,
        kind: str,
        content: Mapping[str, Any],
        tensors: Mapping[str, Tensor],
        then: Callable[[], None] = lambda: None,
    ) -> None:
        """Write the tensors as they are now, and call `then` once the file is whole."""
        self.check(max_pending=MAX_PENDING - 1)
        if self.thread:  # training goes on changing them
            tensors = {name: _copy(tensor.detach()) for name, tensor in tensors.items()}

        def work() -> None:
            tensorfile.write(path, kind, content, tensors)
            then()

        self.submit(work)

    def submit(self, write: Callable[[], None]) -> None:
        """Do any other writing in its turn."""
        if self.thread is None:
            write()
            return
        earlier = list(self.pending)[-1:]

        def write_unless_earlier_failed() -> None:
            for future in earlier:
                future.result()
            write()

        self.pending.append(self.thread.submit(write_unless_earlier_failed))

    def check(self, max_pending: int) -> None:
        """Wait until at most so many files are unwritten, and raise the error of any that failed."""
        while self.pending and (len(self.pending) > max_pending or self.pending[0].done()):
            self.pending.popleft().result()

    def close(self) -> None:
        if self.thread:
            self.thread.shutdown()


def _copy(tensor: Tensor) -> Tensor:
    """CUDA queues a copy on the device, for the other thread to fetch. MPS cannot be used from two threads."""
    if tensor.is_cuda:
        return tensor.clone()
    return tensor.to("cpu", copy=True)
