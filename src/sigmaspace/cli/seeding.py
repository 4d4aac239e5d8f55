"""The seed of a command that makes samples."""

from collections.abc import Mapping
from typing import Any

from sigmaspace import cluster
from sigmaspace.files.outputs import Output
from sigmaspace.model.base import BaseModel
from sigmaspace.sampling import seeding


class CommandSeed:
    """The user's own, or else that of a job that was stopped at the same output, or else a new one."""

    def __init__(self, model: BaseModel, options: Mapping[str, Any], output: Output) -> None:
        self.is_drawn = seeding.needs_seed(model, options)
        self.value: int = options.get("seed", 0)
        if self.is_drawn:
            self.value = cluster.on_rank_zero(lambda: output.remembered_seed or seeding.new_seed())

    def announce(self, output: Output) -> None:
        """Print a drawn seed, and note it beside the output. Call it once the job owns that, and has been checked."""
        if self.is_drawn and cluster.rank() == 0:
            output.remember_seed(self.value)
            print(f"The seed is {self.value}. To get the same result again, pass --seed {self.value}.", flush=True)
