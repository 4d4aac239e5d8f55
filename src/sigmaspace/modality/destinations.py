"""The places that a job writes its samples to, and the checks that come before it makes any."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sigmaspace import cluster
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.errors import InputError, notify
from sigmaspace.files import NoRoom
from sigmaspace.files.outputs import Output
from sigmaspace.modality.writers import SampleWriter


class Destination(Output):
    """An output for samples, with the writer of its format. The samples come in a group for each size."""

    def __init__(
        self,
        writer: SampleWriter,
        path: Path,
        overwrite: bool = False,
        inputs: Iterable[Path] = (),
        flag: str = "--out",
        job: str | None = None,
    ) -> None:
        super().__init__(path, overwrite, inputs, is_folder=writer.is_folder, flag=flag, job=job)
        self.writer = writer

    def require_suitable_for(self, groups: Sequence[PendingSamples]) -> None:
        if len(groups) > 1 and not self.is_folder:
            raise InputError(f"The results differ in size, so {self.path} cannot hold them all. Name a folder.")
        for samples in groups:
            self.writer.require_suitable(samples, self.path)
            self.writer.require_disk(samples, self.path)
        self.require_suitable()

    def write(self, groups: Sequence[PendingSamples]) -> None:
        """Make the samples and write them, while the job is `owning` this place."""
        if self.writer.is_read_with_folders and cluster.rank() == 0 and self.inputs.enclose(self.path):
            notify(f"{self.path} is inside a folder of the data, and will be read as part of it. Move it afterwards.")
        self.writer.write(groups, self.path)


@contextmanager
def owning(plan: Mapping[Destination, Sequence[PendingSamples]]) -> Iterator[None]:
    """Lock each place that the plan gives samples to. Every refusal comes before any sample is made.

    A place with no samples is a file that the job writes itself.
    """

    def require_suitable() -> None:
        for destination, groups in plan.items():
            destination.require_suitable_for(groups)

    def require_free() -> None:
        # A refusal that suggests --overwrite comes after those that it would not lift.
        claims = {destination: destination.writer.claim(groups, destination) for destination, groups in plan.items()}
        for destination, paths in claims.items():
            destination.refuse_existing(paths)

    cluster.on_rank_zero(require_suitable)
    with ExitStack() as stack:
        for destination in plan:
            stack.enter_context(destination.owned(cluster.on_rank_zero))
        cluster.on_rank_zero(require_free)
        try:
            yield
        except InputError as error:
            # The same seed would fail again, unless the cause is a full disk or a process that was lost.
            if not isinstance(error, NoRoom) and cluster.world_size() == 1:
                for destination in plan:
                    destination.forget_unused_seed()
            raise
