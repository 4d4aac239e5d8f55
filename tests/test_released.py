"""What a release documented still works: its manual's examples, its commands and flags, and its public names."""

import inspect
import json
from pathlib import Path

import interface
import manual
import pytest

from sigmaspace import registry

pytestmark = pytest.mark.usefixtures("brief_validation")

RELEASE = Path(__file__).parent / "released" / "041156b"
RELEASED = json.loads((RELEASE / "interface.json").read_text("utf-8"))
#: Parameters whose position has a new name. The released name must still be accepted as a keyword.
RENAMED = {("EMA", "width"): "sigma_rel"}
#: Instance attributes that were never documented, and so were not promised.
GONE = ["networks.UNet.pool", "interop.DiffusersScheduler.is_flow"]
small_world = manual.small_world


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(RELEASE.rglob("*.md")), ids=lambda page: page.stem)
def test_the_released_examples_run(page, small_world, run):
    assert manual.examples(page)
    manual.run_examples(page, run)


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_a_released_command_takes_the_same_arguments_and_flags(name):
    then, now = RELEASED["commands"][name], interface.commands()[name]
    assert now["arguments"][: len(then["arguments"])] == then["arguments"]
    assert set(then["flags"]) - set(now["flags"]) == set()
    assert set(then["switches"]) - set(now["switches"]) == set()
    assert set(now["required"]) - set(then["required"]) == set()


def test_the_released_names_are_still_public():
    assert set(RELEASED["names"]["public"]) - set(interface.public_names()) == set()
    assert [name for name in RELEASED["names"]["public"] if not exists(name)] == []


@pytest.mark.parametrize("kind", RELEASED["choices"])
def test_the_released_choices_are_still_found_by_name(kind):
    interface.public_names()  # importing a choice registers it
    for name in RELEASED["choices"][kind]:
        assert registry.kind_of(registry.find(kind, {"name": name})) == kind


def test_the_released_classes_keep_their_attributes():
    lost = []
    for name, attributes in RELEASED["attributes"].items():
        cls = interface.find(name)
        present = {*interface.attributes(cls), *dir(cls)}
        lost += [f"{name}.{attribute}" for attribute in attributes if attribute not in present]
    assert [name for name in lost if name not in GONE] == []


def test_the_released_functions_take_the_same_parameters():
    assert [fault for name, then in RELEASED["signatures"].items() for fault in faults(name, then)] == []


def exists(name):
    try:
        interface.find(name)
    except AttributeError:
        return False
    return True


def faults(name, then):
    """The ways in which a call that the release accepted would now fail, or mean something else."""
    if not exists(name):
        yield f"{name} is gone"
        return
    function = interface.find(name)
    now, kinds = interface.parameters(function), {one.kind for one in inspect.signature(function).parameters.values()}
    for position, parameter in enumerate(then["positional"]):
        if now["positional"][position : position + 1] != [RENAMED.get((name, parameter), parameter)]:
            yield f"{name} no longer takes {parameter} at position {position}"
    for parameter in then["positional"] + then["keywords"]:
        if parameter not in now["positional"] + now["keywords"] and inspect.Parameter.VAR_KEYWORD not in kinds:
            yield f"{name} no longer takes {parameter}"
    for parameter in set(now["required"]) - set(then["required"]):
        yield f"{name} now requires {parameter}"
