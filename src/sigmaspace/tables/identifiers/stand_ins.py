"""Believable stand-ins for a column's values, which equal none of them.

A stand-in takes one text from each of some lists of parts. The lists are made once, while the real values are at hand
to be avoided, and saved with the model. So any count of stand-ins can be spelt later, and without Faker.
"""

import itertools
import math
import random
import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from sigmaspace.tables.identifiers import names, streets
from sigmaspace.tables.identifiers.headings import folded
from sigmaspace.tables.identifiers.recognising import EMAIL, IPV4, MAX_EXAMINED, Kind

Parts = tuple[tuple[str, ...], ...]

#: The lengths of a list of words. Only a column of single words gets more than the usual count.
MIN_WORDS = 40
USUAL_WORDS = 300
MAX_WORDS = 5000
#: For a list in which every candidate was real.
LAST_RESORT = ("Xqz",)
#: A code begins with one of so many beginnings that no real one has.
MIN_BEGINNINGS = 5
MAX_BEGINNINGS = 20
MAX_CODE_LENGTH = 64
COMPANY_ENDINGS = (" Ltd", " & Co.", " Group", " and Sons", " Trading", " Partners", " Inc.", " Brothers")
#: The reserved domain that no mail can reach.
DOMAIN = "@example.invalid"
#: A prime that is longer than any list, so that stepping by it meets every combination once.
STRIDE = 11400714819323198549


def spell(parts: Parts, number: int, is_unique: bool) -> str:
    """The stand-in with this number. Past the last combination they begin again, and unique ones then end in digits."""
    combinations = math.prod(map(len, parts))
    lap, place = divmod(number, combinations)
    place = (place + 1) * STRIDE % combinations
    chosen = []
    for part in parts:
        place, index = divmod(place, len(part))
        chosen.append(part[index])
    if lap and is_unique:
        chosen.append(str(lap))
    return "".join(chosen)


