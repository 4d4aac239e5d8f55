"""The units and multipliers that may follow a number."""

import re
from typing import NamedTuple

from sigmaspace.tables.io.formulas import SYMBOL

#: The size of each unit, among those that convert into each other. Names are in lower case and in the singular.
CONVERTIBLE: dict[str, dict[str, float]] = {
    "mass": {
        "µg ug mcg": 1e-6,
        "mg": 1e-3,
        "g gr gm gram gramme": 1,
        "kg kilo kilogram": 1e3,
        "t tonne": 1e6,
        "oz ounce": 28.349523125,
        "lb pound": 453.59237,
    },
    "length": {
        "µm um": 1e-6,
        "mm": 1e-3,
        "cm": 1e-2,
        "m meter metre": 1,
        "km kilometer kilometre": 1e3,
        "in inch inche": 0.0254,
        "ft foot feet": 0.3048,
        "yd yard": 0.9144,
        "mi mile": 1609.344,
    },
    "area": {"m2 m² sqm sq.m": 1, "ft2 ft² sqft sq.ft": 0.09290304, "ha": 1e4, "km2 km²": 1e6, "acre": 4046.8564224},
    "volume": {"µl ul": 1e-6, "ml cc cm3 cm³": 1e-3, "cl": 1e-2, "dl": 0.1, "l ltr liter litre": 1, "m3 m³": 1e3},
    "time": {
        "µs": 1e-6,
        "ms": 1e-3,
        "s sec second": 1,
        "min minute": 60,
        "h hr hour": 3600,
        "d day": 86_400,
        "wk week": 604_800,
    },
    "age": {"mo month": 1, "y yr year": 12},
    "speed": {"km/h kmh kmph kph": 1, "m/s": 3.6, "mph": 1.609344},
    # Makers quote a gas car's mileage by the kilogram, as the like of a litre.
    "mileage": {"kmpl km/l km/kg": 1},
    "data": {"byte": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "kib": 2**10, "mib": 2**20, "gib": 2**30},
    "frequency": {"hz": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9},
    "power": {"w watt": 1, "kw": 1e3},
    "energy": {"j": 1, "kj": 1e3, "kcal": 4184, "wh": 3600, "kwh": 3.6e6},
    "pressure": {"pa": 1, "hpa mbar": 100, "kpa": 1e3, "bar": 1e5, "psi": 6894.757293168, "mmhg": 133.322387415},
}
#: Units that convert into no other, since they have an offset or several meanings.
UNCONVERTIBLE = re.compile(r"(?i)[°º][cf]?|[℃℉‰]|b?hp|ps|nm|mw|m?v|mah?|db|rpm|bpm|mpg|ppm|ppb|px|gal|ton|cal|\w+/\w+")
#: With a capital M, each of these is a billion times as large, so their case must be kept.
MILLI = re.compile("m(W|Wh|V|Pa|J|N|Hz)")
MULTIPLIERS = {
    **dict.fromkeys(("k", "thousand"), 1e3),
    **dict.fromkeys(("lakh", "lac"), 1e5),
    **dict.fromkeys(("m", "mn", "mio", "million"), 1e6),
    **dict.fromkeys(("cr", "crore"), 1e7),
    **dict.fromkeys(("b", "bn", "billion"), 1e9),
}


class Unit(NamedTuple):
    """Units of one `dimension` convert by their sizes. That of a bare number or a multiplier is empty."""

    dimension: str
    size: float = 1.0
    is_known: bool = True


UNITS_BY_NAME = {
    name: Unit(dimension, size)
    for dimension, units in CONVERTIBLE.items()
    for names, size in units.items()
    for name in names.split()
}


def unit_of(text: str, counts_millions: bool = False) -> Unit:
    """What the text after a number means. `counts_millions` says that m is not a metre, as in 1.2m beside 500k."""
    text = text.strip(" \u00a0\u202f+.").replace("\u03bc", "µ")
    if not text:
        return Unit("")

    first, _, rest = text.partition(" ")
    multiplier = _multiplier(first)
    if multiplier and (first != "m" or counts_millions):
        unit = unit_of(rest)
        return unit._replace(size=unit.size * multiplier)
    if MILLI.fullmatch(text):
        return Unit(text)

    name = text.lower().replace(". ", ".").replace("sq ", "sq")
    convertible = UNITS_BY_NAME.get(name) or UNITS_BY_NAME.get(_singular(name))
    if convertible:
        return convertible
    return Unit(_singular(name), is_known=bool(UNCONVERTIBLE.fullmatch(text) or re.fullmatch(SYMBOL, text)))


def _multiplier(word: str) -> float | None:
    if len(word) > 3:  # only whole words have a plural
        return MULTIPLIERS.get(_singular(word))
    return MULTIPLIERS.get(word.lower())


def _singular(name: str) -> str:
    if len(name) <= 2:  # as in ms
        return name.lower()
    return name.lower().removesuffix("s")
