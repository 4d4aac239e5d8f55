"""Importing this registers every built-in choice, so that flags and saved files can name them."""

import sigmaspace.distillation.no_data
import sigmaspace.distillation.objective
import sigmaspace.flows.meanflow
import sigmaspace.flows.optimal_transport
import sigmaspace.latents.autoencoder
import sigmaspace.maths.partial
import sigmaspace.mixture.factors
import sigmaspace.mixture.parts
import sigmaspace.mixture.window_loss
import sigmaspace.networks
import sigmaspace.published.preconditionings
import sigmaspace.reading.kinds
import sigmaspace.recipes
import sigmaspace.sampling.guidance
import sigmaspace.tables.model.codec
import sigmaspace.tables.model.network
import sigmaspace.tables.model.preconditioning
import sigmaspace.text.conditioners
import sigmaspace.text.prompts  # noqa: F401
