import inspect
import subprocess
import sys

import pytest

import sigmaspace as ss

#: It fails if the first public name that a program uses leaves a public module or a built-in choice unimported.
FIRST_USE = """
import sys
import sigmaspace as ss
assert "torch" not in sys.modules and "train" in dir(ss)
ss.InputError

from sigmaspace import registry
def choices():
    return {(kind, name) for kind, classes in registry.CLASSES.items() for name in classes}

at_first = choices()
packages = {"maths": "densities preconditioning priors schedules variational weights", "sampling": "guidance"}
for package, modules in packages.items():
    assert set(modules.split()) <= vars(sys.modules[f"sigmaspace.{package}"]).keys()
for name in ss.__all__:
    getattr(ss, name)
assert choices() == at_first, choices() - at_first
"""


@pytest.mark.slow
def test_the_first_name_that_is_used_registers_every_built_in_choice():
    finished = subprocess.run([sys.executable, "-c", FIRST_USE], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_each_public_name_is_the_object_of_that_name():
    for name in ss.__all__:
        public = getattr(ss, name)
        assert public.__name__.rpartition(".")[2] == name
        assert inspect.ismodule(public) or callable(public)


def test_a_misspelt_name_is_not_found():
    with pytest.raises(AttributeError, match="trian"):
        _ = ss.trian
