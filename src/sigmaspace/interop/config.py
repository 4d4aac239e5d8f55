"""The config of a `DiffusersScheduler`, which is the stock scheduler's with a solver, a grid and the stock's name."""

import difflib
from collections.abc import Mapping
from typing import Any

from sigmaspace.errors import InputError, notify
from sigmaspace.interop.stock import Stock
from sigmaspace.published.schedulers import OWN_KEYS, READABLE_SCHEDULERS, accepted_settings

#: diffusers lists under this key the settings that nobody chose. Another class takes its own defaults for them.
DEFAULTED_KEY = "_use_default_values"


def stock_config(stock: Stock, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return all of the stock scheduler's settings, and mark those that were not `given`.

    A stock scheduler that is built from the result then has the same settings as one built from `given`.
    """
    everything = {**stock.scheduler.config, **stock.settings}
    settings = {key: value for key, value in everything.items() if not key.startswith("_")}
    defaulted = {*given.get(DEFAULTED_KEY, ()), *(stock.scheduler.config.keys() - given.keys())}
    return {**settings, DEFAULTED_KEY: sorted(defaulted & settings.keys())}


def check_overrides(stock: Stock, overrides: Mapping[str, Any]) -> None:
    """Refuse a setting that only other schedulers have, and point out one that seems misspelt."""
    known = stock.scheduler.config.keys()
    unused = {key for key, value in overrides.items() if value} - {*known, *OWN_KEYS}
    for key in sorted(unused):
        owners = [name for name in READABLE_SCHEDULERS if key in accepted_settings(name)]
        if owners:
            raise InputError(
                f"{stock.name} has no setting {key}. Remove {key}, or take the noise levels from a "
                f"scheduler that has it, such as source='{owners[0]}'."
            )
        similar = difflib.get_close_matches(key, ["solver", "grid", *known], n=1, cutoff=0.8)
        if similar:
            notify(f"DiffusersScheduler has no option {key}, and ignores it. Did you mean {similar[0]}?")
