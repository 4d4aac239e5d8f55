"""The folder that `study` writes in, and what a stopped job had finished there."""

from collections.abc import Sequence

from sigmaspace.files import Ledger
from sigmaspace.files.outputs import Output
from sigmaspace.sampling.job_cache import JobCache
from sigmaspace.studies.figures import Chart
from sigmaspace.tables.io.results import Row, table_bytes


class StudyFolder:
    """The ledger says which files a job wrote. The cache holds their rows at full precision, until the job ends."""

    def __init__(self, output: Output, identity: str | None) -> None:
        self.output = output
        self.identity = identity
        self.ledger = Ledger(output.path)
        self.cache = JobCache("study", identity)

    def begin(self, studies: Sequence[str]) -> dict[str, Sequence[Row]]:
        """Refuse if a file is in the way. Otherwise return the rows of the studies that this job has finished."""
        files = {file for name in studies for file in _files_of(name)}
        self.output.refuse_protected(self.output.path / file for file in files)
        own_files = {file for file, job in self.ledger.written().items() if job == self.identity}
        saved = self._saved_rows(studies)

        # A stopped job may replace its own files. One that finished is like any other, and needs --overwrite.
        replaced = files
        if saved or not own_files.issuperset(files):
            replaced = files - own_files
        self.ledger.refuse_foreign(sorted(replaced))
        self.output.refuse_existing(self.output.path / file for file in sorted(replaced))
        return {name: rows for name, rows in saved.items() if own_files.issuperset(_files_of(name))}

    def _saved_rows(self, studies: Sequence[str]) -> dict[str, Sequence[Row]]:
        saved = {}
        for name in studies:
            content, _ = self.cache.read(name)
            if content:
                saved[name] = content["rows"]
        return saved

    def put(self, name: str, chart: Chart) -> None:
        for file, content in zip(_files_of(name), (table_bytes(chart.rows), chart.png()), strict=True):
            self.ledger.put(file, content, self.identity or "")
        self.cache.put(name, {"rows": chart.rows}, {}, at_once=True)


def _files_of(study: str) -> tuple[str, str]:
    return f"{study}.csv", f"{study}.png"