class StandIns:
    """Makes the parts for the private columns of one table, whose `real` texts they avoid."""

    def __init__(self, real: Iterable[str]) -> None:
        self.real = folded("\n".join(real))
        self.real_words = set(re.findall(r"[^\W\d_]{3,}", self.real))
        # With a seed that anyone knew, the names that were passed over would show which are real.
        self.random = random.Random(self.real.encode(errors="replace"))

    def parts(self, kind: Kind, texts: Sequence[str]) -> tuple[Parts, str]:
        """The parts for a column of these distinct texts, and a suffix. There are none if its texts have no pattern."""
        sample = texts[:: max(len(texts) // MAX_EXAMINED, 1)]
        if _mostly(sample, f".*{EMAIL}>?"):
            given, family = self._names(names.DEFAULT_LOCALE)
            return _cased((given, (".",), family), str.lower), DOMAIN
        if kind in ("key", "postcode", "category") or _mostly(sample, r"\S*[0-9]\S*"):
            return self._codes(texts, sample), ""
        if kind == "street":
            parts = self._streets(sample)
        else:
            parts = self._people(kind, sample, len(texts))
        have_case = all(text != text.swapcase() for text in sample)
        for case in (str.upper, str.lower):
            if have_case and all(text == case(text) for text in sample):
                return _cased(parts, case), ""
        return parts, ""

    def _people(self, kind: Kind, sample: Sequence[str], count: int) -> Parts:
        if kind == "organisation":
            _, family = self._names(names.DEFAULT_LOCALE)
            if count < USUAL_WORDS:
                return family, COMPANY_ENDINGS
            return family, ("-",), family, COMPANY_ENDINGS

        locale = names.locale_of(sample)
        if kind != "name":
            given, family = self._names(locale, min(max(count, MIN_WORDS), MAX_WORDS))
            if kind == "given name":
                return (given,)
            return (family,)
        given, family = self._names(locale)
        if _mostly(sample, names.UNSPACED.pattern):
            return tuple(sorted(names.by_locale()[locale].family)), given
        if _mostly(sample, r"[^,]+, .*"):
            return family, (", ",), given
        return given, (" ",), family

    def _names(self, locale: str, needed: int = MIN_WORDS) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Given names and family names that no real text has."""
        given, family = names.by_locale()[locale]
        return self._unused(given, needed), self._unused(family, needed)

    def _unused(self, known: Iterable[str], needed: int) -> tuple[str, ...]:
        """Names that neither hold a real word nor lie within one. If too few are left, two halves make another."""
        listed = sorted(name for name in known if names.WORD.fullmatch(name))
        self.random.shuffle(listed)
        unused = list(itertools.islice(filter(self._is_unused, listed), max(needed, USUAL_WORDS)))
        blends = filter(self._is_unused, (self._blend(listed) for _ in range(20 * needed)))
        topped_up = itertools.islice(_distinct(itertools.chain(unused, blends)), max(needed, len(unused)))
        return tuple(topped_up) or LAST_RESORT

    def _blend(self, listed: Sequence[str]) -> str:
        first, second = self.random.choices(listed, k=2)
        return first[: (len(first) + 1) // 2] + second[(len(second) + 1) // 2 :]

    def _is_unused(self, name: str) -> bool:
        name = folded(name)
        substrings = (name[start:end] for start in range(len(name)) for end in range(start + 3, len(name) + 1))
        return self.real_words.isdisjoint(substrings) and name not in self.real

    def _streets(self, sample: Sequence[str]) -> Parts:
        from faker import Faker

        locale = streets.locale_of(sample)
        faker = Faker(locale)
        faker.seed_instance(self.random.getrandbits(32))
        attempts = range(5 * USUAL_WORDS)
        if locale == "ja_JP":  # whose addresses name a block, and not a street
            drawn = (faker.town() + faker.chome() for _ in attempts)
        elif locale == "ko_KR":
            drawn = (faker.road_name() + faker.road_suffix() for _ in attempts)
        else:
            drawn = (faker.street_name().strip() for _ in attempts)
        unused = (street for street in _distinct(drawn) if folded(street) not in self.real)
        roads = tuple(itertools.islice(unused, USUAL_WORDS)) or LAST_RESORT
        numbers = tuple(map(str, range(1, 200)))
        if locale in ("en_US", "fr_FR"):
            return numbers, (" ",), roads
        return roads, (" ",), numbers

    def _codes(self, texts: Sequence[str], sample: Sequence[str]) -> Parts:
        """Codes of the column's commonest shape, whose first characters are no real one's."""
        if _mostly(sample, IPV4):
            octets = tuple(map(str, range(256)))
            return ("198.18.", "198.19."), octets, (".",), octets  # a range that is reserved for tests
        prefix = _shared_prefix(texts)
        shape = Counter(_shape(text[len(prefix) :]) for text in sample).most_common(1)[0][0]
        if len(shape) > MAX_CODE_LENGTH or not ("9" in shape or shape.isupper()):
            return ()
        places = _alphabets(shape, prefix, sample)
        for length in range(1, len(places) + 1):
            taken = {text[len(prefix) :][:length].casefold() for text in texts}
            drawn = ("".join(map(self.random.choice, places[:length])) for _ in range(10 * MAX_BEGINNINGS))
            free = [prefix + start for start in _distinct(drawn) if start.casefold() not in taken]
            if len(free) >= MIN_BEGINNINGS:
                return tuple(free[:MAX_BEGINNINGS]), *places[length:]
        return ()


def _alphabets(shape: str, prefix: str, sample: Sequence[str]) -> list[tuple[str, ...]]:
    """The characters that each place of a shape may hold."""
    alphabets = {"9": string.digits, "A": string.ascii_uppercase, "a": string.ascii_lowercase}
    is_hexadecimal = _mostly(sample, "[0-9a-f:]*[a-f][0-9a-f:]*")
    if is_hexadecimal:
        alphabets["a"] = "abcdef"
    places = [tuple(alphabets.get(mark, mark)) for mark in shape]
    has_leading_zeros = any(text.startswith(f"{prefix}0") for text in sample)
    if shape.startswith("9") and not has_leading_zeros:
        places[0] = tuple("123456789")
    return places


def _shared_prefix(texts: Sequence[str]) -> str:
    """The letters before every code's number, as in "INV-". Among a few codes they may be someone's own."""
    found = re.match(r"[A-Za-z]{1,8}[-_ ]?(?=[0-9])", texts[0])
    if found and len(texts) >= 5 and all(text.startswith(found[0]) for text in texts):
        return found[0]
    return ""


def _shape(text: str) -> str:
    """AB-12c has the shape AA-99a."""
    return "".join(map(_mark, text))


def _mark(character: str) -> str:
    if character.isdigit():
        return "9"
    if character.isalpha():
        return "A" if character.isupper() else "a"
    return character


def _mostly(sample: Sequence[str], pattern: str) -> bool:
    return sum(bool(re.fullmatch(pattern, text)) for text in sample) > len(sample) / 2


def _distinct(texts: Iterable[str]) -> Iterator[str]:
    seen = set()
    for text in texts:
        if text not in seen:
            seen.add(text)
            yield text


def _cased(parts: Parts, case: Callable[[str], str]) -> Parts:
    return tuple(tuple(_distinct(map(case, part))) for part in parts)
