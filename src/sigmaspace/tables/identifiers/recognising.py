"""Whether a column identifies someone or something, by its values and its heading."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from sigmaspace.tables.identifiers import headings, names, streets
from sigmaspace.tables.identifiers.headings import says
from sigmaspace.tables.io.arrow import Array, matches, strings
from sigmaspace.tables.io.cells import Cells

Kind = Literal["name", "given name", "family name", "organisation", "street", "postcode", "category", "key"]

EMAIL = r"[^@\s]+@[^@\s]+\.[A-Za-z]{2,}"
UUID = r"\{?[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\}?"
OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
HEXTET = "[0-9a-fA-F]{1,4}"
IPV4 = rf"{OCTET}(?:\.{OCTET}){{3}}"
#: Texts that identify however often they repeat.
PERSONAL = "|".join(
    [
        f"(?:[^@]*<)?{EMAIL}>?",
        UUID,
        r"\+[0-9]{10,14}|\+[0-9]{1,3}[ .-]?\(?[0-9]{1,4}\)?(?:[ -][0-9]{2,8}){1,4}",  # telephone numbers
        r"(?:(?:00|\+)?1[ .-])?(?:\([0-9]{3}\) ?|[0-9]{3}[ .-])[0-9]{3}[ .-][0-9]{4}(?: ?x[0-9]+)?",
        r"\(?0[0-9]{2,4}\)?[ /-][0-9]{3,8}(?:[ -][0-9]{3,4})?|0[0-9](?:[ .][0-9]{2}){4}",
        r"[0-9]{3}-[0-9]{2}-[0-9]{4}|[0-9]{4}(?:[ -][0-9]{4}){3}",  # social security and card numbers
        r"[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?",  # IBAN
        IPV4,
        f"(?:{HEXTET}:){{7}}{HEXTET}|(?:{HEXTET}:){{1,6}}(?::{HEXTET}){{1,6}}",  # IPv6
        "[0-9a-fA-F]{2}(?::[0-9a-fA-F]{2}){5}|[0-9]*[a-f][0-9a-f]{23,}",  # hardware addresses and digests
    ]
)
#: 0800-1600 is a shift, though it has the form of a telephone number.
HOURS = "[0-2][0-9][0-5][05]-[0-2][0-9][0-5][05]"
TWO_NAMES = r"\p{Lu}\p{Ll}+,? \p{Lu}\p{Ll}+"
COMPANY = r".*( & | and ).*|.* (Ltd|LLC|PLC|Inc|Co|Corp|Group|GmbH|AG|KG|S\.?A|S\.?L|B\.?V|AB)\.?"
#: So few distinct values may be a small table's categories, even if none repeats.
FEW = 20
#: A key of anything but people is an ordinary category if it repeats, and has at most so many values.
MAX_ORDINARY_KEYS = 100
#: With fewer distinct values, a likeness to names may be chance.
MIN_FOR_A_GUESS = 10
MAX_EXAMINED = 300


class DistinctTexts:
    """A column's distinct texts, of which an even sample is examined."""

    def __init__(self, cells: Cells, present: np.ndarray) -> None:
        texts, counts = cells.tally(present)
        self.count = len(counts)
        self.seldom_repeat = self.count > max(counts.sum() / 2, 1)
        self.sample: list[str] = texts[:: max(self.count // MAX_EXAMINED, 1)].to_pylist()

    def share(self, test: Callable[[str], object]) -> float:
        """The share of the texts that pass a test."""
        return sum(bool(test(text)) for text in self.sample) / len(self.sample)

    def share_matching(self, pattern: str) -> float:
        return float(matches(strings(self.sample), pattern).mean())


def kind_of_numbers(cells: Cells) -> Kind | None:
    """What a column of integers identifies, if anything."""
    values = DistinctTexts(cells, cells.present)
    if values.share_matching("[01]") == 1 and values.count <= 2:  # a flag
        return None
    if _are_card_numbers(values.sample) or _is_key(cells.name, values):
        return "key"
    # Short numbers under "phone" may count calls.
    if says(cells.name, headings.CONTACT) and values.share_matching(r"\+?[0-9]{7,}") > 0.8:
        return "key"
    if values.share_matching("0[1-9][0-9]{8,9}") > 0.8 and not says(cells.name, headings.THING):  # telephone numbers
        return "key"
    if says(cells.name, headings.PERSON) and values.share_matching("[0-9]{4,}") == 1 and not values.seldom_repeat:
        return "key"
    return None


def are_personal(texts: Array, share: float) -> bool:
    """Whether this share of some texts identify people, however often they repeat."""
    return bool((matches(texts, PERSONAL) & ~matches(texts, HOURS)).mean() >= share)


def kind_of_text(cells: Cells) -> Kind | None:
    """What a column of text identifies, if anything."""
    heading = cells.name
    values = DistinctTexts(cells, cells.present_words)
    if are_personal(strings(values.sample), 0.5) or _are_card_numbers(values.sample):
        return "key"
    if not says(heading, headings.THING):
        return _by_heading(heading, values) or _by_values(values)
    if values.seldom_repeat and says(heading, headings.KEY, headings.ANY_NAME):
        return "key"
    if values.count < MIN_FOR_A_GUESS:
        return None
    return _beyond_doubt(values)


def _is_key(heading: str, values: DistinctTexts) -> bool:
    if says(heading, headings.PERSON_KEY):
        return True
    if not says(heading, headings.KEY):
        return False
    return values.seldom_repeat or (values.count > MAX_ORDINARY_KEYS and not says(heading, headings.THING))


def _by_heading(heading: str, values: DistinctTexts) -> Kind | None:
    are_many = values.seldom_repeat or values.count > FEW
    if says(heading, headings.GIVEN_NAME):
        return "given name"
    if says(heading, headings.FAMILY_NAME):
        return "family name"
    if _is_key(heading, values):
        return "key"
    if says(heading, headings.CONTACT) and (are_many or values.share_matching(r"\S+@\S+") > 0.5):
        return "key"
    if says(heading, headings.STREET) and (are_many or values.share_matching(r"\S+ .*") > 0.5):
        return "street"
    if says(heading, headings.PERSON_NAME):
        return _as_names(values) or _as_labels(values)

    if says(heading, headings.PERSON):
        are_labels = _are_individuals(values)
    elif says(heading, headings.ANY_NAME):
        are_labels = values.seldom_repeat
    else:
        return None
    if are_labels:
        return _as_names(values) or _as_labels(values)
    return _as_names(values)


def _are_individuals(values: DistinctTexts) -> bool:
    """Whether texts under a heading such as "customer" are its members. A few words may be its segments."""
    are_brackets = values.share_matching(r"[<>]?[0-9]+(-[0-9]+|\+)?") >= 0.5
    are_codes = values.share_matching(r"\S*[0-9]{2}\S*") > 0.8 and not are_brackets
    are_like_names = values.count > 5 and values.share_matching(TWO_NAMES) > 0.8
    return values.seldom_repeat or values.count >= MIN_FOR_A_GUESS or are_codes or are_like_names


def _as_names(values: DistinctTexts) -> Kind | None:
    """The kind of name that the texts are, if any. Their heading suggests people, so little evidence is enough."""
    if values.share_matching(COMPANY) >= 0.3:
        return "organisation"
    if values.share(names.is_full_name) >= 0.4:
        return "name"
    return _as_single_names(values, 0.6)


def _as_labels(values: DistinctTexts) -> Kind:
    """The kind of stand-in for texts that name someone, but are not known names."""
    if values.share_matching(TWO_NAMES) > 0.8:
        return "name"
    if values.share_matching(r"\pL\S* .*") > 0.5:
        return "organisation"
    return "key"


def _as_single_names(values: DistinctTexts, share: float) -> Kind | None:
    given, family = names.known()
    if values.share(lambda text: headings.folded(text) in given) >= share:
        return "given name"
    if values.share(lambda text: headings.folded(text) in family) >= share:
        return "family name"
    return None


def _by_values(values: DistinctTexts) -> Kind | None:
    if values.count < 3:
        return None
    if values.count < MIN_FOR_A_GUESS:
        return _beyond_doubt(values)
    if values.share(streets.locale_of_address) >= 0.5 or streets.are_numbered_places(values.sample):
        return "street"
    if values.share(names.is_full_name) >= 0.6:
        return "name"
    return _as_single_names(values, 0.85)


def _beyond_doubt(values: DistinctTexts) -> Kind | None:
    """A stricter test, for few texts or a heading of things, since "Sierra Leone" and "Ruby Red" look like names."""
    if values.share(streets.locale_of_address) >= 0.8:
        return "street"
    if values.share(lambda text: names.is_full_name(text, strictly=True)) >= 0.65:
        return "name"
    return None


def _are_card_numbers(texts: Sequence[str]) -> bool:
    """Whether these distinct texts are too many to have a card's length and Luhn's check digit by chance."""
    if len(texts) < 5 or not matches(strings(texts), "[1-9][0-9]{11,18}").all():
        return False
    return sum(map(_passes_luhn_check, texts)) / len(texts) > 0.9


def _passes_luhn_check(number: str) -> bool:
    """From the right, every second digit is doubled and reduced to one digit. The sum must then end in 0."""
    doubled = number[-2::-2].translate(str.maketrans("0123456789", "0246813579"))
    return sum(map(int, number[::-2] + doubled)) % 10 == 0
