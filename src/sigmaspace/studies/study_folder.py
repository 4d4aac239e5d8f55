"""The folder that `study` writes in, and what a stopped job had finished there."""

from collections.abc import Sequence

from sigmaspace.files import Ledger
from sigmaspace.files.outputs import Output
from sigmaspace.sampling.job_cache import JobCache
from sigmaspace.studies.figures import Result
from sigmaspace.tables.io.results import Row, table_bytes


class StudyFolder:
    """The ledger says which files a job wrote. The cache holds their rows at full precision, until the job ends."""

    def __init__(self, output: Output, identity: str | None) -> None:
        self.output = output
        self.ledger, self.job, self.cache = Ledger(output.path), identity, JobCache("study", identity)

    def begin(self, studies: Sequence[str]) -> dict[str, Sequence[Row]]:
        """Refuse if a file is in the way. Otherwise return the rows of the studies that this job has finished."""
        files = {file for name in studies for file in _files(name)}
        self.output.refuse_protected(self.output.path / file for file in files)
        own = {file for file, job in self.ledger.written().items() if job == self.job}
        saved = {name: content["rows"] for name in studies if (content := self.cache.read(name)[0])}
        stopped = bool(saved) or not own >= files
        replaced = sorted(files - own if stopped else files)
        self.ledger.refuse_foreign(replaced)
        self.output.refuse_existing(self.output.path / file for file in replaced)
        return {name: rows for name, rows in saved.items() if own.issuperset(_files(name))}

    def put(self, name: str, result: Result) -> None:
        for file, content in zip(_files(name), (table_bytes(result.rows), result.png()), strict=True):
            self.ledger.put(file, content, self.job or "")
        self.cache.put(name, {"rows": result.rows}, {}, at_once=True)


def _files(name: str) -> tuple[str, str]:
    return f"{name}.csv", f"{name}.png"
