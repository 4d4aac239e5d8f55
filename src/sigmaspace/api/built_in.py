"""Importing this registers every built-in choice, so that flags and saved files can name them."""

import sigmaspace.arrays.modality
import sigmaspace.distillation.objective
import sigmaspace.latents.autoencoder
import sigmaspace.mixture.parts
import sigmaspace.networks
import sigmaspace.recipes
import sigmaspace.tables.modality
import sigmaspace.tables.model.codec
import sigmaspace.tables.model.network
import sigmaspace.tables.model.preconditioning
import sigmaspace.text.conditioners  # noqa: F401
