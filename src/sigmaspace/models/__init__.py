"""Models: a denoiser with its codec and defaults, sampled, saved and loaded."""

import sigmaspace.networks  # noqa: F401 (registers the networks that saved models name)
