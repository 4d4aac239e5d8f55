"""Sampling the posterior given a measurement, which inpainting and restoring share."""
