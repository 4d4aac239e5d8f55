"""Believable stand-ins for a column's values, which equal none of them.

A stand-in takes one text from each of some lists of parts. The lists are made once, while the real values are at hand
to be avoided, and saved with the model. So any count of stand-ins can be spelt later, and without Faker.
"""

import importlib
import itertools
import math
import random
import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from sigmaspace.tables.privacy import names, streets
from sigmaspace.tables.privacy.headings import folded
from sigmaspace.tables.privacy.recognising import EMAIL, IPV4, MAX_EXAMINED, Kind

Parts = tuple[tuple[str, ...], ...]

#: A list has at least so many words, usually so many, and for a column of single words up to so many.
MIN_WORDS, WORDS, MAX_WORDS = 40, 300, 5000
#: A code begins with one of so many beginnings that no real one has.
MIN_BEGINNINGS, MAX_BEGINNINGS = 5, 20
MAX_CODE_LENGTH = 64
COMPANY_ENDINGS = (" Ltd", " & Co.", " Group", " and Sons", " Trading", " Partners", " Inc.", " Brothers")
#: The reserved domain that no mail can reach.
DOMAIN = "@example.invalid"
#: A prime that is longer than any list, so that stepping by it meets every combination once.
STRIDE = 11400714819323198549


def spell(parts: Parts, number: int, unique: bool) -> str:
    """Numbers past the last combination of parts begin again, and end in digits if they must be `unique`."""
    combinations = math.prod(map(len, parts))
    lap, place = divmod(number, combinations)
    place = (place + 1) * STRIDE % combinations
    chosen = []
    for part in parts:
        place, index = divmod(place, len(part))
        chosen.append(part[index])
    return "".join(chosen) + (str(lap) if lap and unique else "")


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
        parts = self._streets(sample) if kind == "street" else self._people(kind, sample, len(texts))
        for case in (str.upper, str.lower):
            if all(text == case(text) != text.swapcase() for text in sample):
                return _cased(parts, case), ""
        return parts, ""

    def _people(self, kind: Kind, sample: Sequence[str], count: int) -> Parts:
        if kind == "organisation":
            _, family = self._names(names.DEFAULT_LOCALE)
            return (family, COMPANY_ENDINGS) if count < WORDS else (family, ("-",), family, COMPANY_ENDINGS)
        locale = names.locale_of(sample)
        if kind != "name":
            given, family = self._names(locale, min(max(count, MIN_WORDS), MAX_WORDS))
            return (given if kind == "given name" else family,)
        given, family = self._names(locale)
        if _mostly(sample, names.UNSPACED.pattern):
            return tuple(sorted(names.by_locale()[locale].family)), given
        return (family, (", ",), given) if _mostly(sample, r"[^,]+, .*") else (given, (" ",), family)

    def _names(self, locale: str, needed: int = MIN_WORDS) -> tuple[tuple[str, ...], tuple[str, ...]]:
        given, family = names.by_locale()[locale]
        return self._unused(given, needed), self._unused(family, needed)

    def _unused(self, known: Iterable[str], needed: int) -> tuple[str, ...]:
        """Names that neither hold a real word nor lie within one. If too few are left, two halves make another."""
        listed = sorted(name for name in known if names.WORD.fullmatch(name))
        self.random.shuffle(listed)
        unused = list(itertools.islice(filter(self._is_unused, listed), max(needed, WORDS)))
        blends = filter(self._is_unused, (self._blend(listed) for _ in range(20 * needed)))
        topped_up = itertools.islice(_distinct(itertools.chain(unused, blends)), max(needed, len(unused)))
        return tuple(topped_up) or ("Xqz",)

    def _blend(self, listed: Sequence[str]) -> str:
        first, second = self.random.choices(listed, k=2)
        return first[: (len(first) + 1) // 2] + second[(len(second) + 1) // 2 :]

    def _is_unused(self, name: str) -> bool:
        name = folded(name)
        within = (name[start:end] for start in range(len(name)) for end in range(start + 3, len(name) + 1))
        return self.real_words.isdisjoint(within) and name not in self.real

    def _streets(self, sample: Sequence[str]) -> Parts:
        faker = importlib.import_module("faker").Faker(locale := streets.locale_of(sample))
        faker.seed_instance(self.random.getrandbits(32))
        if locale == "ja_JP":  # whose addresses name a block, and not a street
            drawn = (faker.town() + faker.chome() for _ in range(5 * WORDS))
        elif locale == "ko_KR":
            drawn = (faker.road_name() + faker.road_suffix() for _ in range(5 * WORDS))
        else:
            drawn = (faker.street_name().strip() for _ in range(5 * WORDS))
        unused = (street for street in _distinct(drawn) if folded(street) not in self.real)
        roads = tuple(itertools.islice(unused, WORDS)) or ("Xqz",)
        numbers = tuple(map(str, range(1, 200)))
        return (numbers, (" ",), roads) if locale in ("en_US", "fr_FR") else (roads, (" ",), numbers)

    def _codes(self, texts: Sequence[str], sample: Sequence[str]) -> Parts:
        """Codes of the column's commonest shape, whose first characters are no real one's."""
        if _mostly(sample, IPV4):
            octets = tuple(map(str, range(256)))
            return ("198.18.", "198.19."), octets, (".",), octets  # a range that is reserved for tests
        prefix = _shared_prefix(texts)
        shape = Counter(_shape(text[len(prefix) :]) for text in sample).most_common(1)[0][0]
        if len(shape) > MAX_CODE_LENGTH or not ("9" in shape or shape.isupper()):
            return ()
        alphabets = {"9": string.digits, "A": string.ascii_uppercase, "a": string.ascii_lowercase}
        if _mostly(sample, "[0-9a-f:]*[a-f][0-9a-f:]*"):
            alphabets["a"] = "abcdef"
        places = [tuple(alphabets.get(mark, mark)) for mark in shape]
        if shape.startswith("9") and not any(text.startswith(f"{prefix}0") for text in sample):
            places[0] = places[0][1:]
        for length in range(1, len(places) + 1):
            taken = {text[len(prefix) :][:length].casefold() for text in texts}
            drawn = ("".join(map(self.random.choice, places[:length])) for _ in range(10 * MAX_BEGINNINGS))
            free = [prefix + start for start in _distinct(drawn) if start.casefold() not in taken]
            if len(free) >= MIN_BEGINNINGS:
                return tuple(free[:MAX_BEGINNINGS]), *places[length:]
        return ()


def _shared_prefix(texts: Sequence[str]) -> str:
    """The letters before every code's number, as in "INV-". Among a few codes they may be someone's own."""
    found = re.match(r"[A-Za-z]{1,8}[-_ ]?(?=[0-9])", texts[0])
    return found[0] if found and len(texts) >= 5 and all(text.startswith(found[0]) for text in texts) else ""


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
