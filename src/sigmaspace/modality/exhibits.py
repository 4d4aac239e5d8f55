"""What a report shows of one kind of data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from sigmaspace.modality.evaluation import Evaluation


class Disclosure(NamedTuple):
    """What a page may show, given that it is made to be shared.

    Attributes:
        samples, real: whether it may show samples, and real examples.
        values: whether it may name any value of the data, as the axis of a histogram does.
        reason: why more is withheld than usual, if it is.
    """

    samples: bool
    real: bool
    values: bool = True
    reason: str | None = None

    @classmethod
    def of(cls, evaluation: Evaluation, shows_real: bool) -> Self:
        """Real examples are shown only on request, and so are samples that copy them."""
        if shows_real or not evaluation.has_copies:
            return cls(samples=True, real=shows_real)
        reason = "No samples are shown, since some are copies of training examples. --real-examples shows them."
        return cls(samples=False, real=False, reason=reason)


@dataclass(frozen=True)
class Exhibits:
    """A kind's own part of a report.

    Attributes:
        disclosure: what the whole page may show.
        shows_previews: whether the page draws samples, real examples and nearest neighbours with the kind's `preview`.
        shows_memorising: whether the page has its section on the nearest training examples.
        summary, details: HTML, which goes before and after the figures.
        figures: the bytes of PNG files, by their titles.
    """

    disclosure: Disclosure
    shows_previews: bool = True
    shows_memorising: bool = True
    summary: str = ""
    details: str = ""
    figures: Mapping[str, bytes] = field(default_factory=dict)
