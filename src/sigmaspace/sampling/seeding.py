"""The seed of a job that the user gave none."""

import secrets
from collections.abc import Mapping
from typing import Any

import torch

from sigmaspace.errors import InputError, notify
from sigmaspace.model.base import BaseModel
from sigmaspace.recipes.default_samplers import plain_sampler

#: Millions of jobs are unlikely to draw one seed twice, and a double-precision float keeps all of its digits.
MAX_DRAWN_SEED = 10**15 - 1


def with_seed(model: BaseModel, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a call from Python, with a new seed if they need one."""
    if "generator" in options:
        return seeded_by_generator(options)
    if needs_seed(model, options):
        return {**options, "seed": announced_seed()}
    return dict(options)


def seeded_by_generator(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with a seed that is drawn from their `generator`, if they have one, in its place."""
    others = dict(options)
    generator = others.pop("generator", None)
    if generator is None:
        return others
    if not isinstance(generator, torch.Generator):
        raise InputError(f"generator must be a torch.Generator, not a {type(generator).__name__}. Or give a seed.")
    if "seed" in others:
        raise InputError("Give a seed or a generator, not both.")
    return others | {"seed": 1 + int(torch.randint(MAX_DRAWN_SEED, (), generator=generator, device=generator.device))}


def needs_seed(model: BaseModel, options: Mapping[str, Any]) -> bool:
    """A deterministic solver from given noise keeps seed 0, so that it draws the classes that `invert` did."""
    if "seed" in options:
        return False
    if "noise" not in options or "sampler" in options or options.get("paper"):
        return True
    changes = {name: options.get(name) for name in ("solver", "eta", "s_churn")}
    sampler = model.sampler
    if any(change is not None for change in changes.values()):
        sampler = plain_sampler(sampler)
    return sampler.changed(**changes).solver.stochastic


def new_seed() -> int:
    return 1 + secrets.randbelow(MAX_DRAWN_SEED)


def announced_seed() -> int:
    seed = new_seed()
    notify(f"No seed was given, so a new one was drawn. To get this result again, pass seed={seed}.")
    return seed
