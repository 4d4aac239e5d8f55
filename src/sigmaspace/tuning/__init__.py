"""Fitting a sampler to one model and one budget, from the model's own converged trajectories."""
