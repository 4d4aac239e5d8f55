"""`load`: a model from a run, a file, a diffusers folder or the Hub."""

import os
from typing import Unpack

from torch import nn

from sigmaspace.api.model import Model
from sigmaspace.api.opening import open_model
from sigmaspace.options.common import LoadOptions
from sigmaspace.options.declaration import accepts


@accepts(LoadOptions)
def load(
    source: str | os.PathLike[str],
    *,
    network: nn.Module | None = None,
    revision: str | None = None,
    token: str | None = None,
    **options: Unpack[LoadOptions],
) -> Model:
    """Open a model, ready to sample. No code in its files is run.

    Args:
        source: a run, a model file, a diffusers folder, or a Hub id such as "google/ddpm-cifar10-32".
        network: for a model that was saved with an unregistered network, a module to load the weights into.
        revision: for a Hub id, a branch, tag or commit. It may also follow the id, as in "user/name@v2".
        token: an access token, for a model or an encoder in a private repository. The default is HF_TOKEN, or that
            of `hf auth login`.
    """
    source = os.fspath(source)
    if revision:
        source = f"{source}@{revision}"
    return open_model(Model, source, network, token, options)
