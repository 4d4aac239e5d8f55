"""Diffusion models as one framework: any noise schedule, any prediction type, any sampler."""

import importlib

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported when it is first used, because importing torch takes
# seconds and `--help` should not.
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        # Whichever name a program begins with, it can then name every built-in choice.
        importlib.import_module("sigmaspace.api.built_in")
    return _import_name(name)
