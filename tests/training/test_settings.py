"""Which options a later launch of a run may change."""

from pathlib import Path

import pytest

import sigmaspace as ss
from sigmaspace.training.settings import recorded, resumed_options

ASKED = {"steps": 10, "net": "mlp"}
SETTINGS = {"steps": 10, "net": "mlp:width=64", "batch": 32}


def resumed(**given):
    return resumed_options(recorded(given), ASKED, SETTINGS, Path("run"), "Start afresh.")


@pytest.mark.parametrize("given", [{"steps": 20}, {"precision": "bfloat16"}, {"compile": False}], ids=str)
def test_the_budget_may_grow_and_the_machine_may_change(given):
    assert resumed(**given) == ASKED | given


@pytest.mark.parametrize(
    "given", [{"net": "mlp"}, {"net": "mlp:width=64"}, {"batch": 32}, {"seed": 0}, {"keep": 9}], ids=str
)
def test_what_was_asked_or_planned_may_be_repeated(given):
    assert resumed(**given) == ASKED


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"steps": 9}, "with --steps 10, and cannot go on with --steps 9"),
        ({"minutes": 5}, "without --minutes, and cannot go on with --minutes 5"),
        ({"recipe": "vp"}, "with --recipe edm, and cannot go on with --recipe vp"),
    ],
)
def test_any_other_change_is_refused(given, message):
    with pytest.raises(ss.InputError, match=f"run was started {message}. Remove that flag. Start afresh."):
        resumed(**given)
