"""The folder that `study` writes in, and what a stopped job had finished there."""

from collections.abc import Sequence
from pathlib import Path

from sigmaspace.data.csv_writer import Row, table_bytes
from sigmaspace.files import Ledger, refuse_existing, require_folder
from sigmaspace.models.job_cache import JobCache
from sigmaspace.studies.figures import Result


class StudyFolder:
    """The ledger says which files a job wrote. The cache holds their rows at full precision, until the job ends."""

    def __init__(self, folder: Path, identity: str | None) -> None:
        self.ledger, self.job, self.cache = Ledger(folder), identity, JobCache("study", identity)

    def begin(self, studies: Sequence[str], overwrite: bool, data: Sequence[Path]) -> dict[str, Sequence[Row]]:
        """Refuse if a file is in the way. Otherwise return the rows of the studies that this job has finished."""
        require_folder(self.ledger.folder)
        files = {file for name in studies for file in _files(name)}
        for file in files:
            refuse_existing(self.ledger.folder / file, True, data)
        own = {file for file, job in self.ledger.written().items() if job == self.job}
        saved = {name: content["rows"] for name in studies if (content := self.cache.read(name)[0])}
        stopped = bool(saved) or not own >= files
        self.ledger.require_replaceable(sorted(files - own if stopped else files), overwrite)
        return {name: rows for name, rows in saved.items() if own.issuperset(_files(name))}

    def put(self, name: str, result: Result) -> None:
        for file, content in zip(_files(name), (table_bytes(result.rows), result.png()), strict=True):
            self.ledger.put(file, content, self.job or "")
        self.cache.put(name, {"rows": result.rows}, {}, at_once=True)


def _files(name: str) -> tuple[str, str]:
    return f"{name}.csv", f"{name}.png"
