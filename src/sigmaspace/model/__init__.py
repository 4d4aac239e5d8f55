"""A model's parts, its file format, and the batched evaluation of its denoiser."""

import sigmaspace.networks
import sigmaspace.recipes  # noqa: F401 (these register the choices that saved models name)
