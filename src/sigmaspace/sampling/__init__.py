"""Sampling and editing: choosing a sampler, guidance, seeded noise, and the job that joins them."""
