"""Describes the public interface of whichever sigmaspace is imported. To record a release's, unpack it and run:

PYTHONPATH=RELEASE/src python tests/interface.py > tests/released/COMMIT/interface.json
"""

import inspect
import json
from functools import reduce

import torch
import typer

import sigmaspace as ss
import sigmaspace.interop
from sigmaspace import registry
from sigmaspace.cli import app

#: The kinds of choice that a user types. The names of the rest are only in saved files, which test_saved.py opens.
KINDS = ("schedule", "preconditioning", "density", "weight", "grid", "solver", "network")


def find(name):
    return reduce(getattr, name.split("."), ss)


def public_names():
    names = list(ss.__all__)
    for module in [*(name for name in ss.__all__ if inspect.ismodule(find(name))), "interop"]:
        names += [f"{module}.{name}" for name in find(module).__all__]
    return names


def commands():
    """Each command's arguments in order, its flags that take a value, those that take none, and what it requires."""
    root = typer.main.get_command(app)
    described = {}
    for name, command in {"sigmaspace": root, **root.commands}.items():
        options = [one for one in command.params if one.param_type_name == "option"]
        described[name] = {
            "arguments": [one.name for one in command.params if one not in options],
            "flags": [flag for one in options if not one.is_flag for flag in one.opts],
            "switches": [flag for one in options if one.is_flag for flag in (*one.opts, *one.secondary_opts)],
            "required": [one.opts[0] for one in command.params if one.required],
        }
    return described


def parameters(function):
    """The names that can be given by position, in order, those that need a keyword, and those with no default."""
    listed = inspect.signature(function).parameters.values()
    named = [one for one in listed if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    return {
        "positional": [one.name for one in named if one.kind is not one.KEYWORD_ONLY],
        "keywords": [one.name for one in named if one.kind is one.KEYWORD_ONLY],
        "required": [one.name for one in named if one.default is one.empty],
    }


def instance_of(cls):
    """Some attributes are only set by the constructor. Those of a class that is hard to make are left out."""
    if cls is sigmaspace.interop.DiffusersScheduler:
        return cls.from_config({"_class_name": "DDIMScheduler"})
    mixture = ss.GaussianMixture([[0.0]])
    known = {
        **dict.fromkeys(["denoiser", "guide", "guided", "plain"], mixture),
        **dict.fromkeys(["module", "network"], torch.nn.Linear(1, 1)),
        **dict.fromkeys(["sigmas", "betas"], (0.2, 0.1)),
        "shape": (1, 8, 8),
        "codec": ss.Codec((1,)),
        "means": [[0.0]],
        "schedule": ss.schedules.IDDPM(),
        "preconditioning": ss.preconditioning.EDM(),
        "weight": 2.0,
        "null": {},
        "low": 0.1,
        "high": 1.0,
        "support": None,
    }
    required = parameters(cls)["required"]
    return cls(*(known[name] for name in required)) if set(required) <= known.keys() else None


def attributes(cls):
    """The public attributes of a class and its instances, apart from those that other libraries give it."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("sigmaspace")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    if not issubclass(cls, BaseException):
        inherited = {name for base in cls.__mro__ if base not in ours for name in dir(base)}
        names |= set(dir(instance_of(cls))) - inherited - {"training"}
    return sorted(name for name in names if not name.startswith("_"))


def describe():
    names = public_names()
    classes = {name: attributes(find(name)) for name in names if inspect.isclass(find(name))}
    methods = [f"{name}.{member}" for name, members in classes.items() for member in (*members, "__call__")]

    def is_ours(name):
        owner, _, member = name.rpartition(".")
        found = getattr(find(owner) if owner else ss, member, None)
        if inspect.isclass(found):
            return not issubclass(found, BaseException)
        return inspect.isroutine(found) and getattr(found, "__module__", "").startswith("sigmaspace")

    return {
        "commands": commands(),
        "names": {"public": names},
        "choices": {kind: registry.names(kind) for kind in KINDS},
        "attributes": classes,
        "signatures": {name: parameters(find(name)) for name in (*names, *methods) if is_ours(name)},
    }


if __name__ == "__main__":
    sections = [
        f'"{title}": {{\n' + ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in section.items()) + "\n}"
        for title, section in describe().items()
    ]
    print("{\n" + ",\n".join(sections) + "\n}")
