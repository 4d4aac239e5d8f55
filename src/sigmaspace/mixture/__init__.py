"""A Gaussian mixture that is fitted to the data in seconds, and serves as a preconditioning and a prior."""
