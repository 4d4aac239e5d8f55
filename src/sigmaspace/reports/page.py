"""The contents of a report, and its HTML."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files

import jinja2

from sigmaspace.maths.schedules import Schedule
from sigmaspace.reports import plots
from sigmaspace.reports.measuring import Findings
from sigmaspace.reports.sharing import PathShortener
from sigmaspace.tables.io.results import Row

#: Every page holds these bytes, which show that sigmaspace wrote it.
SIGNATURE = b" sigmaspace</title>"


@dataclass
class ReportPage:
    """All that a page shows. What is None or empty is left out.

    Attributes:
        name: the run's.
        steps, minutes, spent: how far it has come, the last as a share of its budget.
        log: the rows of its log.
        previews: the PNG files of its samples, by the step at which they were made.
        command: the command that makes the run again.
        settings: its choices, as pairs of a title and a text.
        notes: what the reader should know first.
    """

    name: str
    steps: int
    minutes: float
    spent: float
    log: Sequence[Row]
    previews: Mapping[int, bytes]
    command: str
    settings: Sequence[tuple[str, str]] = ()
    schedule: Schedule | None = None
    findings: Findings | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def shows_samples(self) -> bool:
        return self.findings is None or self.findings.exhibits.disclosure.samples

    def html(self, shorten: PathShortener) -> str:
        """One page, with its pictures inside it, and with the paths in its texts shortened."""
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["embedded"] = _data_url
        environment.filters["shortened"] = shorten
        template = environment.from_string((files("sigmaspace.reports") / "report.html").read_text("utf-8"))
        return template.render(page=self, findings=self.findings, plots=plots)


def _data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
