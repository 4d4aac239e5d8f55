"""Recognising street addresses, and the language that they are in."""

import functools
import importlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from sigmaspace.tables.identifiers.headings import folded
from sigmaspace.tables.identifiers.names import DEFAULT_LOCALE

#: Some languages end a street's name with their word for a street, before the number.
ENDING = r"(?:{})\.?,? \d"
#: Others begin with that word, after any number.
BEGINNING = r"^(?:\d+\w?,? )?(?:{})[ .]"
#: How each locale names a street, in folded text.
STREET_WORDS = {
    "de_DE": ENDING.format("strasse|str|weg|gasse|platz|allee|damm|ufer"),
    "nl_NL": ENDING.format("straat|laan|gracht|plein|dreef|singel|steeg|kade"),
    "sv_SE": ENDING.format("gatan|vagen|torget|stigen|gade|vej|veien|katu"),
    "hu_HU": ENDING.format(" utca| ut| ter| korut| koz| sor"),
    "fr_FR": BEGINNING.format("rue|avenue|boulevard|chemin|impasse|quai|chaussee|route|place"),
    "es_ES": BEGINNING.format("calle|c/|avenida|avda|carrera|plaza|paseo|camino|ronda|rambla|pasaje|calzada|privada"),
    "pt_BR": BEGINNING.format("rua|av|travessa|alameda|estrada|praca|largo|rodovia"),
    "it_IT": BEGINNING.format("via|viale|piazza|corso|vicolo|strada|contrada|borgo"),
    "pl_PL": BEGINNING.format("ul|ulica|aleja|plac"),
    "ru_RU": BEGINNING.format("ул|улица|проспект|пер|наб|бул"),
    "vi_VN": r"\b(đuong|pho|ngo|hem) ",
    "zh_CN": "[路街巷].*[号座]",
    "ko_KR": unicodedata.normalize("NFKD", r"(로|길|거리) ?\d"),
    "ja_JP": "丁目|番地",
}
#: A place's name and then a number, or a number and then the name.
NUMBERED_PLACE = re.compile(r"(?P<before>\D{4,}?),? \d[\w/ ,.-]{0,30}|\d[\d/-]*,? (?P<after>\D{4,})")
MIN_NUMBERED_PLACES = 30
ABBREVIATIONS = ("st", "rd", "ave", "blvd", "ln", "dr", "ct", "pl", "sq", "hwy", "pkwy", "close", "boulevard")


@functools.cache
def _patterns() -> dict[str, re.Pattern[str]]:
    provider = importlib.import_module(f"faker.providers.address.{DEFAULT_LOCALE}").Provider
    suffixes = "|".join(sorted({*map(folded, provider.street_suffixes), *ABBREVIATIONS}))
    english = rf"\d\w?,?\s+(\S+\s+){{1,3}}({suffixes})\b|\bp\.? ?o\.? box\b"
    return {locale: re.compile(words) for locale, words in {DEFAULT_LOCALE: english, **STREET_WORDS}.items()}


def locale_of_address(text: str) -> str | None:
    """The locale of an address that has a number and a word for a street. It is None for other text."""
    if not re.search(r"[\d号座]", text):
        return None
    plain = folded(text)
    return next((locale for locale, pattern in _patterns().items() if pattern.search(plain)), None)


def are_numbered_places(texts: Sequence[str]) -> bool:
    """Whether many texts are each a name of their own and a number, as addresses are in any language."""
    places = {_place_in(text) for text in texts} - {None}
    return len(texts) >= MIN_NUMBERED_PLACES and len(places) >= 0.6 * len(texts)


def _place_in(text: str) -> str | None:
    """The name of the place in a text that has one and a number."""
    match = NUMBERED_PLACE.fullmatch(text)
    if not match:
        return None
    name = match["before"] or match["after"]
    starts_with_year = re.match(r"(19|20)\d\d ", text)
    is_remark = name.split()[-1].islower()  # which begins with a capital too, and then goes on in lower case
    if starts_with_year or is_remark:
        return None
    return name


def locale_of(texts: Sequence[str]) -> str:
    """The locale of most of these addresses."""
    found = Counter(filter(None, map(locale_of_address, texts)))
    if found:
        return found.most_common(1)[0][0]
    return DEFAULT_LOCALE
