"""Changing examples with a model: inpainting, SDEdit, inversion and interpolation."""
