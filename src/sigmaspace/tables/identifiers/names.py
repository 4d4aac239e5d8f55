"""People's names, as Faker lists them for some eighty locales."""

import functools
import importlib
import pkgutil
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sigmaspace.tables.identifiers.headings import folded

DEFAULT_LOCALE = "en_US"
#: A locale can supply stand-ins if it lists so many given names and so many family names.
MIN_LISTED = 40
TITLES = {"mr", "mrs", "ms", "miss", "dr", "prof", "herr", "frau", "mme", "sr", "sra", "jr", "md", "phd"}
TITLED = re.compile(r"(Mr|Mrs|Ms|Miss|Dr|Prof|Herr|Frau|Mme)\.?( [^\W\d][^\s\d]*){1,3}")
#: Places are often named after people.
PLACES = {
    "school",
    "academy",
    "college",
    "university",
    "hospital",
    "clinic",
    "stadium",
    "arena",
    "airport",
    "hotel",
    "center",
    "centre",
}
#: Chinese, Japanese and Korean names may have no space. The family name is their first one or two characters.
UNSPACED = re.compile("[\u3040-\u9fff\uac00-\ud7a3]{2,5}")
WORD = re.compile(r"[^\s\d,.()/&_-]+")
MAX_WORDS = 6


class NameLists(NamedTuple):
    given: frozenset[str]
    family: frozenset[str]


def _providers() -> dict[str, type]:
    """Faker's class for each locale, with the default first."""
    package = importlib.import_module("faker.providers.person")
    locales = [DEFAULT_LOCALE, *(module.name for module in pkgutil.iter_modules(package.__path__))]
    return {locale: importlib.import_module(f"{package.__name__}.{locale}").Provider for locale in locales}


def _listed(provider: type, pattern: str) -> frozenset[str]:
    """The names in every list of a provider whose attribute matches the pattern."""
    lists = (getattr(provider, name) for name in dir(provider) if re.fullmatch(pattern, name))
    return frozenset(
        name for names in lists if isinstance(names, Collection) for name in names if isinstance(name, str)
    )


@functools.cache
def by_locale() -> dict[str, NameLists]:
    """The names of each locale, as they are written."""
    return {
        locale: NameLists(_listed(provider, "first_names(_(fe)?male)?"), _listed(provider, "(unisex_)?last_names"))
        for locale, provider in _providers().items()
    }


@functools.cache
def known() -> NameLists:
    """The names of every locale, folded, and with their romanised forms."""
    return NameLists(given=_listed_anywhere(".*first.*names.*"), family=_listed_anywhere(".*last.*names.*"))


def _listed_anywhere(pattern: str) -> frozenset[str]:
    names = {name for provider in _providers().values() for name in _listed(provider, pattern)}
    return frozenset(map(folded, names))


def words_in(text: str) -> list[str]:
    """The folded words of a name, without its titles."""
    if UNSPACED.fullmatch(text):
        if len(text) > 2 and folded(text[:2]) in known().family:
            family_length = 2
        else:
            family_length = 1
        return [folded(text[:family_length]), folded(text[family_length:])]
    return [word for word in WORD.findall(folded(text)) if word not in TITLES]


def is_full_name(text: str, strictly: bool = False) -> bool:
    """Whether a text has a known given name where a name would. `strictly` needs a known family name too."""
    text = re.sub(r"\s*\(\w+\)$", "", text)  # brackets may hold the person's number
    words = words_in(text)
    if not PLACES.isdisjoint(words):
        return False
    if TITLED.fullmatch(text):
        return True
    if not 2 <= len(words) <= MAX_WORDS or re.search(r"\d", text):
        return False
    given, family = known()
    first, *rest = words
    starts_with_family = first in family
    ends_with_family = words[-1] in family
    has_given_after_first = not given.isdisjoint(rest)
    if starts_with_family and all(len(word) == 1 and word.isascii() for word in rest):  # and then initials
        return not strictly
    if "," in text or UNSPACED.fullmatch(text):  # the family name comes first
        return has_given_after_first and (starts_with_family or not strictly)
    if ends_with_family and not given.isdisjoint(words[:-1]):
        return True
    if strictly:
        return False
    starts_with_initial = len(first) == 1
    return (
        first in given or (starts_with_initial and ends_with_family) or (starts_with_family and has_given_after_first)
    )


def locale_of(texts: Sequence[str]) -> str:
    """The locale that knows most of these names, if it knows clearly more of them than the default does."""
    words = {word for text in texts for word in WORD.findall(text.title())}
    words |= {text[0] for text in texts if UNSPACED.fullmatch(text)}
    large = {locale: names for locale, names in by_locale().items() if min(map(len, names)) >= MIN_LISTED}

    def score(locale: str) -> int:
        given, family = large[locale]
        return len(words & given) + 2 * len(words & family)

    best = max(large, key=score)
    if score(best) > 1.5 * score(DEFAULT_LOCALE):
        return best
    return DEFAULT_LOCALE
