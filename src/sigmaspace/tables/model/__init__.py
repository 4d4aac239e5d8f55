"""The codec, the preconditioning and the network of a table."""
